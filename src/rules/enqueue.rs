//! Admission.

use super::{Step, Tx, caps, ending, query, ready_queue};
use crate::error::{Error, Result};
use crate::model::{Change, Imported, QueuedInput, Receipt, State, TurnId, time};
use crate::repository::{Content, Millis, Needs, Row};

/// How much of a large batch is loaded and stored at a time.
const CHUNK_INPUTS: usize = 1024;
const CHUNK_BYTES: usize = 1 << 20;

pub fn enqueue(tx: &mut Tx, input: &QueuedInput) -> Step<Receipt> {
    if let Some(full) = caps::reached(tx, &input.context)? {
        // A retry must get its receipt, and evict nothing, even at a cap.
        if let Some(first) = query::find(tx, input.uuid)? {
            return duplicate(tx, input, &first);
        }
        caps::make_room(tx, &input.context, input.priority, full)?;
    }

    let content = Content::of(&input.body);
    let mut row = Row {
        sequence: 0,
        uuid: input.uuid,
        context: input.context.clone(),
        source: input.source.clone(),
        is_command: input.is_command,
        enqueued_at: if input.dated { input.enqueued_at } else { tx.now },
        ttl: input.ttl,
        priority: input.priority,
        state: State::Pending,
        changed_at: tx.now,
        expires_at: deadline(tx, input.ttl)?,
        holder: None,
        turn: None,
        deliveries: 0,
        failures: 0,
        crashes: 0,
        failing_since: None,
        retry_at: None,
        size: content.size() as u32,
        reason: None,
        damaged: false,
    };
    if !tx.insert(&mut row, &content)? {
        let first = query::find(tx, input.uuid)?.ok_or(Error::NotFound(input.uuid))?;
        return duplicate(tx, input, &first);
    }
    ready_queue::join(tx, &row.context, row.priority)?;
    tx.emit(&row, Change::Enqueued, Some(&input.body))?;
    ending::on_new_input(tx, &row)?;
    receipt(tx, &row, false)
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

/// When an input that starts to wait now runs out of time.
pub fn deadline(tx: &mut Tx, own_ttl: Option<std::time::Duration>) -> Step<Option<Millis>> {
    Ok(own_ttl.or(tx.policy()?.ttl).map(|ttl| time::after(tx.now, ttl)))
}

fn duplicate(tx: &mut Tx, input: &QueuedInput, first: &Row) -> Step<Receipt> {
    if first.context != input.context {
        return Err(Error::UuidInUse { uuid: first.uuid, context: first.context.clone() }.into());
    }
    receipt(tx, first, true)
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
