//! What people and operators do to waiting input and to contexts.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::cursor::Cursor;
use super::ending::{self, Ending};
use super::select::Picked;
use super::settle::{self, Verdict};
use super::{Step, Tx, caps, enqueue, owners, query, ready_queue};
use crate::error::Error;
use crate::model::{
    Body, Change, ContextId, Edit, Policy, Priority, QueuedInput, Released, Removal, State, Stop, time,
};
use crate::repository::{Content, Mutation, OwedTurn, Row};

/// The state of a row as a caller meets it: one whose TTL has run out is already gone.
fn effective_state(tx: &Tx, row: &Row) -> State {
    if row.is_overdue(tx.now) { State::Expired } else { row.state }
}

fn find(tx: &mut Tx, uuid: Uuid) -> Step<Row> {
    Ok(query::find(tx, uuid)?.ok_or(Error::NotFound(uuid))?)
}

fn readable(tx: &mut Tx, row: &Row) -> Step<QueuedInput> {
    Ok(tx.load(row)?.ok_or_else(|| Error::Invalid(format!("input {}: {}", row.uuid, settle::UNREADABLE)))?)
}

pub fn cancel(tx: &mut Tx, uuid: Uuid) -> Step<bool> {
    match query::find(tx, uuid)? {
        Some(row) if effective_state(tx, &row) == State::Pending => {
            settle::remove(tx, row, Removal::Cancelled, "cancelled")?;
            Ok(true)
        }
        _ => Ok(false),
    }
}

pub fn recall(tx: &mut Tx, batch: Vec<Picked>) -> Step<Vec<QueuedInput>> {
    let cancel = |Picked { row, input }| settle::remove(tx, row, Removal::Cancelled, "recalled").map(|()| input);
    batch.into_iter().map(cancel).collect()
}

pub fn clear(tx: &mut Tx, id: &ContextId, reason: &str) -> Step<u64> {
    let mut cursor = Cursor::within(tx, id, State::Pending, Priority::Later)?;
    let mut cleared = 0;
    while let Some(row) = cursor.next(tx)? {
        settle::remove(tx, row, Removal::Cancelled, reason)?;
        cleared += 1;
    }
    Ok(cleared)
}

pub fn edit(tx: &mut Tx, uuid: Uuid, edit: &Edit) -> Step<QueuedInput> {
    let mut row = find(tx, uuid)?;
    let state = effective_state(tx, &row);
    if state != State::Pending {
        return Err(Error::WrongState { action: "edit", uuid, state }.into());
    }
    let old = readable(tx, &row)?;
    let mut body = old.body.clone();
    if let Some(text) = edit.text.as_ref().filter(|text| **text != body.text) {
        let (metadata, attachments) = (body.metadata.clone(), body.attachments.clone());
        body = Arc::new(Body { text: text.clone(), metadata, attachments });
        body.check()?;
        let content = Content::of(&body);
        row.size = content.size() as u32;
        tx.control_mut(&row.context)?;
        tx.write()?.apply(Mutation::SetContent(&row, &content))?;
    }
    row.priority = edit.priority.unwrap_or(row.priority);
    let new = row.input(body);
    if new.priority != old.priority || new.text() != old.text() {
        tx.emit(&row, Change::Updated, Some(&new.body))?;
        settle::put_back(tx, row)?;
    }
    Ok(new)
}

pub fn requeue(tx: &mut Tx, uuid: Uuid) -> Step<()> {
    let row = find(tx, uuid)?;
    if row.state == State::Claimed || !row.state.keeps_content() {
        return Err(Error::WrongState { action: "requeue", uuid, state: row.state }.into());
    }
    let input = readable(tx, &row)?;
    if effective_state(tx, &row) != State::Pending
        && let Some(full) = caps::reached(tx, &row.context)?
    {
        caps::make_room(tx, &row.context, row.priority, full)?;
    }
    if row.state != State::Pending {
        tx.emit(&row, Change::Enqueued, Some(&input.body))?;
    }
    let expires_at = enqueue::deadline(tx, row.ttl)?;
    settle::put_back(
        tx,
        Row {
            failures: 0,
            crashes: 0,
            failing_since: None,
            retry_at: None,
            turn: None,
            reason: None,
            expires_at,
            ..row
        },
    )
}

pub fn pause(tx: &mut Tx, id: &ContextId, reason: &str) -> Step<()> {
    tx.control_mut(id)?.paused.get_or_insert_with(|| reason.into());
    ready_queue::rejoin(tx, id)
}

/// Lifts a pause, a back-off and a delay, and forgives the failed turns behind them.
pub fn resume(tx: &mut Tx, id: &ContextId) -> Step<()> {
    let control = tx.control_mut(id)?;
    (control.paused, control.delay) = (None, None);
    control.owed = control.owed.take().map(OwedTurn::forgiven);
    ready_queue::rejoin(tx, id)?;
    tx.wake(id)
}

/// Presses Stop. True if a turn was running.
pub fn interrupt(tx: &mut Tx, id: &ContextId, stop: Stop) -> Step<bool> {
    owners::recover_in(tx, id)?;
    let mut last_discarded = 0;
    match stop {
        Stop::Keep => {}
        Stop::Pause => pause(tx, id, "stopped")?,
        Stop::Discard => {
            clear(tx, id, settle::DISCARDED)?;
            // What is claimed may yet be acked, so it is discarded only if it comes back.
            let mut claimed = Cursor::within(tx, id, State::Claimed, Priority::Later)?;
            while let Some(row) = claimed.next(tx)? {
                last_discarded = last_discarded.max(row.sequence);
            }
        }
    }
    let control = tx.control_mut(id)?;
    match &mut control.running {
        Some(turn) => turn.stopped = turn.stopped.max(Some(last_discarded)),
        // A turn that waits to be resumed is stopped too, and its failures go with it.
        None => (control.owed, control.delay) = (None, control.delay.filter(|delay| !delay.is_back_off)),
    }
    let was_running = control.running.is_some();
    ready_queue::rejoin(tx, id)?;
    tx.wake(id).map(|()| was_running)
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
    Ok(policy)
}
