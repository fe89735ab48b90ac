//! The schema's version, and the migrations that raise it.

use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::backend::migrations_after;
use crate::backend::sqlite::errors::translate;
use crate::error::Result;

/// A released migration is never edited.
const MIGRATIONS: &[&str] = &[
    include_str!("../../../../migrations/sqlite/0001_queue.sql"),
    include_str!("../../../../migrations/sqlite/0002_turns.sql"),
];

pub const VERSION: u32 = MIGRATIONS.len() as u32;

/// 0 for a file without a queue. Fails for a newer one than this release knows.
pub fn version(connection: &Connection) -> Result<u32> {
    let number = |sql| connection.query_row(sql, (), |row| row.get::<_, u32>(0)).map_err(translate);
    if number("SELECT count(*) FROM sqlite_schema WHERE name = 'midturn_schema'")? == 0 {
        return Ok(0);
    }
    let version = number("SELECT version FROM midturn_schema")?;
    migrations_after(version, MIGRATIONS).map(|_| version)
}

/// Its first read also opens the WAL of a file that has only just been switched to one.
pub fn migrate(connection: &Connection) -> Result<()> {
    if migrations_after(version(connection)?, MIGRATIONS)?.is_empty() {
        return Ok(());
    }
    let transaction = Transaction::new_unchecked(connection, TransactionBehavior::Immediate).map_err(translate)?;
    // Another process may have been first.
    for migration in migrations_after(version(&transaction)?, MIGRATIONS)? {
        transaction.execute_batch(migration).map_err(translate)?;
        transaction.execute("UPDATE midturn_schema SET version = version + 1", ()).map_err(translate)?;
    }
    transaction.commit().map_err(translate)
}
