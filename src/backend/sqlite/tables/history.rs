//! A page of history, by sequence.
//!
//! An index in that order would cost every ack a page, so the search depends on where the rows are.

use rusqlite::Connection;

use super::codec::select_rows;
use super::search::{Bounds, read_rows};
use crate::backend::position;
use crate::backend::sqlite::sql::number;
use crate::error::Result;
use crate::model::Contexts;
use crate::repository::{Rank, Row};

/// A history of fewer rows than this can be sorted for each page.
const SHORT: u64 = 10_000;

/// The sequences of all history, in no order.
macro_rules! everything {
    () => {
        "SELECT sequence FROM midturn_inputs INDEXED BY midturn_inputs_by_age \
         WHERE state <> 'pending' AND state <> 'claimed' AND state <> 'dead' \
         UNION ALL SELECT sequence FROM midturn_inputs INDEXED BY midturn_dead_inputs WHERE state = 'dead'"
    };
}

/// It passes over every row up to the sequence `?5`.
const IN_TABLE: &str = select_rows!(
    "NOT INDEXED WHERE sequence > ?3 AND sequence <= ?5 AND state <> 'pending' AND state <> 'claimed' ",
    "AND context_id >= ?1 AND context_id < CAST(?2 AS TEXT) ORDER BY sequence LIMIT ?4"
);

/// It costs by the size of history.
const SORTED: &str = select_rows!(
    "NOT INDEXED WHERE sequence IN (SELECT sequence FROM (",
    everything!(),
    ") WHERE sequence > ?3) AND context_id >= ?1 AND context_id < CAST(?2 AS TEXT) ORDER BY sequence LIMIT ?4"
);

/// It costs by the number of contexts.
const BY_CONTEXT: &str = select_rows!(
    "WHERE sequence IN (SELECT sequence FROM midturn_context_state AS c CROSS JOIN ",
    "midturn_inputs AS t INDEXED BY midturn_inputs_by_context ON t.context_id = c.context_id ",
    "WHERE c.context_id >= ? AND c.context_id < CAST(? AS TEXT) ",
    "AND state IN ('acked', 'cancelled', 'drained', 'expired', 'evicted', 'dead') AND priority IN (0, 1, 2) AND ",
    position!(),
    " > ? ORDER BY ",
    position!(),
    " LIMIT ?) ORDER BY sequence"
);

pub fn page(connection: &Connection, contexts: &Contexts, after: i64, limit: i64) -> Result<Vec<Row>> {
    let ids = Bounds::of(contexts);
    let by_context = || read_rows(connection, BY_CONTEXT, (ids.from, &ids.to, Rank::position_of(after as u64), limit));
    if let Contexts::One(_) = contexts {
        return by_context();
    }
    let in_table = |up_to: i64| read_rows(connection, IN_TABLE, (ids.from, &ids.to, after, limit, up_to));
    let first = number(connection, "SELECT min(sequence) FROM midturn_inputs", ())? as i64;
    let last = number(connection, "SELECT max(sequence) FROM midturn_inputs", ())? as i64;
    let near = after.max(first).saturating_add(8 * limit.min(SHORT as i64));
    let nearby = in_table(near)?;
    if nearby.len() as i64 == limit || near >= last {
        return Ok(nearby);
    }
    let size = number(connection, concat!("SELECT count(*) FROM (", everything!(), " LIMIT ?)"), [SHORT as i64])?;
    match contexts {
        _ if size < SHORT => read_rows(connection, SORTED, (ids.from, &ids.to, after, limit)),
        Contexts::All => in_table(last),
        _ => by_context(),
    }
}
