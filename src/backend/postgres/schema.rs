//! The schema's version, and the migrations that raise it.

use postgres::Client;

use super::connect::translate;
use crate::backend::migrations_after;
use crate::error::{Error, Result};

/// A released migration is never edited.
const MIGRATIONS: &[&str] = &[include_str!("../../../migrations/postgres/0001_queue.sql")];

/// Call it inside a transaction.
pub fn migrate(client: &mut Client) -> Result<()> {
    // A lock with two keys never collides with an owner's, which has one. The first spells "midt".
    client.batch_execute("SELECT pg_advisory_xact_lock(1835623540, 1)").map_err(translate)?;
    let sql = "SELECT current_setting('server_encoding'), EXISTS (SELECT FROM pg_tables \
               WHERE schemaname = current_schema() AND tablename = 'midturn_schema')";
    let found = client.query_one(sql, &[]).map_err(translate)?;
    if found.get::<_, &str>(0) != "UTF8" {
        return Err(Error::Invalid("the database's encoding is not UTF8".into()));
    }
    let version: i32 = match found.get(1) {
        true => client.query_one("SELECT version FROM midturn_schema", &[]).map_err(translate)?.get(0),
        false => 0,
    };
    for migration in migrations_after(version as u32, MIGRATIONS)? {
        client.batch_execute(migration).map_err(translate)?;
        client.batch_execute("UPDATE midturn_schema SET version = version + 1").map_err(translate)?;
    }
    Ok(())
}
