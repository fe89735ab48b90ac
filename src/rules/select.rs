//! The one selection rule behind drain, claim, peek, list, recall, seeds and steering.

use std::collections::HashSet;

use super::cursor::Cursor;
use super::{Attempt, Halt, Step, Tx, ending, owners, ready_queue, retry, schedule, settle};
use crate::model::{Change, ContextId, Contexts, Filter, Mode, Priority, QueuedInput, Removal, State, random};
use crate::repository::{Holder, Millis, Row, Scan};

/// The most inputs in a claim, a seed or a steering batch, so that very short ones cannot fill memory either.
pub const MOST_INPUTS: usize = 65_536;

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
    /// For a running turn: no command or follow-up, and only NOW input from behind a command.
    Steer,
    /// For a running turn that has asked for a command.
    Command,
}

impl Purpose {
    /// Whether what is selected will be changed.
    fn takes(self) -> bool {
        !matches!(self, Self::List | Self::Peek)
    }

    /// Whether passive inputs are taken only along with others.
    fn heeds_modes(self) -> bool {
        matches!(self, Self::Seed | Self::Reseed(_) | Self::Steer)
    }

    /// Whether pauses, failures and due times matter.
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
    /// When a back-off ends or an input is due, so that there may be more.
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
    is_behind_command: bool,
}

/// What a selection does with a row.
enum Judgement {
    /// It may be taken. Its input is here if a predicate needed that.
    Take(Option<QueuedInput>),
    Skip,
    /// Neither it nor any later row may be taken.
    Stop,
}

impl Barriers {
    /// Judges the next row in drain order.
    fn judge<P: Fn(&QueuedInput) -> bool>(
        &mut self,
        tx: &mut Tx,
        row: &Row,
        filter: &Filter<P>,
        purpose: Purpose,
    ) -> Step<Judgement> {
        self.is_behind_command |= row.is_command;
        match purpose {
            Purpose::Reseed(turn) if row.turn != Some(turn) || row.is_command => return Ok(Judgement::Skip),
            Purpose::Steer if self.is_behind_command && row.priority != Priority::Now => return Ok(Judgement::Stop),
            Purpose::Steer if row.is_command || row.mode == Mode::FollowUp => return Ok(Judgement::Skip),
            Purpose::Command if !row.is_command => return Ok(Judgement::Skip),
            _ => {}
        }
        let loaded = if filter.predicate.is_some() { tx.load(row)? } else { None };
        if loaded.as_ref().is_some_and(|input| !filter.accepts(input)) {
            return Ok(Judgement::Skip);
        }
        if self.hold_up(tx, row, purpose)? {
            let can_be_passed = row.priority == Priority::Now || !matches!(filter.contexts, Contexts::One(_));
            return Ok(if can_be_passed { Judgement::Skip } else { Judgement::Stop });
        }
        Ok(Judgement::Take(loaded))
    }

