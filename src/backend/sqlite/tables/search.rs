//! The searches for rows and for contexts.

use rusqlite::{Connection, Params};

use super::codec::{self, select_contexts, select_rows};
use super::history;
use crate::backend::sqlite::sql::{number, query};
use crate::backend::{FEW_READY, position};
use crate::error::Result;
use crate::model::{Contexts, Priority, State};
use crate::repository::{ContextRow, ContextScan, Lane, Rank, Row, Scan};

// No index of all waiting inputs spans contexts, since it would cost every commit a page. One of two searches serves.

/// In a long queue, the rows wanted are most of those that come next in the table, unless one was
/// moved among them.
const NEARBY: &str = select_rows!(
    "NOT INDEXED WHERE sequence > (?6 - 1) >> 20 ",
    "AND sequence <= max(?6 >> 20, (SELECT min(sequence) FROM midturn_inputs)) + 8 * ?7 ",
    "AND NOT EXISTS (SELECT 1 FROM midturn_inputs INDEXED BY midturn_inputs_by_position WHERE position >= ?6 ",
    "AND position <= (max(?6 >> 20, (SELECT min(sequence) FROM midturn_inputs)) + 8 * min(?7, 1 << 32)) << 20) ",
    "AND position IS NULL AND due_at IS NULL AND sequence << 20 <= ?8 ",
    "AND state = ?4 AND priority = ?5 AND context_id >= ?1 AND context_id < CAST(?2 AS TEXT) AND (NOT ?3 OR ",
    "(SELECT paused FROM midturn_context_state WHERE context_id = i.context_id) IS NULL) ",
    "ORDER BY sequence LIMIT ?7"
);

/// NOW input is rare, so this usually spares both searches for it.
const ANY_URGENT: &str = "SELECT 1 FROM midturn_inputs INDEXED BY midturn_urgent_inputs \
    WHERE state = 'pending' AND priority = 0 AND context_id >= ? AND context_id < CAST(? AS TEXT) LIMIT 1";

/// Unless they are scheduled, the rows at one position are those that were moved there, and the one
/// whose sequence it stands for.
const TIED: &str = select_rows!(
    "WHERE sequence IN (SELECT ?6 >> 20 UNION ALL ",
    "SELECT sequence FROM midturn_inputs INDEXED BY midturn_inputs_by_position WHERE position = ?6) AND ",
    position!(),
    " = ?6 AND +sequence > ?8 AND +state = ?4 AND priority = ?5 AND +context_id >= ?1 AND +context_id < CAST(?2 AS TEXT) ",
    "AND (NOT ?3 OR (SELECT paused FROM midturn_context_state WHERE context_id = i.context_id) IS NULL) ",
    "ORDER BY sequence LIMIT ?7"
);

/// Each context gives its rows in order, and SQLite leaves it at the first that cannot make the
/// limit. So this costs by the context, not by the row.
macro_rules! merged {
    ($positions:literal) => {
        select_rows!(
            "WHERE sequence IN (SELECT sequence FROM midturn_context_state AS c CROSS JOIN \
             midturn_inputs AS t INDEXED BY midturn_inputs_by_context ON t.context_id = c.context_id \
             WHERE c.context_id >= ?1 AND c.context_id < CAST(?2 AS TEXT) AND (NOT ?3 OR paused IS NULL) AND CASE ?4 \
             WHEN 'pending' THEN pending IS NOT 0 AND (lane BETWEEN ?5 + 1 AND 2) IS NOT 1 WHEN 'claimed' THEN claimed IS NOT 0 \
             ELSE 1 END AND state = ?4 AND priority = ?5 AND ",
            position!(),
            $positions,
            " ORDER BY ",
            position!(),
            ", sequence LIMIT ?7) ORDER BY ",
            position!(),
            ", sequence"
        )
    };
}

macro_rules! in_context {
    ($positions:literal, $order:expr) => {
        select_rows!(
            "INDEXED BY midturn_inputs_by_context WHERE context_id = ?1 AND state = ?2 AND priority = ?3 AND ",
            position!(),
            $positions,
            " ORDER BY ",
            $order,
            " LIMIT ?6"
        )
    };
}

/// The ids in some contexts are those from `from` up to, and not including, `to`.
pub struct Bounds<'a> {
    pub from: &'a str,
    /// It is not UTF-8, so it is bound as a blob and cast to text.
    pub to: Vec<u8>,
}

