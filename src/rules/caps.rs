//! Caps, at admission and in the reaper.

use super::walk::Walk;
use super::{Step, Tx, settle};
use crate::error::Error;
use crate::model::{Contexts, Overflow, Priority, Removal, State};
use crate::repository::{ContextRow, Row};

/// The refusal that one more input in `context` would meet.
pub fn reached(tx: &mut Tx, context: &ContextRow) -> Step<Option<Error>> {
    let policy = tx.policy()?;
    if let Some(cap) = policy.cap.filter(|&cap| context.pending + context.claimed >= cap) {
        return Ok(Some(Error::QueueFull { context: Some(context.id.clone()), cap }));
    }
    match policy.total_cap {
        Some(cap) if total_excess(tx, cap - 1)? > 0 => Ok(Some(Error::QueueFull { context: None, cap })),
        _ => Ok(None),
    }
}

/// By how many unexpired inputs the whole queue is over `cap`.
pub fn total_excess(tx: &mut Tx, cap: u64) -> Step<u64> {
    let now = tx.now;
    match tx.read().live()?.saturating_sub(cap) {
        0 => Ok(0),
        excess => Ok(excess.saturating_sub(tx.read().overdue(now)?)),
    }
}

/// Evicts one input for a newcomer, or fails with `full`. What else is over a lowered cap is left
/// to the reaper, so that one newcomer never costs its context more than one input.
pub fn make_room(tx: &mut Tx, context: &mut ContextRow, newcomer: Priority, full: Error) -> Step<()> {
    let victim = victims(tx, &Contexts::from(&context.id), newcomer, 1)?.pop().ok_or(full)?;
    evict(tx, victim)?;
    context.pending = context.pending.saturating_sub(1);
    Ok(())
}

/// The inputs to evict first: the oldest of the least urgent priority, up to `most_urgent`.
pub fn victims(tx: &mut Tx, contexts: &Contexts, most_urgent: Priority, count: usize) -> Step<Vec<Row>> {
    let mut victims = Vec::new();
    if tx.policy()?.overflow == Overflow::DropOldest {
        let priorities = &[Priority::Later, Priority::Next, Priority::Now][..3 - most_urgent as usize];
        let mut walk = Walk::new(contexts.clone(), State::Pending, priorities).wanting(count);
        while victims.len() < count
            && let Some(row) = walk.next(tx)?
        {
            victims.push(row);
        }
    }
    Ok(victims)
}

pub fn evict(tx: &mut Tx, row: Row) -> Step<()> {
    settle::remove(tx, row, Removal::Evicted, "dropped to keep a cap")
}
