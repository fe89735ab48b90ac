//! Editing and cancelling one input, by its uuid or by the caller's key.

use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::{Step, Tx, ending, enqueue, query, reorder, schedule, settle};
use crate::error::Error;
use crate::model::{Body, Change, ContextId, Edit, QueuedInput, State, command, time};
use crate::repository::{Content, Mutation, Row};

const EARLY_EDIT: &str = "an edit that came before its input";
const EARLY_CANCEL: &str = "cancelled before it arrived";

/// The state of a row as a caller meets it: one whose TTL has run out is already gone.
pub fn effective_state(tx: &Tx, row: &Row) -> State {
    if row.is_overdue(tx.now) { State::Expired } else { row.state }
}

pub fn find(tx: &mut Tx, uuid: Uuid) -> Step<Row> {
    Ok(query::find(tx, uuid)?.ok_or(Error::NotFound(uuid))?)
}

pub fn pending(tx: &mut Tx, uuid: Uuid, action: &'static str) -> Step<Row> {
    let row = find(tx, uuid)?;
    match effective_state(tx, &row) {
        State::Pending => Ok(row),
        state => Err(Error::WrongState { action, uuid, state }.into()),
    }
}

pub fn readable(tx: &mut Tx, row: &Row) -> Step<QueuedInput> {
    Ok(tx.load(row)?.ok_or_else(|| Error::Invalid(format!("input {}: {}", row.uuid, settle::UNREADABLE)))?)
}

pub fn cancel(tx: &mut Tx, uuid: Uuid) -> Step<bool> {
    match query::find(tx, uuid)? {
        Some(row) if effective_state(tx, &row) == State::Pending => settle::cancel(tx, row, "cancelled").map(|()| true),
        _ => Ok(false),
    }
}

pub fn edit(tx: &mut Tx, uuid: Uuid, edit: &Edit) -> Step<QueuedInput> {
    let action = if edit.position.is_some() { "move" } else { "edit" };
    let mut row = pending(tx, uuid, action)?;
    if edit.position.is_some() {
        schedule::place_due_in(tx, &row.context)?;
        row = pending(tx, uuid, action)?;
    }
    let (old, old_body) = (row.clone(), readable(tx, &row)?.body);
    let body = edit.text.as_ref().map_or(Ok(old_body.clone()), |text| with_text(&old_body, text))?;
    (row.priority, row.mode) = (edit.priority.unwrap_or(row.priority), edit.mode.unwrap_or(row.mode));
    if row.detects_command {
        row.is_command = command::name(&body.text).is_some();
    }
    let may_be_command = command::is_allowed(row.source.as_deref(), row.mode);
    if row.is_command && !row.detects_command && !may_be_command {
        return Err(Error::Invalid(format!("input {uuid} is a command, and a passive input cannot be one")).into());
    }
    row.is_command &= may_be_command;
    let delayed = edit.delay.map(|delay| time::date_after(time::date(tx.now), delay));
    // Input that is due keeps its place if it is only told to be.
    let is_change = |due_at: &_| *due_at > tx.now || !row.is_due(tx.now);
    if let Some(due_at) = delayed.or(edit.due_at).map(time::storable_due).transpose()?.filter(is_change) {
        (row.due_at, row.position) = (Some(due_at.max(tx.now)), None);
        row.expires_at = enqueue::deadline(tx, &row)?;
    }
    if let Some(position) = edit.position {
        reorder::move_to(tx, &mut row, position)?;
    }
    if let Some(span) = edit.hold_for {
        hold(tx, &mut row, span)?;
    }
    if body.text != old_body.text {
        row.size = body.size() as u32;
        tx.control_mut(&row.context)?;
        tx.write()?.apply(Mutation::SetContent(&row, &Content::of(&body)))?;
    } else if row == old {
        return Ok(row.input(body));
    }
    // A failed turn that held it no longer does, if it is not the input that the turn began with.
    let is_held = edit.hold_for.is_some_and(|span| !span.is_zero());
    let leaves_turn = row.is_command != old.is_command || !row.is_due(tx.now) || is_held;
    row.turn = row.turn.filter(|_| !leaves_turn);
    let new = row.input(body);
    tx.emit(&row, Change::Updated, Some(&new.body))?;
    settle::put_back(tx, row)?;
    if edit.hold_for.is_some() {
        settle::review_back_off(tx, &old.context)?;
    }
    if leaves_turn {
        ending::on_input_edited_out(tx, &old, is_held)?;
    }
    Ok(new)
}

