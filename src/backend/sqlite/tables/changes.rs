//! Which contexts have changed, for the waiters of other processes.

use rusqlite::Connection;

use super::write::LAST_SEQUENCE;
use crate::backend::Stirred;
use crate::backend::sqlite::sql::{number, query, run};
use crate::error::Result;
use crate::model::ContextId;

/// How many changes are kept, and how many a watcher reads. One that is further behind wakes all.
const BACKLOG: u64 = 1024;

/// Stores changes other than new inputs, which are found by their sequence.
pub fn record(connection: &Connection, contexts: &Stirred) -> Result<()> {
    for context in contexts {
        run(connection, "INSERT INTO midturn_news (context_id) VALUES (?)", [context.as_str()])?;
        let id = connection.last_insert_rowid();
        // In bulk, so that most commits touch only the last page.
        if id % 64 == 0 {
            run(connection, "DELETE FROM midturn_news WHERE id <= ?", [id - BACKLOG as i64])?;
        }
    }
    Ok(())
}

/// How far a watcher has read.
pub struct Cursor {
    last_input: u64,
    last_news: u64,
}

impl Cursor {
    pub fn at_end(connection: &Connection) -> Result<Self> {
        Ok(Self {
            last_input: number(connection, LAST_SEQUENCE, ())?,
            last_news: number(connection, "SELECT max(id) FROM midturn_news", ())?,
        })
    }

    /// The contexts that changed since the last call, or `None` if there were too many changes.
    pub fn advance(&mut self, connection: &Connection) -> Result<Option<Stirred>> {
        let sql = "SELECT sequence, 0, context_id FROM midturn_inputs WHERE sequence > ? \
                   UNION ALL SELECT 0, id, context_id FROM midturn_news WHERE id > ? LIMIT ?";
        let changes = query(connection, sql, (self.last_input, self.last_news, BACKLOG), |row| {
            self.last_input = self.last_input.max(row.get(0).unwrap_or(0));
            self.last_news = self.last_news.max(row.get(1).unwrap_or(0));
            Ok(Some(row.get::<_, String>(2).ok().and_then(|id| ContextId::new(id).ok())))
        })?;
        if changes.len() as u64 == BACKLOG {
            *self = Self::at_end(connection)?;
            return Ok(None);
        }
        Ok(Some(changes.into_iter().flatten().collect()))
    }
}
