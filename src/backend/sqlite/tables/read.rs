//! The reads of a transaction.

use std::collections::BTreeMap;
use std::ops::Deref;

use rusqlite::Connection;
use uuid::Uuid;

use super::codec::{self, select_contexts, select_rows};
use crate::backend::Uncounted;
use crate::backend::sqlite::owners::Owners;
use crate::backend::sqlite::sql::{column, number, query, run};
use crate::error::{Error, Result};
use crate::model::{ContextId, Policy, State, time};
use crate::repository::{Content, ContextRow, ContextScan, Millis, OwnerId, ReadTx, Row, Scan, Settings};

/// A transaction on a reading connection, or on the [writer](super::write::Session).
pub struct Tx<'a, C> {
    pub connection: C,
    pub owners: &'a Owners,
    pub uncounted: Uncounted,
    /// Whether the total of live inputs is kept, once that has been needed.
    pub keeps_total: Option<bool>,
}

impl<'a, C> Tx<'a, C> {
    pub fn new(connection: C, owners: &'a Owners) -> Self {
        Self { connection, owners, uncounted: Uncounted::default(), keeps_total: None }
    }
}

impl<C: Deref<Target = Connection>> Tx<'_, C> {
    /// Brings the stored counts up to date, before they are read or committed.
    pub fn store_counts(&mut self) -> Result<()> {
        let mut more_live = 0;
        for (id, (pending, claimed)) in self.uncounted.take() {
            let sql = "INSERT OR FAIL INTO midturn_context_state (context_id, pending, claimed) VALUES (?1, ?2, ?3) \
                       ON CONFLICT DO UPDATE SET pending = pending + ?2, claimed = claimed + ?3";
            run(&self.connection, sql, (id.as_str(), pending, claimed))?;
            more_live += pending + claimed;
        }
        if more_live != 0 && self.keeps_total != Some(false) {
            let sql = "UPDATE OR FAIL midturn_settings SET live = live + ? WHERE id = 1 AND total_cap IS NOT NULL";
            self.keeps_total = Some(run(&self.connection, sql, [more_live])? > 0);
        }
        Ok(())
    }
}

impl<C: Deref<Target = Connection>> ReadTx for Tx<'_, C> {
    fn settings(&mut self) -> Result<Settings> {
        let sql = "SELECT ttl_ms, cap, total_cap, overflow, max_failures, retention_ms, trim_due \
                   FROM midturn_settings WHERE id = 1";
        let read = |row: &rusqlite::Row<'_>| -> rusqlite::Result<_> {
            let policy = Policy {
                ttl: row.get::<_, Option<i64>>(0)?.map(time::span),
                cap: row.get(1)?,
                total_cap: row.get(2)?,
                overflow: row.get_ref(3)?.as_str()?.parse().unwrap_or_default(),
                max_failures: row.get(4)?,
                retention: time::span(row.get(5)?),
            };
            Ok(Settings { policy, trim_due: row.get(6)? })
        };
        let settings = query(&self.connection, sql, (), |row| Ok(read(row).ok()))?.pop();
        settings
            .filter(|settings| settings.policy.check().is_ok())
            .ok_or_else(|| Error::Corrupt("the row of midturn_settings is missing or unreadable".into()))
    }

    fn row(&mut self, sequence: u64) -> Result<Option<Row>> {
        Ok(self.rows(select_rows!("WHERE sequence = ?"), [sequence])?.pop())
    }

    fn find(&mut self, uuid: Uuid) -> Result<Option<Row>> {
        Ok(self.rows(select_rows!("WHERE uuid = ?"), [uuid.to_string()])?.pop())
    }

    fn content(&mut self, sequence: u64) -> Result<Option<Content<'static>>> {
        let sql = "SELECT short_text, NULL, NULL FROM midturn_inputs WHERE sequence = ?1 AND short_text IS NOT NULL \
                   UNION ALL SELECT text, metadata, attachments FROM midturn_contents WHERE sequence = ?1 LIMIT 1";
        let read = |row: &rusqlite::Row<'_>| -> rusqlite::Result<_> {
            Ok(Content { text: row.get::<_, String>(0)?.into(), metadata: row.get(1)?, attachments: row.get(2)? })
        };
        Ok(query(&self.connection, sql, [sequence], |row| Ok(read(row).ok()))?.pop())
    }

    fn scan(&mut self, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>> {
        self.search(scan, i64::try_from(limit).unwrap_or(i64::MAX))
    }

    fn context(&mut self, id: &ContextId, now: Millis) -> Result<ContextRow> {
        self.store_counts()?;
        let sql = select_contexts!("WHERE context_id = ?2");
        let mut found = query(&self.connection, sql, (now, id.as_str()), |row| Ok(codec::context(row, Some(id))))?;
        Ok(found.pop().unwrap_or_else(|| ContextRow::empty(id)))
    }

    fn contexts(&mut self, scan: ContextScan<'_>, now: Millis) -> Result<Vec<ContextRow>> {
        self.search_contexts(scan, now)
    }

    fn last_ticket(&mut self) -> Result<u64> {
        let sql = "SELECT place_ticket FROM midturn_context_state INDEXED BY midturn_context_state_by_place \
                   WHERE place_priority = ? AND place_ticket > 0 ORDER BY place_ticket DESC LIMIT 1";
        (0..3).try_fold(0, |last, priority| Ok(number(&self.connection, sql, [priority])?.max(last)))
    }

    fn live(&mut self) -> Result<u64> {
        self.store_counts()?;
        number(&self.connection, "SELECT live FROM midturn_settings WHERE id = 1", ())
    }

    fn overdue(&mut self, now: Millis) -> Result<u64> {
        let sql = "SELECT count(*) FROM midturn_inputs INDEXED BY midturn_inputs_by_expiry \
                   WHERE state = 'pending' AND expires_at <= ?";
        number(&self.connection, sql, [now])
    }

    fn census(&mut self) -> Result<BTreeMap<State, u64>> {
        // Grouping in the order of the index needs no sort of the inputs.
        let sql = "SELECT state, sum(n) FROM (SELECT state, count(*) AS n FROM midturn_inputs \
                   GROUP BY context_id, state) GROUP BY state";
        let read = |row: &rusqlite::Row<'_>| row.get::<_, String>(0).ok()?.parse().ok().zip(row.get(1).ok());
        Ok(query(&self.connection, sql, (), |row| Ok(read(row)))?.into_iter().collect())
    }

    fn owners(&mut self) -> Result<Vec<OwnerId>> {
        Ok(column(&self.connection, "SELECT owner FROM midturn_owners", ())?.into_iter().map(OwnerId).collect())
    }

    fn is_alive(&mut self, owner: OwnerId) -> Result<bool> {
        Ok(self.owners.is_alive(owner))
    }
}
