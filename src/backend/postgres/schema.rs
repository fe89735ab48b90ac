//! The schema's version, and the migrations that raise it.

use super::session::Session;
use crate::backend::migrations_after;
use crate::error::{Error, Result};

/// A released migration is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("../../../migrations/postgres/0001_queue.sql"),
    include_str!("../../../migrations/postgres/0002_turns.sql"),
];

/// Fails for a newer version than this release knows.
pub fn check(version: i32) -> Result<()> {
    migrations_after(version as u32, MIGRATIONS).map(drop)
}

/// 0 for a database without a queue.
pub fn version(session: &mut Session) -> Result<u32> {
    let sql = "SELECT current_setting('server_encoding'), EXISTS (SELECT FROM pg_tables \
               WHERE schemaname = current_schema() AND tablename = 'midturn_schema')";
    let mut version = 0;
    for found in session.query(sql, &[])? {
        if found.get::<_, &str>(0) != "UTF8" {
            return Err(Error::Invalid("the database's encoding is not UTF8".into()));
        }
        if found.get(1) {
            version = session.query("SELECT version FROM midturn_schema", &[])?.first().map_or(0, |row| row.get(0));
        }
    }
    Ok(i32::max(version, 0) as u32)
}

/// The migrations that the database lacks.
fn missing(session: &mut Session) -> Result<&'static [&'static str]> {
    migrations_after(version(session)?, MIGRATIONS)
}

/// If it fails, the session must be dropped, which rolls it back.
pub fn migrate(session: &mut Session) -> Result<()> {
    const BEGIN: &str = "BEGIN; SET LOCAL lock_timeout = '10s'";
    session.batch(BEGIN)?;
    if !missing(session)?.is_empty() {
        // Its time grows with the tables.
        session.deadline = None;
        // The read above has a lock on midturn_schema, for which another process's migration would wait.
        session.batch(&format!("COMMIT; {BEGIN}"))?;
        session.batch(
            "SET LOCAL enable_seqscan = on; \
             SELECT pg_advisory_xact_lock(1835623540, oid::int) FROM pg_namespace WHERE nspname = current_schema()",
        )?;
        // Another process may have been first.
        missing(session)?.iter().try_for_each(|migration| session.batch(migration))?;
        session.batch(&format!("UPDATE midturn_schema SET version = {}", MIGRATIONS.len()))?;
    }
    session.batch("COMMIT")
}