/// A hold is a back-off without a failure.
fn hold(tx: &mut Tx, row: &mut Row, span: Duration) -> Step<()> {
    settle::end_back_off(tx, row)?;
    if !span.is_zero() {
        (row.changed_at, row.retry_at) = (tx.now, Some(time::after(tx.now, span)));
        let control = tx.control_mut(&row.context)?;
        control.input_retry_at = control.input_retry_at.max(row.retry_at);
    }
    Ok(())
}

fn with_text(body: &Body, text: &str) -> Step<Arc<Body>> {
    let body = Body { text: text.into(), metadata: body.metadata.clone(), attachments: body.attachments.clone() };
    Ok(body.check().map(|()| Arc::new(body))?)
}

/// Cancels an input that may not have arrived yet. False if it is too late.
pub fn cancel_by_key(tx: &mut Tx, id: &ContextId, uuid: Uuid) -> Step<bool> {
    if has_arrived(tx, uuid)? {
        return cancel(tx, uuid);
    }
    remember(tx, QueuedInput::builder(id, EARLY_CANCEL).uuid(uuid).build()?, State::Cancelled, EARLY_CANCEL)?;
    Ok(true)
}

/// Edits an input, or keeps the new text until it arrives.
pub fn edit_by_key(tx: &mut Tx, id: &ContextId, uuid: Uuid, change: &Edit) -> Step<Option<QueuedInput>> {
    match change {
        Edit {
            text: Some(text),
            priority: None,
            mode: None,
            due_at: None,
            delay: None,
            position: None,
            hold_for: None,
        } if !has_arrived(tx, uuid)? => {
            remember(tx, QueuedInput::builder(id, text).uuid(uuid).build()?, State::Expired, EARLY_EDIT).map(|()| None)
        }
        _ => edit(tx, uuid, change).map(Some),
    }
}

pub fn is_early_edit(row: &Row) -> bool {
    row.state == State::Expired && row.reason.as_deref() == Some(EARLY_EDIT)
}

fn has_arrived(tx: &mut Tx, uuid: Uuid) -> Step<bool> {
    Ok(query::find(tx, uuid)?.is_some_and(|row| !is_early_edit(&row)))
}

/// Puts a stand-in for an input straight into history, where it stays for the retention period.
fn remember(tx: &mut Tx, stand_in: QueuedInput, state: State, reason: &str) -> Step<()> {
    query::find(tx, stand_in.uuid)?.iter().try_for_each(|earlier| tx.delete(earlier))?;
    let mut row = enqueue::new_row(tx, &stand_in)?;
    if !tx.insert(&mut row, &Content::of(&stand_in.body))? {
        return Err(Error::Busy.into());
    }
    let size = if state.keeps_content() { row.size } else { 0 };
    tx.update(State::Pending, &Row { state, size, expires_at: None, reason: Some(reason.into()), ..row })
}

/// If `stored` stands in for an early edit of `input`, deletes it and gives the edited input.
pub fn take_early_edit(tx: &mut Tx, input: &QueuedInput, stored: &Row) -> Step<Option<QueuedInput>> {
    if !is_early_edit(stored) {
        return Ok(None);
    }
    let body = with_text(&input.body, readable(tx, stored)?.text())?;
    tx.delete(stored)?;
    let is_command = if input.detects_command { command::name(&body.text).is_some() } else { input.is_command };
    let is_command = is_command && command::is_allowed(input.source(), input.mode);
    Ok(Some(QueuedInput { body, is_command, ..input.clone() }))
}
