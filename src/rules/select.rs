//! The one selection rule behind drain, claim, peek, list, recall, seeds and steering.

use super::cursor::Cursor;
use super::{Halt, Step, Tx, owners, settle};
use crate::model::{Change, ContextId, Contexts, Filter, Priority, QueuedInput, Removal, State};
use crate::repository::{Holder, Row};

/// What a selection is for, which decides where a batch ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To show what waits.
    List,
    /// To show what a consumer would get.
    Peek,
    /// To cancel.
    Recall,
    /// For a consumer that knows nothing of turns.
    Deliver,
    /// To start a turn: one command, or the text before the next one.
    Seed,
    /// To restart a turn: the text that was handed out before.
    Reseed,
    /// For a running turn: no command, and only NOW input from behind one.
    Steer,
}

impl Purpose {
    /// Whether what is selected will be changed.
    fn takes(self) -> bool {
        !matches!(self, Self::List | Self::Peek)
    }

    /// Whether pauses and failures matter.
    fn is_for_a_consumer(self) -> bool {
        !matches!(self, Self::List | Self::Recall)
    }
}

pub struct Picked {
    pub row: Row,
    pub input: QueuedInput,
}

/// The inputs of one hand-out.
pub struct Handed {
    pub holder: Holder,
    pub inputs: Vec<QueuedInput>,
}

pub fn select<P: Fn(&QueuedInput) -> bool>(
    tx: &mut Tx,
    filter: &Filter<P>,
    max_priority: Priority,
    purpose: Purpose,
) -> Step<Vec<Picked>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    let Some(cursor) = candidates(tx, &filter.contexts, max_priority, purpose)? else { return Ok(batch) };
    // A check on a read transaction ends at its first find.
    let is_check = purpose.takes() && !tx.is_writable();
    let mut cursor = cursor.wanting(if is_check { 1 } else { filter.limit });

    let mut behind_command = false;
    while batch.len() < filter.limit
        && let Some(row) = cursor.next(tx)?
    {
        behind_command |= row.is_command;
        let is_too_much = !batch.is_empty() && bytes + row.size as usize > filter.max_bytes;
        match purpose {
            Purpose::Reseed if row.deliveries == 0 => continue,
            Purpose::Reseed if row.is_command => break,
            Purpose::Steer if behind_command && row.priority != Priority::Now => break,
            Purpose::Steer if row.is_command => continue,
            _ if is_check && filter.predicate.is_none() => return Err(Halt::NeedsWriter),
            _ if is_too_much && filter.predicate.is_none() => break,
            _ => {}
        }
        let input = match tx.load(&row)? {
            Some(input) if filter.accepts(&input) => input,
            None if purpose.takes() => {
                settle::remove(tx, row, Removal::Dead, settle::UNREADABLE)?;
                continue;
            }
            _ => continue,
        };
        if is_check {
            return Err(Halt::NeedsWriter);
        }
        let is_own_turn = row.is_command && purpose == Purpose::Seed;
        let goes_alone = is_own_turn || (purpose.is_for_a_consumer() && is_suspect(tx, &row)?);
        if is_too_much || (goes_alone && !batch.is_empty()) {
            break;
        }
        bytes += row.size as usize;
        batch.push(Picked { row, input });
        if goes_alone {
            break;
        }
    }
    Ok(batch)
}

/// The pending rows to choose from, or `None` if a pause withholds them.
fn candidates(tx: &mut Tx, contexts: &Contexts, max_priority: Priority, purpose: Purpose) -> Step<Option<Cursor>> {
    if let Contexts::One(id) = contexts {
        if purpose == Purpose::Deliver {
            owners::recover_in(tx, id)?;
        }
        let is_withheld = purpose.is_for_a_consumer() && tx.control(id)?.paused.is_some();
        return (!is_withheld).then(|| Cursor::within(tx, id, State::Pending, max_priority)).transpose();
    }
    if purpose == Purpose::Deliver {
        owners::recover(tx)?;
    }
    let cursor = Cursor::new(contexts.clone(), State::Pending, max_priority.and_above());
    Ok(Some(if purpose.is_for_a_consumer() { cursor.skipping_paused() } else { cursor }))
}

/// Whether an input may be what keeps failing its batches. Two failures say so, or one if the
/// second would be its last.
fn is_suspect(tx: &mut Tx, row: &Row) -> Step<bool> {
    Ok(row.failures >= 2 || (row.failures == 1 && tx.policy()?.max_failures <= 2))
}

/// Marks a batch as claimed by this repository, for a turn or for a plain consumer.
pub fn hand_out(tx: &mut Tx, batch: Vec<Picked>, turn: Option<i64>) -> Step<Option<Handed>> {
    if batch.is_empty() {
        return Ok(None);
    }
    let holder = owners::new_holder(tx)?;
    Ok(Some(Handed { holder, inputs: deliver(tx, batch, Some(holder), turn)? }))
}

/// Marks a batch as drained.
pub fn drain(tx: &mut Tx, batch: Vec<Picked>) -> Step<Vec<QueuedInput>> {
    deliver(tx, batch, None, None)
}

fn deliver(tx: &mut Tx, batch: Vec<Picked>, holder: Option<Holder>, turn: Option<i64>) -> Step<Vec<QueuedInput>> {
    let state = if holder.is_some() { State::Claimed } else { State::Drained };
    let mut inputs = Vec::with_capacity(batch.len());
    for Picked { row, input } in batch {
        let deliveries = row.deliveries.saturating_add(1);
        let row = Row { state, holder, turn, deliveries, changed_at: tx.now, ..row };
        tx.update(State::Pending, &row)?;
        if state == State::Drained {
            tx.emit(&row, Change::Drained, Some(&input.body))?;
        }
        inputs.push(QueuedInput { deliveries, ..input });
    }
    Ok(inputs)
}

/// The first input that waits in a context, without its content.
pub fn first(tx: &mut Tx, id: &ContextId, max_priority: Priority) -> Step<Option<Row>> {
    Ok(Cursor::within(tx, id, State::Pending, max_priority)?.take(tx, 1)?.pop())
}
