//! Reads that change nothing.

use std::collections::VecDeque;

use super::walk::Walk;
use super::{Step, Tx, settle};
use crate::model::{ContextStats, Contexts, Priority, Record, State, Stats, time};
use crate::repository::{ContextScan, Row, Scan};

pub fn record(tx: &mut Tx, row: Row) -> Step<Record> {
    let whole = if row.state.keeps_content() { tx.load(&row)? } else { None };
    let is_unreadable = row.damaged || (whole.is_none() && row.state.keeps_content());
    Ok(Record {
        input: match whole {
            Some(input) => input,
            None => tx.load_any(&row)?,
        },
        sequence: row.sequence,
        state: row.state,
        changed_at: time::date(row.changed_at),
        expires_at: row.expires_at.map(time::date),
        failures: row.failures,
        reason: if is_unreadable { Some(settle::UNREADABLE.into()) } else { row.reason },
    })
}

/// The records of one state in drain order, read a bounded page at a time.
pub struct Pages {
    walk: Walk,
    state: State,
    wanted: usize,
}

impl Pages {
    const ROWS: usize = 4096;
    const BYTES: usize = 1 << 20;

    pub fn new(contexts: Contexts, state: State, limit: usize) -> Self {
        let wanted = limit.clamp(1, 256);
        Self { walk: Walk::new(contexts, state, &Priority::ALL).wanting(wanted), state, wanted }
    }

    /// The next records, or none at the end.
    pub fn next(&mut self, tx: &mut Tx) -> Step<VecDeque<Record>> {
        let (mut page, mut bytes) = (VecDeque::new(), 0);
        // What the walk read ahead in an earlier transaction may have changed since.
        let mut stale = self.walk.read_ahead(tx.now);
        while page.len() < self.wanted
            && bytes < Self::BYTES
            && let Some(mut row) = self.walk.next(tx)?
        {
            if stale > 0 {
                stale -= 1;
                match tx.read().row(row.sequence)? {
                    Some(fresh) if fresh.state == self.state => row = fresh,
                    _ => continue,
                }
            }
            bytes += row.size as usize;
            page.push_back(record(tx, row)?);
        }
        self.wanted = (self.wanted * 4).min(Self::ROWS);
        Ok(page)
    }
}

pub fn history(tx: &mut Tx, contexts: &Contexts, after: u64, limit: usize) -> Step<Vec<Record>> {
    let after = after.min(i64::MAX as u64);
    let rows = tx.read().scan(Scan::History { contexts, after }, limit)?;
    rows.into_iter().map(|row| record(tx, row)).collect()
}

pub fn size(tx: &mut Tx) -> Step<u64> {
    let now = tx.now;
    Ok(tx
        .read()
        .contexts(ContextScan::Deeper { depth: 0, limit: usize::MAX }, now)?
        .iter()
        .map(|context| context.pending)
        .sum())
}

pub fn stats(tx: &mut Tx) -> Step<Stats> {
    let now = tx.now;
    let (census, overdue) = (tx.read().census()?, tx.read().overdue(now)?);
    let count = |state| {
        let stored = census.get(&state).copied().unwrap_or(0);
        match state {
            State::Pending => (state, stored.saturating_sub(overdue)),
            State::Expired => (state, stored + overdue),
            _ => (state, stored),
        }
    };
    let mut contexts = Vec::new();
    for context in tx.read().contexts(ContextScan::Active, now)? {
        let mut oldest = Vec::new();
        for priority in Priority::ALL.chunks(1).take_while(|_| context.pending > 0) {
            let first = Walk::new((&context.id).into(), State::Pending, priority).wanting(1).next(tx)?;
            oldest.extend(first.map(|row| row.enqueued_at));
        }
        let turn_since = match context.control.turn {
            Some(turn) if tx.is_alive(turn.owner)? => Some(time::date(turn.since)),
            _ => None,
        };
        contexts.push(ContextStats {
            context: context.id,
            pending: context.pending,
            claimed: context.claimed,
            oldest_enqueued_at: oldest.into_iter().min().map(time::date),
            turn_since,
            pause_reason: context.control.paused,
            last_error: context.control.last_error,
        });
    }
    Ok(Stats { states: State::ALL.iter().copied().map(count).collect(), contexts })
}

/// Describes each live input that no consumer could be given or could settle.
pub fn problems(tx: &mut Tx) -> Step<Vec<String>> {
    let owners = tx.read().owners()?;
    let mut problems = Vec::new();
    for state in [State::Pending, State::Claimed] {
        let mut walk = Walk::new(Contexts::All, state, &Priority::ALL);
        while let Some(row) = walk.next(tx)? {
            if tx.load(&row)?.is_none() {
                problems.push(format!("sequence {}: {}", row.sequence, settle::UNREADABLE));
            } else if state == State::Claimed && row.owner.is_none_or(|owner| !owners.contains(&owner)) {
                problems.push(format!("sequence {}: claimed by an unknown owner; release its context", row.sequence));
            }
        }
    }
    Ok(problems)
}
