//! The one selection rule behind drain, claim, peek, list, recall, seeds and steering.

use super::walk::Walk;
use super::{Halt, Step, Tx, owners, settle};
use crate::model::{Change, Contexts, Filter, Priority, QueuedInput, Removal, State};
use crate::repository::{ContextRow, OwnerId, Row};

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

/// Inputs that one owner holds.
pub struct Handed {
    pub owner: OwnerId,
    pub inputs: Vec<QueuedInput>,
}

pub fn select<P: Fn(&QueuedInput) -> bool>(
    tx: &mut Tx,
    filter: &Filter<P>,
    max_priority: Priority,
    purpose: Purpose,
) -> Step<Vec<Picked>> {
    let mut batch = Vec::new();
    let Some(walk) = candidates(tx, &filter.contexts, max_priority, purpose)? else { return Ok(batch) };
    // A check on a read transaction ends at its first find.
    let is_check = purpose.takes() && tx.will_write().is_err();
    let mut walk = walk.wanting(if is_check { 1 } else { filter.limit });

    let mut behind_command = false;
    while batch.len() < filter.limit
        && let Some(row) = walk.next(tx)?
    {
        behind_command |= row.is_command;
        match purpose {
            Purpose::Reseed if row.deliveries == 0 => continue,
            Purpose::Reseed if row.is_command => break,
            Purpose::Steer if behind_command && row.priority != Priority::Now => break,
            Purpose::Steer if row.is_command => continue,
            _ if is_check && filter.predicate.is_none() => return Err(Halt::NeedsWriter),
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
        if !goes_alone || batch.is_empty() {
            batch.push(Picked { row, input });
        }
        if goes_alone {
            break;
        }
    }
    Ok(batch)
}

/// The pending rows to choose from, or `None` if a context's counts already say that there are none.
fn candidates(tx: &mut Tx, contexts: &Contexts, max_priority: Priority, purpose: Purpose) -> Step<Option<Walk>> {
    let walk = Walk::pending(contexts, max_priority);
    if let Contexts::One(id) = contexts {
        let context = if purpose == Purpose::Deliver { owners::recovered(tx, id)? } else { tx.context(id)? };
        let is_withheld = purpose.is_for_a_consumer() && context.control.paused.is_some();
        return Ok((context.pending > 0 && !is_withheld).then(|| walk.of_at_most(context.pending)));
    }
    if purpose == Purpose::Deliver {
        owners::recover(tx)?;
    }
    Ok(Some(if purpose.is_for_a_consumer() { walk.skipping_paused() } else { walk }))
}

/// Whether an input may be what keeps failing its batches. Two failures say so, or one if the
/// second would be its last.
fn is_suspect(tx: &mut Tx, row: &Row) -> Step<bool> {
    Ok(row.failures >= 2 || (row.failures == 1 && tx.policy()?.max_failures <= 2))
}

/// Marks a batch as claimed by this repository.
pub fn hand_out(tx: &mut Tx, batch: Vec<Picked>) -> Step<Option<Handed>> {
    if batch.is_empty() {
        return Ok(None);
    }
    let owner = owners::enlist(tx)?;
    let inputs = deliver(tx, batch, State::Claimed, Some(owner))?;
    Ok(Some(Handed { owner, inputs }))
}

/// Marks a batch as drained.
pub fn drain(tx: &mut Tx, batch: Vec<Picked>) -> Step<Vec<QueuedInput>> {
    deliver(tx, batch, State::Drained, None)
}

fn deliver(tx: &mut Tx, batch: Vec<Picked>, state: State, owner: Option<OwnerId>) -> Step<Vec<QueuedInput>> {
    let mut inputs = Vec::with_capacity(batch.len());
    for Picked { row, input } in batch {
        let deliveries = row.deliveries.saturating_add(1);
        let row = Row { state, owner, deliveries, changed_at: tx.now, ..row };
        tx.update(State::Pending, &row)?;
        if state == State::Drained {
            tx.tell(&row, Change::Drained, Some(&input.body))?;
        }
        inputs.push(QueuedInput { deliveries, ..input });
    }
    Ok(inputs)
}

/// The first input that waits in a context, without its content.
pub fn first(tx: &mut Tx, context: &ContextRow, max_priority: Priority) -> Step<Option<Row>> {
    Walk::pending(&context.id, max_priority).of_at_most(context.pending).wanting(1).next(tx)
}
