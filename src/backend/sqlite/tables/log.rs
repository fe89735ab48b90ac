//! The log of events. Its first row has no events, and marks how far it has been pruned.

use rusqlite::Connection;

use crate::backend::sqlite::sql::{number, query, run};
use crate::error::Result;
use crate::model::time;
use crate::repository::{LogEntry, LogPage, Millis};

pub fn append(connection: &Connection, at: Millis, events: &str) -> Result<usize> {
    let sql =
        "INSERT OR FAIL INTO midturn_log VALUES (max(?, coalesce((SELECT max(id) FROM midturn_log), 0) + 1), ?, ?)";
    run(connection, sql, (time::system_micros(), at, events))
}

pub fn read(connection: &Connection, from: i64, limit: usize) -> Result<LogPage> {
    let marker = "SELECT id FROM (SELECT * FROM midturn_log ORDER BY id LIMIT 1) WHERE events IS NULL";
    let sql = "SELECT id, at, events FROM midturn_log WHERE id >= ? AND events IS NOT NULL ORDER BY id LIMIT ?";
    let entry = |row: &rusqlite::Row<'_>| {
        let (id, at, events) = (row.get(0), row.get(1), row.get(2));
        Ok(Some(LogEntry {
            id: id.unwrap_or_default(),
            at: at.unwrap_or_default(),
            events: events.unwrap_or_default(),
        }))
    };
    Ok(LogPage {
        pruned: number(connection, marker, ())? as i64,
        last: number(connection, "SELECT max(id) FROM midturn_log", ())? as i64,
        entries: query(connection, sql, (from, limit as i64), entry)?,
    })
}

pub fn prune(connection: &Connection, last: i64) -> Result<usize> {
    run(connection, "DELETE FROM midturn_log WHERE id < ?", [last])?;
    run(connection, "UPDATE midturn_log SET events = NULL WHERE id = ?", [last])
}
