//! Running cached statements.

use rusqlite::types::FromSql;
use rusqlite::{Connection, Params};

use super::errors::translate;
use crate::error::Result;

/// Runs a cached statement, and counts the rows that it changed.
pub fn run(connection: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    connection.prepare_cached(sql).and_then(|mut statement| statement.execute(params)).map_err(translate)
}

/// Runs a cached query to its end, so that no error hides in the reset, and keeps what `read` gives.
pub fn query<T>(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    mut read: impl FnMut(&rusqlite::Row<'_>) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let mut statement = connection.prepare_cached(sql).map_err(translate)?;
    let mut rows = statement.query(params).map_err(translate)?;
    let mut values = Vec::new();
    while let Some(row) = rows.next().map_err(translate)? {
        values.extend(read(row)?);
    }
    Ok(values)
}

pub fn column<T: FromSql>(connection: &Connection, sql: &str, params: impl Params) -> Result<Vec<T>> {
    query(connection, sql, params, |row| row.get(0).map(Some).map_err(translate))
}

pub fn number(connection: &Connection, sql: &str, params: impl Params) -> Result<u64> {
    Ok(column::<Option<i64>>(connection, sql, params)?.pop().flatten().unwrap_or(0).max(0) as u64)
}

/// Ends whatever transaction an error has not already ended.
pub fn roll_back(connection: &Connection) -> Result<()> {
    if connection.is_autocommit() { Ok(()) } else { run(connection, "ROLLBACK -- midturn", ()).map(drop) }
}