    fn hold_up(&mut self, tx: &mut Tx, row: &Row, purpose: Purpose) -> Step<bool> {
        // A resumed turn has waited out a back-off of its own.
        if !purpose.is_for_a_consumer() || matches!(purpose, Purpose::Reseed(_)) {
            return Ok(false);
        }
        let until = row.back_off_end(tx.now);
        if !self.contexts.is_empty() && self.contexts.contains(&row.context) {
            return Ok(row.priority != Priority::Now || row.failures > 0 || until.is_some());
        }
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
    let cursor = if purpose.is_for_a_consumer() { cursor } else { cursor.with_scheduled() };
    let mut cursor = cursor.wanting(if is_check { 1 } else { filter.limit });

    let (mut batch, mut bytes, mut barriers, mut may_have_passive) = (Vec::new(), 0, Barriers::default(), false);
    while batch.len() < filter.limit
        && let Some(row) = cursor.next(tx)?
    {
        let loaded = match barriers.judge(tx, &row, filter, purpose)? {
            Judgement::Take(loaded) => loaded,
            Judgement::Skip => continue,
            Judgement::Stop => break,
        };
        if row.mode == Mode::Passive && purpose.heeds_modes() {
            may_have_passive = true;
            continue;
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
        let Some(input) = (if loaded.is_some() { loaded } else { load_or_bury(tx, &row, purpose)? }) else { continue };
        // The batch may end before a less urgent tier, whose passive inputs came earlier.
        may_have_passive |= row.priority < max_priority && purpose.heeds_modes();
        bytes += row.size as usize;
        batch.push(Picked { row, input });
        if goes_alone {
            break;
        }
    }
    // The errors of an input may be those of the passive ones that came with it.
    let takes_passive = |policy, first: &Row| !first.is_command && !retry::is_suspect(&policy, first.errors());
    if let Some(first) = batch.first()
        && may_have_passive
        && takes_passive(tx.policy()?, &first.row)
    {
        add_passive(tx, filter, max_priority, purpose, &mut batch)?;
    }
    let is_awaited = batch.is_empty() && matches!(purpose, Purpose::Claim | Purpose::Command);
    let next_due = if is_awaited { schedule::next_due(tx, &filter.contexts)? } else { None };
    Ok(Selection { batch, retry_at: barriers.retry_at.into_iter().chain(next_due).min() })
}

/// The input of a row. One that cannot be read is dead, if the selection takes what it finds.
fn load_or_bury(tx: &mut Tx, row: &Row, purpose: Purpose) -> Step<Option<QueuedInput>> {
    let input = tx.load(row)?;
    if input.is_none() && purpose.takes() {
        settle::remove(tx, row.clone(), Removal::Dead, settle::UNREADABLE)?;
    }
    Ok(input)
}

/// Adds the passive inputs that came before the last of a batch, and cuts it to its bounds again. They
/// are judged as the others were.
fn add_passive<P: Fn(&QueuedInput) -> bool>(
    tx: &mut Tx,
    filter: &Filter<P>,
    max_priority: Priority,
    purpose: Purpose,
    batch: &mut Vec<Picked>,
) -> Step<()> {
    let (last, mut bytes, mut count) = (batch.iter().map(|picked| picked.row.rank()).max(), 0, 0);
    let mut barriers = Barriers::default();
    'tiers: for tier in max_priority.and_above().chunks(1) {
        let mut cursor = Cursor::new(filter.contexts.clone(), State::Pending, tier);
        while bytes <= filter.max_bytes
            && count < MOST_INPUTS
            && let Some(row) = cursor.next(tx)?.filter(|row| Some(row.rank()) < last)
        {
            let loaded = match barriers.judge(tx, &row, filter, purpose)? {
                Judgement::Take(loaded) if row.mode == Mode::Passive => loaded,
                Judgement::Take(_) if row.is_command => break 'tiers,
                Judgement::Take(_) | Judgement::Skip => continue,
                Judgement::Stop => break 'tiers,
            };
            if let Some(input) = if loaded.is_some() { loaded } else { load_or_bury(tx, &row, purpose)? } {
                (bytes, count) = (bytes + row.size as usize, count + 1);
                batch.push(Picked { row, input });
            }
        }
    }
    batch.sort_by_key(|picked| (picked.row.priority, picked.row.rank()));
    let mut total = 0;
    let fitting = batch.iter().take_while(|picked| {
        total += picked.row.size as usize;
        total <= filter.max_bytes
    });
    batch.truncate(fitting.count().clamp(1, MOST_INPUTS));
    Ok(())
}

/// The pending rows to choose from, or `None` if a pause withholds them.
fn candidates(tx: &mut Tx, contexts: &Contexts, max_priority: Priority, purpose: Purpose) -> Step<Option<Cursor>> {
    match purpose {
        Purpose::Claim | Purpose::Drain => owners::recover_in(tx, contexts)?,
        Purpose::Recall => tx.search_every_context()?,
        _ => {}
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
    let (now, mut barriers) = (tx.now, Barriers::default());
    let is_in_vain = ready_queue::has_nothing_to_start(tx.control(id)?, now);
    let mut cursor = Cursor::within(tx, id, State::Pending, max_priority)?.wanting(1);
    while !is_in_vain && let Some(row) = cursor.next(tx)? {
        match barriers.hold_up(tx, &row, Purpose::Seed)? {
            false if row.mode != Mode::Passive => return Ok(Attempt::Ready(row)),
            true if row.priority != Priority::Now => break,
            _ => {}
        }
    }
    Ok(Attempt::NotYet(barriers.retry_at.into_iter().chain(schedule::next_due(tx, &id.into())?).min()))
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
        if row.turn.is_some() && row.turn != turn {
            ending::on_input_taken(tx, &row)?;
        }
        let deliveries = row.deliveries.saturating_add(1);
        let row = Row { holder, turn, deliveries, ..row.entering(state, tx.now) };
        tx.update(State::Pending, &row)?;
        if state == State::Drained {
            tx.emit(&row, Change::Drained, Some(&input.body))?;
            ending::on_input_gone(tx, &row)?;
        }
        inputs.push(QueuedInput { deliveries, ..input });
    }
    Ok(inputs)
}
