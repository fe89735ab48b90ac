//! What people and operators do to waiting input and to contexts.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::ending::{self, Ending};
use super::select::Picked;
use super::settle::{self, Verdict};
use super::walk::Walk;
use super::{Step, Tx, caps, enqueue, line, owners};
use crate::error::Error;
use crate::model::{
    Body, Change, ContextId, Edit, Policy, Priority, QueuedInput, Released, Removal, State, Stop, time,
};
use crate::repository::{Content, Control, Row, Settings};

/// The state of a row as a caller meets it: one whose TTL has run out is already gone.
fn effective_state(tx: &Tx, row: &Row) -> State {
    if row.is_overdue(tx.now) { State::Expired } else { row.state }
}

fn find(tx: &mut Tx, uuid: Uuid) -> Step<Row> {
    Ok(tx.read().find(uuid)?.ok_or(Error::NotFound(uuid))?)
}

fn readable(tx: &mut Tx, row: &Row) -> Step<QueuedInput> {
    Ok(tx.load(row)?.ok_or_else(|| Error::Invalid(format!("input {}: {}", row.uuid, settle::UNREADABLE)))?)
}

pub fn cancel(tx: &mut Tx, uuid: Uuid) -> Step<bool> {
    match tx.read().find(uuid)? {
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
    let mut walk = Walk::pending(id, Priority::Later);
    let mut cleared = 0;
    while let Some(row) = walk.next(tx)? {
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
        tx.write()?.set_content(row.sequence, &content)?;
    }
    row.priority = edit.priority.unwrap_or(row.priority);
    let new = row.input(body);
    if new.priority != old.priority || new.text() != old.text() {
        tx.tell(&row, Change::Updated, Some(&new.body))?;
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
    let mut context = tx.context(&row.context)?;
    if effective_state(tx, &row) != State::Pending
        && let Some(full) = caps::reached(tx, &context)?
    {
        caps::make_room(tx, &mut context, row.priority, full)?;
    }
    if row.state != State::Pending {
        tx.tell(&row, Change::Enqueued, Some(&input.body))?;
    }
    let expires_at = enqueue::deadline(tx, row.ttl)?;
    settle::put_back(tx, Row { failures: 0, reason: None, expires_at, ..row })
}

pub fn pause(tx: &mut Tx, id: &ContextId, reason: &str) -> Step<()> {
    let mut context = tx.context(id)?;
    let mut control = context.control.clone();
    control.paused.get_or_insert_with(|| reason.into());
    line::rejoin(tx, &mut context, control)
}

/// Lifts a pause, a back-off and a delay, and forgives the failed turns behind them.
pub fn resume(tx: &mut Tx, id: &ContextId) -> Step<()> {
    let mut context = tx.context(id)?;
    let Control { turn, unfinished, place, .. } = context.control;
    line::rejoin(tx, &mut context, Control { turn, unfinished, place, ..Control::default() })?;
    tx.stir(id)
}

/// Presses Stop. True if a turn was running.
pub fn interrupt(tx: &mut Tx, id: &ContextId, stop: Stop) -> Step<bool> {
    owners::recovered(tx, id)?;
    let mut last_discarded = 0;
    match stop {
        Stop::Keep => {}
        Stop::Pause => pause(tx, id, "stopped")?,
        Stop::Discard => {
            clear(tx, id, settle::DISCARDED)?;
            // What is claimed may yet be acked, so it is discarded only if it comes back.
            let mut claimed = Walk::new(id.into(), State::Claimed, &Priority::ALL);
            while let Some(row) = claimed.next(tx)? {
                last_discarded = last_discarded.max(row.sequence);
            }
        }
    }
    let mut context = tx.context(id)?;
    let mut control = context.control.clone();
    if let Some(turn) = &mut control.turn {
        turn.stopped = turn.stopped.max(Some(last_discarded));
    } else {
        // A turn that waits to be resumed is stopped too, and its failures go with it.
        let Control { paused, suspended_until, place, .. } = control;
        control = Control { paused, suspended_until, place, ..Control::default() };
    }
    line::rejoin(tx, &mut context, control)?;
    tx.stir(id)?;
    Ok(context.control.turn.is_some())
}

pub fn release(tx: &mut Tx, id: &ContextId) -> Step<Released> {
    let inputs = settle::seize(tx, id, None, &Verdict::Release)?;
    let context = tx.context(id)?;
    let turn = context.control.turn.is_some();
    if turn {
        ending::end_turn(tx, context, &Ending::Suspended(Duration::ZERO))?;
        tx.stir(id)?;
    }
    Ok(Released { inputs, turn })
}

pub fn update_policy(tx: &mut Tx, change: impl FnOnce(&mut Policy)) -> Step<Policy> {
    let old = tx.settings()?;
    let mut policy = old.policy;
    change(&mut policy);
    policy.check()?;
    let whole_millis = |span| time::span(time::millis(span));
    policy.ttl = policy.ttl.map(whole_millis);
    policy.retention = whole_millis(policy.retention);
    if policy != old.policy {
        tx.set_settings(Settings { policy, trim_due: true })?;
    }
    Ok(policy)
}
