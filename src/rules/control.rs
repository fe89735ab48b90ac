//! What people and operators do to waiting input and to contexts.

use std::time::Duration;

use uuid::Uuid;

use super::cursor::Cursor;
use super::edit::{effective_state, find, is_early_edit, readable};
use super::ending::{self, Ending};
use super::select::{Picked, Selection};
use super::settle::{self, Verdict};
use super::{Step, Tx, caps, enqueue, owners, ready_queue, retry};
use crate::error::Error;
use crate::model::{
    Change, ContextId, Contexts, Policy, Priority, QueuedInput, Released, Removal, State, Stop, TurnChange, TurnId,
    time,
};
use crate::repository::{ContextScan, Control, Mutation, OwedTurn, Row, Settings};

pub const PREFIX_PAUSED: &str = "its prefix is paused";

pub fn recall(tx: &mut Tx, selection: Selection) -> Step<Vec<QueuedInput>> {
    let cancel = |Picked { row, input }| settle::remove(tx, row, Removal::Cancelled, "recalled").map(|()| input);
    selection.batch.into_iter().map(cancel).collect()
}

pub fn clear(tx: &mut Tx, id: &ContextId) -> Step<u64> {
    let cursor = Cursor::within(tx, id, State::Pending, Priority::Later)?;
    cancel_all(tx, cursor.with_scheduled(), "cleared")
}

fn cancel_all(tx: &mut Tx, mut cursor: Cursor, reason: &str) -> Step<u64> {
    let mut cancelled = 0;
    while let Some(row) = cursor.next(tx)? {
        settle::remove(tx, row, Removal::Cancelled, reason)?;
        cancelled += 1;
    }
    Ok(cancelled)
}

pub fn requeue(tx: &mut Tx, uuid: Uuid) -> Step<()> {
    let mut row = find(tx, uuid)?;
    if row.state == State::Claimed || !row.state.keeps_content() {
        return Err(Error::WrongState { action: "requeue", uuid, state: row.state }.into());
    }
    if is_early_edit(&row) {
        return Err(Error::Invalid(format!("input {uuid} has not arrived; only an edit of it has")).into());
    }
    let input = readable(tx, &row)?;
    if effective_state(tx, &row) != State::Pending
        && let Some(full) = caps::reached(tx, &row.context)?
    {
        caps::make_room(tx, &row.context, row.priority, full)?;
    }
    if row.state != State::Pending {
        (row.due_at, row.position) = (row.due_at.filter(|&due_at| due_at > tx.now), None);
        tx.emit(&row, Change::Enqueued, Some(&input.body))?;
    }
    settle::end_back_off(tx, &mut row)?;
    let expires_at = enqueue::deadline(tx, &row)?;
    settle::put_back(
        tx,
        Row { failures: 0, crashes: 0, failing_since: None, turn: None, reason: None, expires_at, ..row },
    )
}

/// Applies a rule to one context, or to each active one of many. True if it was true of any.
fn in_each(tx: &mut Tx, contexts: &Contexts, rule: impl Fn(&mut Tx, &ContextId) -> Step<bool>) -> Step<bool> {
    if let Contexts::One(id) = contexts {
        return rule(tx, id);
    }
    tx.contexts(ContextScan::Active(contexts))?.iter().try_fold(false, |any, context| Ok(rule(tx, &context.id)? || any))
}

/// Notes a pause or its end for the contexts that are idle or do not exist yet. True if that is a change.
fn set_pauses(tx: &mut Tx, contexts: &Contexts, is_paused: bool) -> Step<bool> {
    let old = tx.settings()?;
    let pauses = old.pauses.with(contexts, is_paused)?;
    let is_change = pauses != old.pauses;
    tx.set_settings(Settings { pauses, ..old }).map(|()| is_change)
}

/// Pauses a context that is about to get work, if its prefix is paused.
pub fn inherit_pause(tx: &mut Tx, id: &ContextId) -> Step<()> {
    if tx.settings()?.pauses.cover(&id.into()) && tx.control(id)?.paused.is_none() {
        tx.control_mut(id)?.paused = Some(PREFIX_PAUSED.into());
    }
    Ok(())
}

pub fn pause(tx: &mut Tx, contexts: &Contexts, reason: &str) -> Step<()> {
    let is_change = set_pauses(tx, contexts, true)?;
    let pause_one = |tx: &mut Tx, id: &ContextId| {
        let was_paused = tx.control(id)?.paused.is_some();
        tx.control_mut(id)?.paused.get_or_insert_with(|| reason.into());
        ready_queue::rejoin(tx, id).map(|()| !was_paused)
    };
    if in_each(tx, contexts, pause_one)? || is_change { tx.emit_pause(contexts, true) } else { Ok(()) }
}

