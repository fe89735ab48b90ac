//! The one selection rule behind drain, claim, peek, list, recall, seeds and steering.

use super::walk::Walk;
use super::{Step, Tx, settle};
use crate::model::{Change, Contexts, Filter, Priority, QueuedInput, Removal, State};
use crate::repository::{ContextRow, OwnerId, Row};

/// What a selection is for, which decides where a batch ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To show what waits. Changes nothing, and pauses and failures do not matter.
    List,
    /// To show what a consumer would get. Changes nothing.
    Peek,
    /// To cancel. Pauses and failures do not matter.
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
    let mut walk = Walk::pending(&filter.contexts, max_priority);
    let is_look = matches!(purpose, Purpose::List | Purpose::Peek);
    let is_for_consumer = !matches!(purpose, Purpose::List | Purpose::Recall);
    match &filter.contexts {
        Contexts::One(id) => {
            let context = if purpose == Purpose::Deliver {
                settle::recovered(tx, id)?
            } else {
                tx.context(id)?
            };
            if context.pending == 0 || (is_for_consumer && context.control.paused.is_some()) {
                return Ok(Vec::new());
            }
            walk = walk.of_at_most(context.pending);
        }
        _ if is_for_consumer => {
            if purpose == Purpose::Deliver {
                settle::recover(tx)?;
            }
            walk = walk.skipping_paused();
        }
        _ => {}
    }
    // A check on a read transaction ends at its first find.
    walk = walk.wanting(if is_look || tx.will_write().is_ok() { filter.limit } else { 1 });

    let mut batch = Vec::new();
    let mut behind_command = false;
    while batch.len() < filter.limit
        && let Some(row) = walk.next(tx)?
    {
        if purpose == Purpose::Reseed && row.deliveries == 0 {
            continue;
        } else if purpose == Purpose::Reseed && row.is_command {
            break;
        }
        if purpose == Purpose::Steer {
            behind_command |= row.is_command;
            if behind_command && row.priority != Priority::Now {
                break;
            } else if row.is_command {
                continue;
            }
        }
        if !is_look && filter.predicate.is_none() {
            tx.will_write()?;
        }
        let Some(input) = tx.load(&row)? else {
            if !is_look {
                settle::remove(tx, row, Removal::Dead, settle::UNREADABLE)?;
            }
            continue;
        };
        if !filter.accepts(&input) {
            continue;
        }
        if !is_look {
            tx.will_write()?;
        }
        let is_own_turn = row.is_command && purpose == Purpose::Seed;
        let goes_alone = is_own_turn || (is_for_consumer && is_suspect(tx, &row)?);
        if !goes_alone || batch.is_empty() {
            batch.push(Picked { row, input });
        }
        if goes_alone {
            break;
        }
    }
    Ok(batch)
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
    let owner = settle::enlist(tx)?;
    let inputs = deliver(tx, batch, State::Claimed, Some(owner))?;
    Ok(Some(Handed { owner, inputs }))
}

/// Marks a batch as drained.
pub fn drain(tx: &mut Tx, batch: Vec<Picked>) -> Step<Vec<QueuedInput>> {
    deliver(tx, batch, State::Drained, None)
}

fn deliver(
    tx: &mut Tx,
    batch: Vec<Picked>,
    state: State,
    owner: Option<OwnerId>,
) -> Step<Vec<QueuedInput>> {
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
