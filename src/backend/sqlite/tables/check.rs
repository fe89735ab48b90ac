//! Checking the file and the stored counts.

use rusqlite::Connection;

use super::codec;
use crate::backend::miscounted;
use crate::backend::sqlite::sql::{column, query};
use crate::error::{Error, Result};

pub fn check(connection: &Connection) -> Result<Vec<String>> {
    let mut problems = match column::<String>(connection, "PRAGMA integrity_check", ()) {
        Err(Error::Corrupt(problem)) => vec![problem],
        found => found?,
    };
    problems.retain(|problem| problem != "ok");
    if problems.is_empty() {
        let sql =
            "SELECT context_id, hex(context_id) FROM midturn_context_state WHERE pending IS NOT 0 OR claimed IS NOT 0";
        problems = query(connection, sql, (), |row| {
            let hex = || row.get::<_, String>(1).unwrap_or_default();
            Ok(codec::context(row, None).is_none().then(|| format!("context x'{}' has an unreadable id", hex())))
        })?;
    }
    if !problems.is_empty() {
        return Ok(problems);
    }
    column(connection, miscounted!("midturn_context_state", "midturn_settings"), ())
}
