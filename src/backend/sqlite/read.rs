//! The reads of a transaction.

use std::collections::BTreeMap;
use std::ops::Deref;

use rusqlite::types::{FromSql, ValueRef};
use rusqlite::{Connection, Params};
use uuid::Uuid;

use super::codec::{self, select_contexts, select_rows};
use super::errors::translate;
use super::owners::Owners;
use crate::error::{Error, Result};
use crate::model::{ContextId, Contexts, Policy, State, time};
use crate::repository::{
    Content, ContextRow, ContextScan, Millis, OwnerId, ReadTx, Row, Scan, Settings,
};

/// A transaction on a reading connection, or on the [writer](super::write::Session).
pub struct Tx<'a, C> {
    pub connection: C,
    pub owners: &'a Owners,
}

impl<'a, C> Tx<'a, C> {
    pub fn new(connection: C, owners: &'a Owners) -> Self {
        Self { connection, owners }
    }
}

/// Runs a cached statement, and counts the rows that it changed.
pub fn run(connection: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    connection
        .prepare_cached(sql)
        .and_then(|mut statement| statement.execute(params))
        .map_err(translate)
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

pub fn column<T: FromSql>(
    connection: &Connection,
    sql: &str,
    params: impl Params,
) -> Result<Vec<T>> {
    query(connection, sql, params, |row| row.get(0).map(Some).map_err(translate))
}

pub fn number(connection: &Connection, sql: &str, params: impl Params) -> Result<u64> {
    Ok(column::<Option<i64>>(connection, sql, params)?.pop().flatten().unwrap_or(0).max(0) as u64)
}

/// Ends whatever transaction an error has not already ended.
pub fn roll_back(connection: &Connection) -> Result<()> {
    if connection.is_autocommit() {
        Ok(())
    } else {
        run(connection, "ROLLBACK -- midturn", ()).map(drop)
    }
}

/// The ids in `contexts` are those from the first bound up to, and not including, the second.
fn bounds(contexts: &Contexts) -> (&str, Vec<u8>) {
    // No UTF-8 text has the byte 0xFF, and no id has NUL.
    let end = if matches!(contexts, Contexts::One(_)) { 0 } else { 0xFF };
    (contexts.stem(), [contexts.stem().as_bytes(), &[end]].concat())
}

impl<C: Deref<Target = Connection>> Tx<'_, C> {
    fn rows(&self, sql: &str, params: impl Params) -> Result<Vec<Row>> {
        let mut last = None;
        query(&self.connection, sql, params, |row| {
            let row = codec::row(row, last.as_ref())?;
            last = Some(row.context.clone());
            Ok(Some(row))
        })
    }

    fn context_rows(&self, sql: &str, params: impl Params) -> Result<Vec<ContextRow>> {
        query(&self.connection, sql, params, |row| Ok(codec::context(row, None)))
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
        settings.filter(|settings| settings.policy.check().is_ok()).ok_or_else(|| {
            Error::Corrupt("the row of midturn_settings is missing or unreadable".into())
        })
    }

    fn row(&mut self, sequence: u64) -> Result<Option<Row>> {
        Ok(self.rows(select_rows!("WHERE sequence = ?"), [sequence])?.pop())
    }

    fn find(&mut self, uuid: Uuid) -> Result<Option<Row>> {
        Ok(self.rows(select_rows!("WHERE uuid = ?"), [uuid.to_string()])?.pop())
    }

    fn content(&mut self, sequence: u64) -> Result<Option<Content<'static>>> {
        let sql = "SELECT text, metadata, attachments FROM midturn_contents WHERE sequence = ?";
        let read = |row: &rusqlite::Row<'_>| -> rusqlite::Result<_> {
            Ok(Content {
                text: row.get::<_, String>(0)?.into(),
                metadata: row.get(1)?,
                attachments: row.get(2)?,
            })
        };
        Ok(query(&self.connection, sql, [sequence], |row| Ok(read(row).ok()))?.pop())
    }

    fn scan(&mut self, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        match scan {
            Scan::Tier { contexts: Contexts::One(id), state, priority, after, skip_paused: false } => self.rows(
                select_rows!(
                    "INDEXED BY midturn_inputs_by_context WHERE context_id = ? AND state = ? AND priority = ? ",
                    "AND sequence > ? ORDER BY sequence LIMIT ?"
                ),
                (id.as_str(), state.name(), priority as u8, after, limit),
            ),
            // Each context gives its rows in order, and SQLite leaves it at the first that cannot
            // make the limit. So this costs by the context, not by the row, with no further index.
            Scan::Tier { contexts, state, priority, after, skip_paused } => {
                let (from, to) = bounds(contexts);
                self.rows(
                    select_rows!(
                        "WHERE sequence IN (SELECT sequence FROM midturn_context_state AS c CROSS JOIN ",
                        "midturn_inputs AS t INDEXED BY midturn_inputs_by_context ON t.context_id = c.context_id ",
                        "WHERE c.context_id >= ?1 AND c.context_id < ?2 AND (NOT ?3 OR paused IS NULL) ",
                        "AND CASE ?4 WHEN 'pending' THEN pending WHEN 'claimed' THEN claimed ELSE 1 END ",
                        "AND state = ?4 AND priority = ?5 AND sequence > ?6 ORDER BY sequence LIMIT ?7) ",
                        "ORDER BY sequence"
                    ),
                    (from, ValueRef::Text(&to), skip_paused, state.name(), priority as u8, after, limit),
                )
            }
            Scan::History { contexts: Contexts::All, after } => self.rows(
                select_rows!("WHERE sequence > ? AND state <> 'pending' AND state <> 'claimed' ORDER BY sequence LIMIT ?"),
                (after, limit),
            ),
            Scan::History { contexts, after } => {
                let (from, to) = bounds(contexts);
                self.rows(
                    select_rows!(
                        "WHERE sequence IN (SELECT sequence FROM midturn_context_state AS c CROSS JOIN ",
                        "midturn_inputs AS t INDEXED BY midturn_inputs_by_context ON t.context_id = c.context_id ",
                        "WHERE c.context_id >= ? AND c.context_id < ? ",
                        "AND state IN ('acked', 'cancelled', 'drained', 'expired', 'evicted', 'dead') ",
                        "AND priority IN (0, 1, 2) AND sequence > ? ORDER BY sequence LIMIT ?) ORDER BY sequence"
                    ),
                    (from, ValueRef::Text(&to), after, limit),
                )
            }
            Scan::Overdue(now) => self.rows(
                select_rows!(
                    "INDEXED BY midturn_inputs_by_expiry WHERE state = 'pending' AND expires_at <= ? ",
                    "ORDER BY expires_at, sequence LIMIT ?"
                ),
                (now, limit),
            ),
            Scan::Prunable(before) => self.rows(
                select_rows!(
                    "INDEXED BY midturn_inputs_by_age WHERE state <> 'pending' AND state <> 'claimed' ",
                    "AND state <> 'dead' AND changed_at <= ? LIMIT ?"
                ),
                (before, limit),
            ),
        }
    }

    fn context(&mut self, id: &ContextId, now: Millis) -> Result<ContextRow> {
        let sql = select_contexts!("WHERE context_id = ?2");
        let mut found = query(&self.connection, sql, (now, id.as_str()), |row| {
            Ok(codec::context(row, Some(id)))
        })?;
        Ok(found.pop().unwrap_or_else(|| ContextRow::empty(id)))
    }

    fn contexts(&mut self, scan: ContextScan<'_>, now: Millis) -> Result<Vec<ContextRow>> {
        match scan {
            ContextScan::Line { contexts, max_priority, after, limit } => {
                let (from, to) = bounds(contexts);
                self.context_rows(
                    select_contexts!(
                        "INDEXED BY midturn_context_state_by_place \
                         WHERE place_priority IN (0, min(1, ?2), ?2) AND place_ticket > ?3 \
                         AND context_id >= ?4 AND context_id < ?5 ORDER BY place_ticket LIMIT ?6"
                    ),
                    (now, max_priority as u8, after, from, ValueRef::Text(&to), limit),
                )
            }
            ContextScan::Held => self.context_rows(select_contexts!("WHERE claimed > 0 OR turn_owner IS NOT NULL"), [now]),
            ContextScan::Deeper(depth) => self.context_rows(select_contexts!("WHERE pending + claimed > ?2"), (now, depth)),
            ContextScan::Active => self.context_rows(
                select_contexts!(
                    "WHERE pending + claimed > 0 OR turn_owner IS NOT NULL OR unfinished OR paused IS NOT NULL \
                     ORDER BY context_id"
                ),
                [now],
            ),
        }
    }

    fn last_ticket(&mut self) -> Result<u64> {
        let sql = "SELECT place_ticket FROM midturn_context_state INDEXED BY midturn_context_state_by_place \
                   WHERE place_priority = ? AND place_ticket > 0 ORDER BY place_ticket DESC LIMIT 1";
        (0..3)
            .try_fold(0, |last, priority| Ok(number(&self.connection, sql, [priority])?.max(last)))
    }

    fn live(&mut self) -> Result<u64> {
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
        let read = |row: &rusqlite::Row<'_>| {
            row.get::<_, String>(0).ok()?.parse().ok().zip(row.get(1).ok())
        };
        Ok(query(&self.connection, sql, (), |row| Ok(read(row)))?.into_iter().collect())
    }

    fn owners(&mut self) -> Result<Vec<OwnerId>> {
        Ok(column(&self.connection, "SELECT owner FROM midturn_owners", ())?
            .into_iter()
            .map(OwnerId)
            .collect())
    }

    fn is_alive(&mut self, owner: OwnerId) -> Result<bool> {
        Ok(self.owners.is_alive(owner))
    }
}
