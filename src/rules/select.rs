//! The one selection rule behind drain, claim, peek, list, recall, seeds and steering.

use std::collections::HashSet;

use super::cursor::Cursor;
use super::{Attempt, Halt, Step, Tx, ending, owners, retry, settle};
use crate::model::{Change, ContextId, Contexts, Filter, Priority, QueuedInput, Removal, State, random};
use crate::repository::{Holder, Millis, Row, Scan};

/// What a selection is for, which decides where a batch ends.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To show what waits.
    List,
    /// To show what a consumer would get.
    Peek,
    /// To cancel.
    Recall,
    /// To remove in one step.
    Drain,
    /// For a consumer that knows nothing of turns.
    Claim,
    /// To start a turn: one command, or the text before the next one.
    Seed,
    /// To resume the turn with this id: what it held and did not ack.
    Reseed(i64),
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

#[derive(Default)]
pub struct Selection {
    pub batch: Vec<Picked>,
    /// When the first back-off that held something up ends.
    pub retry_at: Option<Millis>,
}

/// The inputs of one hand-out.
pub struct Handed {
    pub holder: Holder,
    pub inputs: Vec<QueuedInput>,
}

/// The inputs of one drain.
pub struct Drained {
    /// Their rows have this in place of a turn's id, which tells them from those of any other drain.
    pub mark: i64,
    pub inputs: Vec<QueuedInput>,
}

/// Keeps order behind inputs that cannot be handed out yet. Only NOW input that has not failed passes them.
#[derive(Default)]
struct Barriers {
    contexts: HashSet<ContextId>,
    retry_at: Option<Millis>,
}

impl Barriers {
    fn hold_up(&mut self, tx: &mut Tx, row: &Row, purpose: Purpose) -> Step<bool> {
        // A resumed turn has waited out a back-off of its own.
        if !purpose.is_for_a_consumer() || matches!(purpose, Purpose::Reseed(_)) {
            return Ok(false);
        }
        if !self.contexts.is_empty() && self.contexts.contains(&row.context) {
            return Ok(row.priority != Priority::Now || row.failures > 0);
        }
        let until = row.back_off_end(tx.now);
        self.retry_at = self.retry_at.into_iter().chain(until).min();
        let is_barrier =
            until.is_some() || (purpose == Purpose::Claim && retry::must_wait_for_suspect(tx, row.crashes)?);
        self.contexts.extend(is_barrier.then(|| row.context.clone()));
        Ok(is_barrier)
    }
}

pub fn select<P: Fn(&QueuedInput) -> bool>(
    tx: &mut Tx,
    filter: &Filter<P>,
    max_priority: Priority,
    purpose: Purpose,
) -> Step<Selection> {
    let Some(cursor) = candidates(tx, &filter.contexts, max_priority, purpose)? else {
        return Ok(Selection::default());
    };
    // A check on a read transaction ends at its first find.
    let is_check = purpose.takes() && !tx.is_writable();
    let mut cursor = cursor.wanting(if is_check { 1 } else { filter.limit });

    let (mut batch, mut bytes, mut barriers, mut behind_command) = (Vec::new(), 0, Barriers::default(), false);
    while batch.len() < filter.limit
        && let Some(row) = cursor.next(tx)?
    {
        behind_command |= row.is_command;
        match purpose {
            Purpose::Reseed(turn) if row.turn != Some(turn) => continue,
            Purpose::Steer if behind_command && row.priority != Priority::Now => break,
            Purpose::Steer if row.is_command => continue,
            _ => {}
        }
        let loaded = if filter.predicate.is_some() { tx.load(&row)? } else { None };
        if loaded.as_ref().is_some_and(|input| !filter.accepts(input)) {
            continue;
        }
        if barriers.hold_up(tx, &row, purpose)? {
            let can_be_passed = row.priority == Priority::Now || !matches!(filter.contexts, Contexts::One(_));
            if can_be_passed { continue } else { break }
        }
        if is_check {
            return Err(Halt::NeedsWriter);
        }
        let may_be_at_fault =
            purpose.is_for_a_consumer() && row.failures > 0 && retry::is_suspect(&tx.policy()?, row.failures);
        let goes_alone = may_be_at_fault || (row.is_command && purpose == Purpose::Seed);
        if !batch.is_empty() && (goes_alone || bytes + row.size as usize > filter.max_bytes) {
            break;
        }
        let Some(input) = (if loaded.is_some() { loaded } else { tx.load(&row)? }) else {
            if purpose.takes() {
                settle::remove(tx, row, Removal::Dead, settle::UNREADABLE)?;
            }
            continue;
        };
        bytes += row.size as usize;
        batch.push(Picked { row, input });
        if goes_alone {
            break;
        }
    }
    Ok(Selection { batch, retry_at: barriers.retry_at })
}

