//! Admission.

use super::{Step, Tx, caps, line};
use crate::error::Error;
use crate::model::{Change, QueuedInput, Receipt, State, time};
use crate::repository::{Content, ContextRow, Millis, Row};

pub fn enqueue(tx: &mut Tx, input: &QueuedInput) -> Step<Receipt> {
    let mut context = tx.context(&input.context)?;
    if let Some(full) = caps::reached(tx, &context)? {
        // A retry must get its receipt, and evict nothing, even at a cap.
        if let Some(first) = tx.read().find(input.uuid)? {
            return duplicate(tx, &context, &first);
        }
        caps::make_room(tx, &mut context, input.priority, full)?;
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
        owner: None,
        deliveries: 0,
        failures: 0,
        size: content.size() as u32,
        reason: None,
        damaged: false,
    };
    if !tx.insert(&mut context, &mut row, &content)? {
        let first = tx.read().find(input.uuid)?.ok_or(Error::NotFound(input.uuid))?;
        return duplicate(tx, &context, &first);
    }
    line::join(tx, &context.id, row.priority)?;
    tx.tell(&row, Change::Enqueued, Some(&input.body))?;
    receipt(tx, &context, &row, false)
}

/// When an input that starts to wait now runs out of time.
pub fn deadline(tx: &mut Tx, own_ttl: Option<std::time::Duration>) -> Step<Option<Millis>> {
    Ok(own_ttl.or(tx.policy()?.ttl).map(|ttl| time::after(tx.now, ttl)))
}

fn duplicate(tx: &mut Tx, context: &ContextRow, first: &Row) -> Step<Receipt> {
    if first.context != context.id {
        return Err(Error::UuidInUse { uuid: first.uuid, context: first.context.clone() }.into());
    }
    receipt(tx, context, first, true)
}

fn receipt(tx: &mut Tx, context: &ContextRow, row: &Row, is_duplicate: bool) -> Step<Receipt> {
    Ok(Receipt {
        uuid: row.uuid,
        sequence: row.sequence,
        state: row.state,
        is_duplicate,
        depth: context.pending,
        is_turn_running: match context.control.turn {
            Some(turn) => tx.is_alive(turn.owner)?,
            None => false,
        },
    })
}
