//! Caps, at admission and in the reaper.

use super::cursor::Cursor;
use super::{Step, Tx, settle};
use crate::error::Error;
use crate::model::{ContextId, Contexts, Overflow, Priority, Removal, State};
use crate::repository::{Count, Row};

/// The refusal that one more input in a context would meet.
pub fn reached(tx: &mut Tx, id: &ContextId) -> Step<Option<Error>> {
    let policy = tx.policy()?;
    Ok(match (policy.cap, policy.total_cap) {
        (Some(cap), _) if excess(tx, id, cap - 1)? > 0 => Some(Error::QueueFull { context: Some(id.clone()), cap }),
        (_, Some(cap)) if total_excess(tx, cap - 1)? > 0 => Some(Error::QueueFull { context: None, cap }),
        _ => None,
    })
}

/// By how many unexpired inputs a context is over `cap`.
pub fn excess(tx: &mut Tx, id: &ContextId, cap: u64) -> Step<u64> {
    Ok((tx.depth(id)? + tx.counts(id)?.claimed).saturating_sub(cap))
}

/// By how many unexpired inputs the whole queue is over `cap`.
pub fn total_excess(tx: &mut Tx, cap: u64) -> Step<u64> {
    let now = tx.now;
    match tx.settings()?.live.unwrap_or_default().saturating_sub(cap) {
        0 => Ok(0),
        excess => Ok(excess.saturating_sub(tx.read().count(Count::Overdue(None, now))?)),
    }
}

/// Evicts one input for a newcomer, or fails with `full`. What else is over a lowered cap is left
/// to the reaper, so that one newcomer never costs its context more than one input.
pub fn make_room(tx: &mut Tx, id: &ContextId, newcomer: Priority, full: Error) -> Step<()> {
    let victim = victims(tx, id.into(), newcomer, 1)?.pop().ok_or(full)?;
    evict(tx, victim)
}

/// The inputs to evict first: the first of the least urgent priority, up to `most_urgent`.
pub fn victims(tx: &mut Tx, contexts: Contexts, most_urgent: Priority, count: usize) -> Step<Vec<Row>> {
    if tx.policy()?.overflow != Overflow::DropOldest {
        return Ok(Vec::new());
    }
    let priorities = &[Priority::Later, Priority::Next, Priority::Now][..3 - most_urgent as usize];
    Cursor::new(contexts, State::Pending, priorities).with_scheduled().take(tx, count)
}

pub fn evict(tx: &mut Tx, row: Row) -> Step<()> {
    settle::remove(tx, row, Removal::Evicted, "dropped to keep a cap")
}