/// The pending rows to choose from, or `None` if a pause withholds them.
fn candidates(tx: &mut Tx, contexts: &Contexts, max_priority: Priority, purpose: Purpose) -> Step<Option<Cursor>> {
    if matches!(purpose, Purpose::Claim | Purpose::Drain) {
        owners::recover_in(tx, contexts)?;
    }
    if let Contexts::One(id) = contexts {
        let is_withheld = purpose.is_for_a_consumer() && tx.control(id)?.paused.is_some();
        return (!is_withheld).then(|| Cursor::within(tx, id, State::Pending, max_priority)).transpose();
    }
    let cursor = Cursor::new(contexts.clone(), State::Pending, max_priority.and_above());
    Ok(Some(if purpose.is_for_a_consumer() { cursor.skipping_paused() } else { cursor }))
}

/// The first input that could seed a turn in a context, without its content.
pub fn first(tx: &mut Tx, id: &ContextId, max_priority: Priority) -> Step<Attempt<Row>> {
    let (mut cursor, mut barriers) =
        (Cursor::within(tx, id, State::Pending, max_priority)?.wanting(1), Barriers::default());
    while let Some(row) = cursor.next(tx)? {
        if !barriers.hold_up(tx, &row, Purpose::Seed)? {
            return Ok(Attempt::Ready(row));
        }
        if row.priority != Priority::Now {
            break;
        }
    }
    Ok(Attempt::NotYet(barriers.retry_at))
}

/// Marks a batch as claimed by this repository, for a turn or for a plain consumer.
pub fn hand_out(tx: &mut Tx, Selection { batch, retry_at }: Selection, turn: Option<i64>) -> Step<Attempt<Handed>> {
    if batch.is_empty() {
        return Ok(Attempt::NotYet(retry_at));
    }
    let holder = owners::new_holder(tx)?;
    Ok(Attempt::Ready(Handed { holder, inputs: deliver(tx, batch, Some(holder), turn)? }))
}

/// Marks a batch as drained.
pub fn drain(tx: &mut Tx, selection: Selection) -> Step<Drained> {
    let mark = random::number()?;
    Ok(Drained { mark, inputs: deliver(tx, selection.batch, None, Some(mark))? })
}

/// Puts back what a drain took, if it was committed.
pub fn undrain(tx: &mut Tx, mark: i64, sequences: &[u64]) -> Step<()> {
    for page in sequences.chunks(1024) {
        let mut taken = tx.rows(Scan::Sequences(page), page.len())?.into_iter().filter(|row| row.turn == Some(mark));
        taken.try_for_each(|row| settle::put_back(tx, Row { turn: None, ..row }))?;
    }
    Ok(())
}

fn deliver(tx: &mut Tx, batch: Vec<Picked>, holder: Option<Holder>, turn: Option<i64>) -> Step<Vec<QueuedInput>> {
    let state = if holder.is_some() { State::Claimed } else { State::Drained };
    let mut inputs = Vec::with_capacity(batch.len());
    for Picked { mut row, input } in batch {
        settle::end_back_off(tx, &mut row)?;
        let deliveries = row.deliveries.saturating_add(1);
        let row = Row { state, holder, turn, deliveries, changed_at: tx.now, ..row };
        tx.update(State::Pending, &row)?;
        if state == State::Drained {
            tx.emit(&row, Change::Drained, Some(&input.body))?;
            ending::on_input_gone(tx, &row)?;
        }
        inputs.push(QueuedInput { deliveries, ..input });
    }
    Ok(inputs)
}
