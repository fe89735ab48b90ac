//! The one settlement rule behind ack, release, fail, drop and an owner's death.

use std::collections::BTreeSet;

use super::cursor::Cursor;
use super::{Step, Tx, ready_queue};
use crate::error::Error;
use crate::model::{Change, ContextId, Priority, QueuedInput, Removal, State};
use crate::repository::{Holder, Row, Scan};

pub const UNREADABLE: &str = "the stored row cannot be read";
pub const DISCARDED: &str = "discarded by Stop";

/// How many rows of a claim are read at a time.
const PAGE: usize = 1024;

/// What one claim holds.
#[derive(Clone)]
pub struct Hold {
    holder: Holder,
    sequences: Vec<u64>,
    pub contexts: Vec<ContextId>,
}

impl Hold {
    pub fn new(holder: Holder, inputs: &[QueuedInput]) -> Self {
        let contexts = BTreeSet::from_iter(inputs.iter().map(QueuedInput::context)).into_iter().cloned().collect();
        Self { holder, sequences: inputs.iter().filter_map(QueuedInput::sequence).collect(), contexts }
    }

    /// Settles every input, or fails if one was taken away.
    pub fn settle(&self, tx: &mut Tx, verdict: &Verdict) -> Step<()> {
        if self.settle_held(tx, verdict)? == self.sequences.len() { Ok(()) } else { Err(Error::ClaimLost.into()) }
    }

    /// Settles the inputs that are still held, and counts them.
    pub fn settle_held(&self, tx: &mut Tx, verdict: &Verdict) -> Step<usize> {
        let (mut settled, is_alive) = (0, !self.sequences.is_empty() && tx.is_alive(self.holder.owner)?);
        for page in self.sequences.chunks(PAGE).filter(|_| is_alive) {
            for row in tx.rows(Scan::Sequences(page), PAGE)?.into_iter().filter(|row| row.holder == Some(self.holder)) {
                apply(tx, row, verdict)?;
                settled += 1;
            }
        }
        Ok(settled)
    }
}

#[derive(Clone)]
pub enum Verdict {
    Ack,
    Release,
    Fail(String),
}

impl Verdict {
    pub fn fail(reason: &str) -> Self {
        Self::Fail(storable(reason))
    }
}

/// A caller's reason as every backend can store it: short, and without NUL.
pub fn storable(reason: &str) -> String {
    reason.chars().take(1000).map(|c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

fn apply(tx: &mut Tx, mut row: Row, verdict: &Verdict) -> Step<()> {
    match verdict {
        Verdict::Ack => close(tx, row, State::Acked, Change::Drained),
        _ if is_discarded(tx, &row)? => remove(tx, row, Removal::Cancelled, DISCARDED),
        Verdict::Release => put_back(tx, row),
        Verdict::Fail(reason) => {
            row.failures = row.failures.saturating_add(1);
            if row.failures >= tx.policy()?.max_failures {
                return remove(tx, row, Removal::Dead, reason);
            }
            put_back(tx, Row { reason: Some(reason.clone()), ..row })
        }
    }
}

fn is_discarded(tx: &mut Tx, row: &Row) -> Step<bool> {
    let turn = tx.control(&row.context)?.running;
    Ok(turn.and_then(|turn| turn.stopped) >= Some(row.sequence))
}

/// Makes a row pending, in its old place.
pub fn put_back(tx: &mut Tx, row: Row) -> Step<()> {
    let was = row.state;
    let changed_at = if was == State::Pending { row.changed_at } else { tx.now };
    let row = Row { state: State::Pending, holder: None, changed_at, ..row };
    tx.update(was, &row)?;
    ready_queue::join(tx, &row.context, row.priority)?;
    tx.wake(&row.context)
}

/// Takes a row out of the queue undelivered.
pub fn remove(tx: &mut Tx, row: Row, removal: Removal, reason: &str) -> Step<()> {
    close(tx, Row { reason: Some(reason.into()), ..row }, removal.state(), Change::Removed(removal))
}

fn close(tx: &mut Tx, row: Row, state: State, change: Change) -> Step<()> {
    tx.write()?;
    tx.emit(&row, change, None)?;
    let size = if state.keeps_content() { row.size } else { 0 };
    tx.update(row.state, &Row { state, holder: None, changed_at: tx.now, size, ..row })
}

/// Settles the claimed rows of a context that pass a test, and counts them.
pub fn settle_where(tx: &mut Tx, id: &ContextId, verdict: &Verdict, test: impl Fn(&Row) -> bool) -> Step<u64> {
    let (mut cursor, mut settled) = (Cursor::within(tx, id, State::Claimed, Priority::Later)?, 0);
    while let Some(row) = cursor.next(tx)? {
        if test(&row) {
            apply(tx, row, verdict)?;
            settled += 1;
        }
    }
    Ok(settled)
}
