//! Which contexts have changed, for the waiters of other processes.

use std::collections::BTreeSet;

use rusqlite::Connection;

use crate::backend::sqlite::sql::{number, query, run};
use crate::error::Result;
use crate::model::ContextId;

/// How many changes are kept, and how many a watcher reads. One that is further behind wakes all.
const BACKLOG: i64 = 1024;

/// Stores changes other than new inputs, which are found by their sequence.
pub fn record(connection: &Connection, context: &ContextId) -> Result<()> {
    run(connection, "INSERT INTO midturn_news (context_id) VALUES (?)", [context.as_str()])?;
    let id = connection.last_insert_rowid();
    // In bulk, so that most commits touch only the last page.
    if id % 64 == 0 {
        run(connection, "DELETE FROM midturn_news WHERE id <= ?", [id - BACKLOG])?;
    }
    Ok(())
}

/// How far a watcher has read.
pub struct Cursor {
    last_input: i64,
    last_news: i64,
}

impl Cursor {
    pub fn at_end(connection: &Connection) -> Result<Self> {
        Ok(Self {
            last_input: number(connection, "SELECT max(sequence) FROM midturn_inputs", ())? as i64,
            last_news: number(connection, "SELECT max(id) FROM midturn_news", ())? as i64,
        })
    }

    /// The contexts that changed since the last call, or `None` if there were too many changes.
    pub fn advance(&mut self, connection: &Connection) -> Result<Option<BTreeSet<ContextId>>> {
        let sql = "SELECT sequence, 0, context_id FROM midturn_inputs WHERE sequence > ? \
                   UNION ALL SELECT 0, id, context_id FROM midturn_news WHERE id > ? LIMIT ?";
        let changes = query(connection, sql, (self.last_input, self.last_news, BACKLOG), |row| {
            self.last_input = self.last_input.max(row.get(0).unwrap_or(0));
            self.last_news = self.last_news.max(row.get(1).unwrap_or(0));
            Ok(Some(row.get::<_, String>(2).ok().and_then(|id| ContextId::stored(&id).ok())))
        })?;
        if changes.len() as i64 == BACKLOG {
            *self = Self::at_end(connection)?;
            return Ok(None);
        }
        Ok(Some(changes.into_iter().flatten().collect()))
    }
}
