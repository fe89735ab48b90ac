//! The one settlement rule behind ack, release, fail, abandon, a drop and an owner's death.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cursor::Cursor;
use super::retry::{self, Company};
use super::{Step, Tx, ending, ready_queue};
use crate::error::Error;
use crate::model::{Change, ContextId, Priority, QueuedInput, Removal, State};
use crate::repository::{Holder, OwedTurn, Row, Scan};

pub const UNREADABLE: &str = "the stored row cannot be read";
pub const PANICKED: &str = "its consumer panicked";
pub const DISCARDED: &str = "discarded by Stop";

/// How many rows of a claim are read at a time.
const PAGE: usize = 1024;

/// What one claim holds.
#[derive(Clone)]
pub struct Hold {
    holder: Holder,
    sequences: Vec<u64>,
    pub contexts: Vec<ContextId>,
    /// The seed of its turn. What is released of that is still the turn's. Steering is not, and does not
    /// share the turn's fate.
    seed: Arc<[u64]>,
}

impl Hold {
    pub fn new(holder: Holder, inputs: &[QueuedInput], seed: Arc<[u64]>) -> Self {
        let contexts = BTreeSet::from_iter(inputs.iter().map(QueuedInput::context)).into_iter().cloned().collect();
        Self { holder, sequences: inputs.iter().filter_map(QueuedInput::sequence).collect(), contexts, seed }
    }

    /// Settles every input, or fails if one was taken away.
    pub fn settle(&self, tx: &mut Tx, verdict: &Verdict) -> Step<()> {
        if self.settle_held(tx, verdict)? == self.sequences.len() { Ok(()) } else { Err(Error::ClaimLost.into()) }
    }

    /// Settles the inputs that are still held, and counts them.
    pub fn settle_held(&self, tx: &mut Tx, verdict: &Verdict) -> Step<usize> {
        let (mut settled, is_alive) = (0, !self.sequences.is_empty() && tx.is_alive(self.holder.owner)?);
        let seed = matches!(verdict, Verdict::Release).then(|| BTreeSet::from_iter(self.seed.iter()));
        for page in self.sequences.chunks(PAGE).filter(|_| is_alive) {
            for row in tx.rows(Scan::Sequences(page), PAGE)?.into_iter().filter(|row| row.holder == Some(self.holder)) {
                let turn = row.turn.filter(|_| seed.as_ref().is_none_or(|seed| seed.contains(&row.sequence)));
                apply(tx, Row { turn, ..row }, verdict)?;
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
    /// An error, after which it backs off.
    Fail(String),
    Crash {
        reason: String,
        company: Company,
    },
    /// It will never work.
    Abandon(String),
}

impl Verdict {
    pub fn fail(reason: &str) -> Self {
        Self::Fail(storable(reason))
    }

    pub fn crash(reason: &str) -> Self {
        Self::Crash { reason: storable(reason), company: Company::None }
    }

    pub fn abandon(reason: &str) -> Self {
        Self::Abandon(storable(reason))
    }
}

/// A caller's reason as every backend can store it: short, and without NUL.
pub fn storable(reason: &str) -> String {
    reason.chars().take(1000).map(|c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

fn apply(tx: &mut Tx, mut row: Row, verdict: &Verdict) -> Step<()> {
    let (now, policy) = (tx.now, tx.policy()?);
    let owed = tx.control(&row.context)?.owed.clone().filter(|owed| row.turn == Some(owed.id));
    tx.effects.wakes_all |= row.crashes > 0;
    let (reason, is_last) = match verdict {
        Verdict::Ack => {
            // A turn that acks has made progress, so its counts start again.
            if let Some(owed) = owed.filter(|owed| owed.needs_seed || owed.errors > 0 || owed.crashes > 0) {
                tx.effects.wakes_all |= owed.crashes > 0;
                tx.control_mut(&row.context)?.owed = Some(OwedTurn { needs_seed: false, ..owed.forgiven() });
            }
            return close(tx, row, State::Acked, Change::Drained);
        }
        _ if is_discarded(tx, &row)? => return remove(tx, row, Removal::Cancelled, DISCARDED),
        Verdict::Release => return put_back(tx, row),
        Verdict::Abandon(reason) => (reason, true),
        Verdict::Fail(reason) => {
            let errors = row.errors().saturating_add(1);
            row.retry_at = Some(retry::back_off(errors, row.changed_at, now));
            tx.control_mut(&row.context)?.input_retry_at = row.retry_at;
            (reason, retry::is_hopeless(&policy, errors, &mut row.failing_since, now))
        }
        // What a turn holds is given up with the turn, and not before.
        Verdict::Crash { reason, company } => {
            let is_poison = owed.is_none() && retry::is_poison(&policy, row.crashes, *company);
            row.crashes = row.crashes.saturating_add(1);
            (reason, is_poison)
        }
    };
    row.failures = row.failures.saturating_add(1);
    if is_last {
        remove(tx, row, Removal::Dead, reason)
    } else {
        put_back(tx, Row { reason: Some(reason.clone()), ..row })
    }
}

/// Notes that a row no longer backs off, so that what it held up may go on.
pub fn end_back_off(tx: &mut Tx, row: &mut Row) -> Step<()> {
    if row.retry_at.take().is_some() {
        tx.control_mut(&row.context)?.input_retry_at = None;
        tx.wake(&row.context)?;
    }
    Ok(())
}

/// Makes a context's note of its back-off cover its first inputs, after one of several has ended or changed.
pub fn review_back_off(tx: &mut Tx, id: &ContextId) -> Step<()> {
    for priority in Priority::ALL.chunks(1) {
        let first = Cursor::new(id.into(), State::Pending, priority).take(tx, 1)?.pop();
        let (until, control) = (first.and_then(|first| first.back_off_end(tx.now)), tx.control_mut(id)?);
        control.input_retry_at = control.input_retry_at.max(until);
    }
    Ok(())
}

/// Cancels a pending row, at a person's word.
pub fn cancel(tx: &mut Tx, row: Row, reason: &str) -> Step<()> {
    let backing_off = row.retry_at.map(|_| row.context.clone());
    remove(tx, row, Removal::Cancelled, reason)?;
    backing_off.map_or(Ok(()), |id| review_back_off(tx, &id))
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
    ready_queue::join(tx, &row)?;
    tx.wake(&row.context)
}

/// Takes a row out of the queue undelivered.
pub fn remove(tx: &mut Tx, row: Row, removal: Removal, reason: &str) -> Step<()> {
    close(tx, Row { reason: Some(reason.into()), ..row }, removal.state(), Change::Removed(removal))
}

fn close(tx: &mut Tx, mut row: Row, state: State, change: Change) -> Step<()> {
    tx.write()?;
    end_back_off(tx, &mut row)?;
    tx.emit(&row, change, None)?;
    let size = if state.keeps_content() { row.size } else { 0 };
    let (was, row) = (row.state, Row { holder: None, size, ..row.entering(state, tx.now) });
    tx.update(was, &row)?;
    ending::on_input_gone(tx, &row)
}

/// Settles the claimed rows of a context that pass a test, and counts them.
pub fn settle_where(tx: &mut Tx, id: &ContextId, verdict: &Verdict, test: impl Fn(&Row) -> bool) -> Step<u64> {
    let (mut cursor, mut settled) = (Cursor::within(tx, id, State::Claimed, Priority::Later)?, 0);
    while let Some(row) = cursor.find(tx, &test)? {
        apply(tx, row, verdict)?;
        settled += 1;
    }
    Ok(settled)
}