impl<'a> Bounds<'a> {
    pub fn of(contexts: &'a Contexts) -> Self {
        // No UTF-8 text has the byte 0xFF, and no id has NUL.
        let last = if matches!(contexts, Contexts::One(_)) { 0 } else { 0xFF };
        Self { from: contexts.stem(), to: [contexts.stem().as_bytes(), &[last]].concat() }
    }
}

fn at_most(limit: usize) -> i64 {
    i64::try_from(limit).unwrap_or(i64::MAX)
}

pub fn read_rows(connection: &Connection, sql: &str, params: impl Params) -> Result<Vec<Row>> {
    let mut last = None;
    query(connection, sql, params, |row| {
        let row = codec::row(row, last.as_ref())?;
        last = Some(row.context.clone());
        Ok(Some(row))
    })
}

fn read_contexts(connection: &Connection, sql: &str, params: impl Params) -> Result<Vec<ContextRow>> {
    query(connection, sql, params, |row| Ok(codec::context(row, None)))
}

pub fn rows(connection: &Connection, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>> {
    let limit = at_most(limit);
    match scan {
        Scan::Sequences(sequences) => sequences.iter().try_fold(Vec::new(), |mut rows, &sequence| {
            rows.extend(read_rows(connection, select_rows!("WHERE sequence = ?"), [sequence as i64])?);
            Ok(rows)
        }),
        Scan::Uuid(uuid) => read_rows(connection, select_rows!("WHERE uuid = ?"), [uuid.to_string()]),
        // SQLite cannot seek to a position and a sequence at once, so the rest of a position is a search of its own.
        Scan::Tier { contexts, state, priority, after, up_to, skip_paused } => {
            let tier = Tier { connection, contexts, state, priority, skip_paused };
            if after.sequence == 0 {
                return tier.between(after.position, up_to, limit);
            }
            let mut rows = if after.position <= up_to { tier.rest_of(after, limit)? } else { Vec::new() };
            rows.extend(tier.between(after.position.saturating_add(1), up_to, limit - rows.len() as i64)?);
            Ok(rows)
        }
        Scan::History { contexts, after } => history::page(connection, contexts, after as i64, limit),
        Scan::Expiring(None, by) => read_rows(
            connection,
            select_rows!(
                "INDEXED BY midturn_inputs_by_expiry WHERE state = 'pending' AND expires_at <= ? ",
                "ORDER BY expires_at, sequence LIMIT ?"
            ),
            (by, limit),
        ),
        Scan::Expiring(Some(id), by) => read_rows(
            connection,
            select_rows!(
                "INDEXED BY midturn_inputs_by_context_expiry WHERE context_id = ? AND state = 'pending' ",
                "AND expires_at <= ? ORDER BY expires_at, sequence LIMIT ?"
            ),
            (id.as_str(), by, limit),
        ),
        Scan::Scheduled(None, from) => read_rows(
            connection,
            select_rows!(
                "INDEXED BY midturn_inputs_by_due WHERE due_at >= ? AND position IS NULL ",
                "AND (state = 'pending' OR state = 'claimed') ORDER BY due_at, sequence LIMIT ?"
            ),
            (from, limit),
        ),
        Scan::Scheduled(Some(id), from) => read_rows(
            connection,
            select_rows!(
                "INDEXED BY midturn_inputs_by_context_due WHERE context_id = ? AND due_at >= ? AND position IS NULL ",
                "AND (state = 'pending' OR state = 'claimed') ORDER BY due_at, sequence LIMIT ?"
            ),
            (id.as_str(), from, limit),
        ),
        Scan::Coalescing(id, key) => read_rows(
            connection,
            select_rows!(
                "INDEXED BY midturn_inputs_by_coalescing_key ",
                "WHERE context_id = ? AND coalescing_key = ? AND state = 'pending' LIMIT ?"
            ),
            (id.as_str(), key, limit),
        ),
        Scan::Prunable(before) => read_rows(
            connection,
            select_rows!(
                "INDEXED BY midturn_inputs_by_age WHERE state <> 'pending' AND state <> 'claimed' ",
                "AND state <> 'dead' AND changed_at <= ? LIMIT ?"
            ),
            (before, limit),
        ),
    }
}

/// The rows of one state and priority.
struct Tier<'a> {
    connection: &'a Connection,
    contexts: &'a Contexts,
    state: State,
    priority: Priority,
    skip_paused: bool,
}

