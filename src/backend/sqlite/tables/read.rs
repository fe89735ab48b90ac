//! The reads of a transaction.

use std::ops::Deref;

use rusqlite::Connection;

use super::{Transaction, codec, log, schema, search};
use crate::backend::sqlite::sql::{column, number, query};
use crate::error::{Error, Result};
use crate::repository::{Content, ContextRow, ContextScan, Count, LogPage, OwnerId, ReadTx, Row, Scan, Settings};

impl<C: Deref<Target = Connection>> ReadTx for Transaction<'_, C> {
    fn settings(&mut self) -> Result<Settings> {
        let found = query(&self.connection, codec::SELECT_SETTINGS, (), |row| Ok(codec::settings(row)));
        match found.map(|mut found| found.pop()) {
            Ok(Some((schema::VERSION, settings, last_sequence))) => {
                self.last_sequence = Some(last_sequence);
                Ok(settings)
            }
            // A newer format is the cause of whatever else is wrong.
            other => schema::version(&self.connection)
                .and(other)
                .and_then(|_| Err(Error::Corrupt("the row of midturn_settings is missing or unreadable".into()))),
        }
    }

    fn rows(&mut self, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>> {
        search::rows(&self.connection, scan, limit)
    }

    fn content(&mut self, row: &Row) -> Result<Option<Content<'static>>> {
        let sql = "SELECT short_text, NULL, NULL FROM midturn_inputs WHERE sequence = ?1 AND short_text IS NOT NULL \
                   UNION ALL SELECT text, metadata, attachments FROM midturn_contents WHERE sequence = ?1 LIMIT 1";
        let read = |row: &rusqlite::Row<'_>| -> rusqlite::Result<_> {
            Ok(Content { text: row.get::<_, String>(0)?.into(), metadata: row.get(1)?, attachments: row.get(2)? })
        };
        Ok(query(&self.connection, sql, [row.sequence as i64], |row| Ok(read(row).ok()))?.pop())
    }

    fn contexts(&mut self, scan: ContextScan<'_>) -> Result<Vec<ContextRow>> {
        search::contexts(&self.connection, scan)
    }

    fn count(&mut self, count: Count<'_>) -> Result<u64> {
        match count {
            Count::State(state) => {
                let sql = "SELECT count(*) FROM midturn_context_state CROSS JOIN midturn_inputs \
                           INDEXED BY midturn_inputs_by_context USING (context_id) WHERE state = ?";
                number(&self.connection, sql, [state.name()])
            }
            Count::Overdue(None, now) => {
                let sql = "SELECT count(*) FROM midturn_inputs INDEXED BY midturn_inputs_by_expiry \
                           WHERE state = 'pending' AND expires_at <= ?";
                number(&self.connection, sql, [now])
            }
            Count::Overdue(Some(id), now) => {
                let sql = "SELECT count(*) FROM midturn_inputs INDEXED BY midturn_inputs_by_context_expiry \
                           WHERE context_id = ? AND state = 'pending' AND expires_at <= ?";
                number(&self.connection, sql, (id.as_str(), now))
            }
        }
    }

    fn log(&mut self, from: i64, limit: usize) -> Result<LogPage> {
        log::read(&self.connection, from, limit)
    }

    fn owners(&mut self) -> Result<Vec<OwnerId>> {
        Ok(column(&self.connection, "SELECT owner FROM midturn_owners", ())?.into_iter().map(OwnerId).collect())
    }

    fn is_alive(&mut self, owner: OwnerId) -> Result<bool> {
        Ok(self.owners.is_alive(owner))
    }
}
