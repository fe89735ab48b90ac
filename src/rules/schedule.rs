//! Inputs with a due time.
//!
//! A scheduled row ranks behind all others, so once it is due it is at the end of its tier without
//! any write. It is given a position before anything else arrives in its context, and by the reaper,
//! so that it keeps that place.

use super::{Step, Tx, ready_queue};
use crate::model::{ContextId, Contexts, Mode, State};
use crate::repository::{Millis, Rank, Row, Scan};

/// How many rows are given a position at a time.
const PAGE: usize = 256;

impl Row {
    pub(super) fn is_due(&self, now: Millis) -> bool {
        self.scheduled_for().is_none_or(|due_at| due_at <= now)
    }

    /// Whether it is a reason to begin a turn.
    pub(super) fn starts_turn(&self, now: Millis) -> bool {
        self.mode != Mode::Passive && self.is_due(now)
    }
}

/// When a waiter for `contexts` should look again. For a prefix that may be another context's time.
pub fn next_due(tx: &mut Tx, contexts: &Contexts) -> Step<Option<Millis>> {
    let id = if let Contexts::One(id) = contexts { Some(id) } else { None };
    match id.map(|id| tx.counts(id)).transpose()?.map(|counts| counts.next_due) {
        Some(known) if known.is_none_or(|due_at| due_at > tx.now) => Ok(known),
        _ => Ok(tx.rows(Scan::Scheduled(id, tx.now + 1), 1)?.pop().and_then(|row| row.due_at)),
    }
}

/// Gives a position to every row of a context that has become due.
pub fn place_due_in(tx: &mut Tx, id: &ContextId) -> Step<()> {
    while tx.counts(id)?.next_due.is_some_and(|due_at| due_at <= tx.now) {
        let next_due = tx.rows(Scan::Scheduled(Some(id), Millis::MIN), 1)?.pop().and_then(|row| row.due_at);
        tx.set_next_due(id, next_due)?;
        if next_due.is_some_and(|due_at| due_at <= tx.now) {
            place_page(tx, Some(id))?;
        }
    }
    Ok(())
}

/// One step of the reaper, over all contexts. It counts the rows.
pub fn place_due(tx: &mut Tx) -> Step<u64> {
    let is_any_due = tx.rows(Scan::Scheduled(None, Millis::MIN), 1)?.iter().any(|row| row.is_due(tx.now));
    if is_any_due { place_page(tx, None) } else { Ok(0) }
}

fn place_page(tx: &mut Tx, id: Option<&ContextId>) -> Step<u64> {
    let mut rows = tx.rows(Scan::Scheduled(id, Millis::MIN), PAGE)?;
    rows.retain(|row| row.is_due(tx.now));
    rows.iter().try_for_each(|row| tx.counts(&row.context).map(drop))?;
    let (count, first) = (rows.len(), Rank::position_of(tx.write()?.skip_sequence()?));
    for (position, row) in (first..).step_by(Rank::ROOM as usize / PAGE).zip(&mut rows) {
        row.position = Some(position);
        tx.update(row.state, row)?;
    }
    // They now stay due if the clock steps back, so their contexts may no longer wait for a time.
    rows.iter().filter(|row| row.state == State::Pending).try_for_each(|row| ready_queue::join(tx, row))?;
    Ok(count as u64)
}
