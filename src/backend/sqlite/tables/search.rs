//! The searches for rows and for contexts.

use std::ops::Deref;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Params};

use super::codec::{self, select_contexts, select_rows};
use super::read::Tx;
use crate::backend::sqlite::sql::query;
use crate::error::Result;
use crate::model::Contexts;
use crate::repository::{ContextRow, ContextScan, Millis, Row, Scan};

// No index spans contexts, since it would cost every commit a page. One of two searches serves.

/// In a long queue, the rows wanted are most of those that come next in the table.
const NEARBY: &str = select_rows!(
    "NOT INDEXED WHERE sequence > ?6 AND sequence <= max(?6, (SELECT min(sequence) FROM midturn_inputs)) + 8 * ?7 ",
    "AND state = ?4 AND priority = ?5 AND context_id >= ?1 AND context_id < ?2 AND (NOT ?3 OR ",
    "(SELECT paused FROM midturn_context_state WHERE context_id = i.context_id) IS NULL) ",
    "ORDER BY sequence LIMIT ?7"
);

/// Each context gives its rows in order, and SQLite leaves it at the first that cannot make the
/// limit. So this costs by the context, not by the row.
const MERGED: &str = select_rows!(
    "WHERE sequence IN (SELECT sequence FROM midturn_context_state AS c CROSS JOIN ",
    "midturn_inputs AS t INDEXED BY midturn_inputs_by_context ON t.context_id = c.context_id ",
    "WHERE c.context_id >= ?1 AND c.context_id < ?2 AND (NOT ?3 OR paused IS NULL) AND CASE ?4 ",
    "WHEN 'pending' THEN pending AND coalesce(place_priority, 0) <= ?5 WHEN 'claimed' THEN claimed ELSE 1 END ",
    "AND state = ?4 AND priority = ?5 AND sequence > ?6 ORDER BY sequence LIMIT ?7) ORDER BY sequence"
);

/// The ids in `contexts` are those from the first bound up to, and not including, the second.
fn bounds(contexts: &Contexts) -> (&str, Vec<u8>) {
    // No UTF-8 text has the byte 0xFF, and no id has NUL.
    let end = if matches!(contexts, Contexts::One(_)) { 0 } else { 0xFF };
    (contexts.stem(), [contexts.stem().as_bytes(), &[end]].concat())
}

impl<C: Deref<Target = Connection>> Tx<'_, C> {
    pub fn rows(&self, sql: &str, params: impl Params) -> Result<Vec<Row>> {
        let mut last = None;
        query(&self.connection, sql, params, |row| {
            let row = codec::row(row, last.as_ref())?;
            last = Some(row.context.clone());
            Ok(Some(row))
        })
    }

    fn context_rows(&mut self, sql: &str, params: impl Params) -> Result<Vec<ContextRow>> {
        self.store_counts()?;
        query(&self.connection, sql, params, |row| Ok(codec::context(row, None)))
    }

    pub fn search(&mut self, scan: Scan<'_>, limit: i64) -> Result<Vec<Row>> {
        match scan {
            Scan::Tier { contexts: Contexts::One(id), state, priority, after, skip_paused: false } => self.rows(
                select_rows!(
                    "INDEXED BY midturn_inputs_by_context WHERE context_id = ? AND state = ? AND priority = ? ",
                    "AND sequence > ? ORDER BY sequence LIMIT ?"
                ),
                (id.as_str(), state.name(), priority as u8, after, limit),
            ),
            Scan::Tier { contexts, state, priority, after, skip_paused } => {
                self.store_counts()?;
                let (from, to) = bounds(contexts);
                let values = (from, ValueRef::Text(&to), skip_paused, state.name(), priority as u8, after, limit);
                let rows = self.rows(NEARBY, values)?;
                if rows.len() as i64 == limit { Ok(rows) } else { self.rows(MERGED, values) }
            }
            Scan::History { contexts: Contexts::All, after } => self.rows(
                select_rows!(
                    "WHERE sequence > ? AND state <> 'pending' AND state <> 'claimed' ORDER BY sequence LIMIT ?"
                ),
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

    pub fn search_contexts(&mut self, scan: ContextScan<'_>, now: Millis) -> Result<Vec<ContextRow>> {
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
            ContextScan::Held => {
                self.context_rows(select_contexts!("WHERE claimed > 0 OR turn_owner IS NOT NULL"), [now])
            }
            ContextScan::Deeper { depth, limit } => self.context_rows(
                select_contexts!("WHERE pending > 0 AND pending + claimed > ?2 LIMIT ?3"),
                (now, depth, i64::try_from(limit).unwrap_or(i64::MAX)),
            ),
            ContextScan::Active => self.context_rows(
                select_contexts!(
                    "WHERE pending + claimed > 0 OR turn_owner IS NOT NULL OR unfinished OR paused IS NOT NULL \
                     ORDER BY context_id"
                ),
                [now],
            ),
        }
    }
}