/// What has failed is at the front of its priority, unless a predicate took it from further back. So
/// this reads a long queue to its end only for a long hold, and what it misses is free within a minute.
fn end_back_offs(tx: &mut Tx, id: &ContextId) -> Step<()> {
    let has_long_hold = Some(time::after(tx.now, retry::LONGEST_BACK_OFF)) < tx.control(id)?.input_retry_at;
    for priority in Priority::ALL.chunks(1) {
        let (mut cursor, mut passed) = (Cursor::new(id.into(), State::Pending, priority).with_scheduled(), 0);
        while (passed < 64 || has_long_hold)
            && let Some(mut row) = cursor.next(tx)?
        {
            passed += usize::from(row.failures == 0);
            if row.retry_at.is_some() {
                settle::end_back_off(tx, &mut row)?;
                tx.update(State::Pending, &row)?;
            }
        }
    }
    Ok(())
}

/// Lifts pauses, back-offs and delays, and forgives the failed turns behind them.
pub fn resume(tx: &mut Tx, contexts: &Contexts) -> Step<()> {
    let is_change = set_pauses(tx, contexts, false)?;
    let resume_one = |tx: &mut Tx, id: &ContextId| {
        end_back_offs(tx, id)?;
        let control = tx.control_mut(id)?;
        let was_paused = control.paused.take().is_some();
        control.delay = None;
        control.owed = control.owed.take().map(OwedTurn::forgiven);
        ready_queue::rejoin(tx, id)?;
        tx.wake(id).map(|()| was_paused)
    };
    if in_each(tx, contexts, resume_one)? || is_change { tx.emit_pause(contexts, false) } else { Ok(()) }
}

/// Presses Stop, on whatever turn there is or only on `named`. True if there was one to stop.
pub fn interrupt(tx: &mut Tx, contexts: &Contexts, named: Option<TurnId>, stop: Stop) -> Step<bool> {
    owners::recover_in(tx, contexts)?;
    if let (Some(TurnId(named)), Contexts::One(id)) = (named, contexts)
        && tx.control(id)?.owed.as_ref().is_none_or(|owed| owed.id != named)
    {
        return Ok(false);
    }
    if stop == Stop::Pause {
        pause(tx, contexts, "stopped")?;
    }
    in_each(tx, contexts, |tx, id| stop_turn(tx, id, stop == Stop::Discard))
}

fn stop_turn(tx: &mut Tx, id: &ContextId, discards: bool) -> Step<bool> {
    let mut last_discarded = 0;
    if discards {
        let due = Cursor::within(tx, id, State::Pending, Priority::Later)?;
        cancel_all(tx, due, settle::DISCARDED)?;
        // What is claimed may yet be acked, so it is discarded only if it comes back.
        let mut claimed = Cursor::within(tx, id, State::Claimed, Priority::Later)?;
        while let Some(row) = claimed.next(tx)? {
            last_discarded = last_discarded.max(row.sequence);
        }
    }
    let Control { owed, running, delay, .. } = tx.control(id)?.clone();
    if let Some(owed) = owed.as_ref().filter(|_| running.is_none_or(|turn| turn.stopped.is_none())) {
        tx.emit_turn(id, owed.id, TurnChange::Stopped, None)?;
    }
    match &mut tx.control_mut(id)?.running {
        Some(turn) => turn.stopped = turn.stopped.max(Some(last_discarded)),
        None => ending::give_up(tx, id, "its turn was stopped")?,
    }
    ready_queue::rejoin(tx, id)?;
    tx.wake(id).map(|()| owed.is_some() || delay.is_some_and(|delay| delay.end(tx.now).is_some()))
}

pub fn release(tx: &mut Tx, id: &ContextId) -> Step<Released> {
    let inputs = settle::settle_where(tx, id, &Verdict::Release, |_| true)?;
    let turn = tx.control(id)?.running.is_some();
    ending::end_turn(tx, id, &Ending::Suspended(Duration::ZERO))?;
    tx.wake(id).map(|()| Released { inputs, turn })
}

/// Has every context counted again, after edits by hand that nothing noticed.
pub fn repair(tx: &mut Tx) -> Step<()> {
    tx.forget_reads()?;
    Ok(tx.write()?.apply(Mutation::Recount)?)
}

pub fn update_policy(tx: &mut Tx, change: impl FnOnce(&mut Policy)) -> Step<Policy> {
    let old = tx.policy()?;
    let mut policy = old;
    change(&mut policy);
    policy.check()?;
    let whole_millis = |span| time::span(time::millis(span));
    policy.ttl = policy.ttl.map(whole_millis);
    policy.retention = whole_millis(policy.retention);
    policy.retry_for = whole_millis(policy.retry_for);
    if policy != old {
        tx.set_policy(policy, true)?;
    }
    if policy.ttl != old.ttl {
        // The TTL decides when a worker must come by to give up a delayed turn.
        let delayed = tx.contexts(ContextScan::DelayedAfter(-1))?;
        delayed.iter().try_for_each(|context| ready_queue::rejoin(tx, &context.id))?;
    }
    Ok(policy)
}
