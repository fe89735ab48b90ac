//! Admission.

use super::cursor::Cursor;
use super::{Step, Tx, caps, edit, ending, query, ready_queue, schedule, settle};
use crate::error::{Error, Result};
use crate::model::{Change, ContextId, Imported, Priority, QueuedInput, Receipt, State, TurnId, WaitReason, time};
use crate::repository::{Content, Control, Millis, Needs, Row, Scan};

const REPLACED: &str = "replaced by a newer input with its coalescing key";

/// How much of a large batch is loaded and stored at a time.
const CHUNK_INPUTS: usize = 1024;
const CHUNK_BYTES: usize = 1 << 20;

pub fn enqueue(tx: &mut Tx, input: &QueuedInput) -> Step<Receipt> {
    let (id, mut pending_since) = (&input.context, tx.now);
    if input.rejects_if_busy
        || input.coalescing_key.is_some()
        || input.body.is_empty()
        || caps::reached(tx, id)?.is_some()
    {
        // A retry must get its receipt, and may not be refused or push anything out.
        if let Some(first) = query::find(tx, input.uuid)? {
            return duplicate(tx, input, &first);
        }
        pending_since = make_way(tx, input)?;
    }
    schedule::place_due_in(tx, id)?;
    let mut row = Row { changed_at: pending_since, ..new_row(tx, input)? };
    if !tx.insert(&mut row, &Content::of(&input.body))? {
        let first = edit::find(tx, input.uuid)?;
        return duplicate(tx, input, &first);
    }
    ready_queue::join(tx, &row)?;
    tx.emit(&row, Change::Enqueued, Some(&input.body))?;
    ending::on_new_input(tx, &row)?;
    receipt(tx, &row, false)
}

/// Refuses a newcomer, or removes what it replaces or evicts. It gives the time since which the newcomer
/// counts as pending, so that a stream of replacements cannot put a debounce off for ever.
fn make_way(tx: &mut Tx, input: &QueuedInput) -> Step<Millis> {
    let (id, mut pending_since) = (&input.context, tx.now);
    // A copy out of history may have had its content erased.
    input.body.check()?;
    if input.rejects_if_busy && is_busy(tx, id)? {
        return Err(Error::ContextBusy(id.clone()).into());
    }
    if let Some(key) = &input.coalescing_key {
        let mut replaced = tx.rows(Scan::Coalescing(id, key), usize::MAX)?;
        replaced.retain(|row| !row.is_overdue(tx.now));
        replaced.sort_by_key(|row| row.sequence);
        let starters = replaced.iter().filter(|row| row.starts_turn(tx.now));
        pending_since = starters.map(|row| row.changed_at).fold(pending_since, Millis::min);
        replaced.into_iter().try_for_each(|row| settle::cancel(tx, row, REPLACED))?;
    }
    caps::reached(tx, id)?.map_or(Ok(()), |full| caps::make_room(tx, id, input.priority, full))?;
    Ok(pending_since)
}

fn is_busy(tx: &mut Tx, id: &ContextId) -> Step<bool> {
    let is_held_up = query::wait_reason(tx, id)?.is_some_and(|reason| !matches!(reason, WaitReason::BackingOff { .. }));
    if is_held_up || tx.settings()?.pauses.cover(&id.into()) {
        return Ok(true);
    }
    // A person can always get through to a turn that is failing.
    if let control @ Control { owed: Some(_), .. } = tx.control(id)? {
        return Ok(!control.delay.is_some_and(|delay| delay.is_back_off));
    }
    let now = tx.now;
    let mut waiting = Cursor::within(tx, id, State::Pending, Priority::Next)?.wanting(1);
    Ok(!ready_queue::has_nothing_to_start(tx.control(id)?, now)
        && waiting.find(tx, |row| row.starts_turn(now))?.is_some())
}

/// The row of a newcomer, still without its sequence.
pub fn new_row(tx: &mut Tx, input: &QueuedInput) -> Step<Row> {
    let now = tx.now;
    let row = Row {
        sequence: 0,
        uuid: input.uuid,
        context: input.context.clone(),
        source: input.source.clone(),
        author: input.author.clone(),
        coalescing_key: input.coalescing_key.clone(),
        detects_command: input.detects_command,
        enqueued_at: if input.dated { input.enqueued_at } else { now },
        ttl: input.ttl,
        priority: input.priority,
        mode: input.mode,
        is_command: input.is_command,
        due_at: input.delay.map(|delay| time::after(now, delay)).or(input.due_at).filter(|&due_at| due_at > now),
        position: None,
        state: State::Pending,
        changed_at: now,
        expires_at: None,
        holder: None,
        turn: None,
        deliveries: 0,
        failures: 0,
        crashes: 0,
        failing_since: None,
        retry_at: None,
        size: input.body.size() as u32,
        reason: None,
        damaged: false,
    };
    Ok(Row { expires_at: deadline(tx, &row)?, ..row })
}

pub fn enqueue_all(tx: &mut Tx, inputs: &[QueuedInput]) -> Step<Vec<Receipt>> {
    let mut receipts = Vec::with_capacity(inputs.len());
    for chunk in inputs.chunks(CHUNK_INPUTS) {
        let (contexts, inserts) = chunk.iter().map(|input| (input.context.clone(), input.uuid)).unzip();
        tx.prepare(&[&Needs { contexts, inserts, ..Needs::default() }])?;
        chunk.iter().try_for_each(|input| enqueue(tx, input).map(|receipt| receipts.push(receipt)))?;
    }
    Ok(receipts)
}

/// Stores a stream of inputs, a bounded chunk at a time.
pub fn import(tx: &mut Tx, mut inputs: impl Iterator<Item = Result<QueuedInput>>) -> Step<Imported> {
    let mut imported = Imported::default();
    loop {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while chunk.len() < CHUNK_INPUTS
            && bytes < CHUNK_BYTES
            && let Some(input) = inputs.next().transpose()?
        {
            bytes += input.body.size();
            chunk.push(input);
        }
        for receipt in enqueue_all(tx, &chunk)? {
            *if receipt.is_duplicate { &mut imported.duplicates } else { &mut imported.stored } += 1;
        }
        if chunk.len() < CHUNK_INPUTS && bytes < CHUNK_BYTES {
            return Ok(imported);
        }
    }
}

/// When a row that starts to wait now, or at its due time, runs out of time.
pub fn deadline(tx: &mut Tx, row: &Row) -> Step<Option<Millis>> {
    Ok(row.ttl.or(tx.policy()?.ttl).map(|ttl| time::after(row.due_at.unwrap_or(0).max(tx.now), ttl)))
}

fn duplicate(tx: &mut Tx, input: &QueuedInput, first: &Row) -> Step<Receipt> {
    if first.context != input.context {
        return Err(Error::UuidInUse { uuid: first.uuid, context: first.context.clone() }.into());
    }
    match edit::take_early_edit(tx, input, first)? {
        Some(edited) => enqueue(tx, &edited),
        None => receipt(tx, first, true),
    }
}

fn receipt(tx: &mut Tx, row: &Row, is_duplicate: bool) -> Step<Receipt> {
    Ok(Receipt {
        uuid: row.uuid,
        sequence: row.sequence,
        state: row.state,
        is_duplicate,
        depth: tx.depth(&row.context)?,
        is_turn_running: query::running_turn(tx, &row.context)?.is_some(),
        turn: tx.control(&row.context)?.owed.as_ref().map(|owed| TurnId(owed.id)),
        wait_reason: query::wait_reason(tx, &row.context)?,
    })
}