impl Tier<'_> {
    fn between(&self, from: i64, up_to: i64, limit: i64) -> Result<Vec<Row>> {
        let in_one = in_context!(" BETWEEN ?4 AND ?5", concat!(position!(), ", sequence"));
        self.search(in_one, &[NEARBY, merged!(" BETWEEN ?6 AND ?8")], (from, up_to), limit)
    }

    /// The rows that share a rank's position and come after it.
    fn rest_of(&self, rank: Rank, limit: i64) -> Result<Vec<Row>> {
        let in_one = in_context!(" = ?4 AND sequence > ?5", "sequence");
        let in_many = if rank.position < Rank::position_at(0) { TIED } else { merged!(" = ?6 AND sequence > ?8") };
        self.search(in_one, &[in_many], (rank.position, rank.sequence as i64), limit)
    }

    /// Of the searches over many contexts, the first that makes the limit counts, or else the last.
    fn search(&self, in_one: &str, in_many: &[&str], (low, high): (i64, i64), limit: i64) -> Result<Vec<Row>> {
        let (state, priority) = (self.state.name(), self.priority as u8);
        if let (Contexts::One(id), false) = (self.contexts, self.skip_paused) {
            return read_rows(self.connection, in_one, (id.as_str(), state, priority, low, high, limit));
        }
        let (ids, mut rows) = (Bounds::of(self.contexts), Vec::new());
        let is_urgent = (self.state, self.priority) == (State::Pending, Priority::Now);
        if is_urgent && number(self.connection, ANY_URGENT, (ids.from, &ids.to))? == 0 {
            return Ok(rows);
        }
        for sql in in_many {
            if (rows.len() as i64) < limit {
                let values = (ids.from, &ids.to, self.skip_paused, state, priority, low, limit, high);
                rows = read_rows(self.connection, sql, values)?;
            }
        }
        Ok(rows)
    }
}

pub fn contexts(connection: &Connection, scan: ContextScan<'_>) -> Result<Vec<ContextRow>> {
    match scan {
        ContextScan::One(id) => {
            let sql = select_contexts!("WHERE context_id = ?");
            query(connection, sql, [id.as_str()], |row| Ok(codec::context(row, Some(id))))
        }
        ContextScan::Ready { contexts, max_priority, limit } => {
            Lane::up_to(max_priority).try_fold(Vec::new(), |mut front, lane| {
                front.extend(front_of_lane(connection, &Bounds::of(contexts), lane, limit)?);
                Ok(front)
            })
        }
        ContextScan::DelayedAfter(time) => read_contexts(
            connection,
            select_contexts!("INDEXED BY midturn_context_state_by_delay WHERE delayed_since > ?"),
            [time],
        ),
        ContextScan::Held(_) => {
            read_contexts(connection, select_contexts!("WHERE claimed IS NOT 0 OR owner IS NOT NULL"), ())
        }
        ContextScan::Deeper { depth, limit } => read_contexts(
            connection,
            select_contexts!("WHERE pending_now > 0 AND pending_now + claimed_now > ? LIMIT ?"),
            (depth as i64, at_most(limit)),
        ),
        ContextScan::Active(contexts) => {
            let sql = select_contexts!(
                "WHERE context_id >= ? AND context_id < CAST(? AS TEXT) AND (pending_now + claimed_now > 0 \
                 OR coalesce(turn_id, delayed_until, paused) IS NOT NULL) ORDER BY context_id"
            );
            let ids = Bounds::of(contexts);
            read_contexts(connection, sql, (ids.from, &ids.to))
        }
    }
}

/// Where few of a lane's contexts are among `ids`, they are read and sorted. Where many are, one of
/// them comes soon in the order of the tickets.
fn front_of_lane(connection: &Connection, ids: &Bounds, lane: Lane, limit: usize) -> Result<Vec<ContextRow>> {
    macro_rules! front {
        ($index:literal) => {
            select_contexts!(
                "WHERE context_id IN (SELECT context_id FROM midturn_context_state INDEXED BY ",
                $index,
                " WHERE lane = ? AND context_id >= ? AND context_id < CAST(? AS TEXT) ORDER BY ticket LIMIT ?)"
            )
        };
    }
    let count = "SELECT count(*) FROM (SELECT 1 FROM midturn_context_state INDEXED BY midturn_ready_by_context \
                 WHERE lane = ? AND context_id >= ? AND context_id < CAST(? AS TEXT) LIMIT ?)";
    let sql = match number(connection, count, (lane.number(), ids.from, &ids.to, FEW_READY))? as i64 {
        0 => return Ok(Vec::new()),
        FEW_READY => front!("midturn_ready_by_ticket"),
        _ => front!("midturn_ready_by_context"),
    };
    read_contexts(connection, sql, (lane.number(), ids.from, &ids.to, at_most(limit)))
}
