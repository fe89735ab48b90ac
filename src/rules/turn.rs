//! Beginning, steering and finishing turns.

use super::cursor::Cursor;
use super::ending::{self, Ending};
use super::select::{self, Handed, Purpose};
use super::settle::{self, Verdict};
use super::{Attempt, Step, Tx, owners, query, ready_queue};
use crate::error::Error;
use crate::model::{ContextId, Contexts, Filter, Interrupt, Leftovers, Priority, State, TurnOptions, random, time};
use crate::repository::{ContextScan, Holder, Lane, Millis, OwedTurn, RunningTurn};

/// The most inputs in a seed or a steering batch, so that very short ones cannot fill memory either.
const MOST_INPUTS: usize = 65_536;

/// Identifies one attempt at a turn.
#[derive(Clone)]
pub struct TurnKey {
    pub context: ContextId,
    pub id: i64,
    holder: Holder,
}

pub struct Begun {
    pub key: TurnKey,
    pub is_resumed: bool,
    pub is_command: bool,
    pub seed: Option<Handed>,
}

/// Starts a turn on behalf of someone who is here now, and so does not wait out a back-off or a
/// debounce. Unless `even_if_empty`, there must be work.
pub fn engage(tx: &mut Tx, id: &ContextId, options: &TurnOptions, even_if_empty: bool) -> Step<Option<Begun>> {
    owners::recover_in(tx, id)?;
    let (now, control) = (tx.now, tx.control(id)?);
    if ready_queue::is_closed(control) || control.delay.is_some_and(|delay| !delay.is_back_off && delay.until > now) {
        return Ok(None);
    }
    begin(tx, id, options, even_if_empty)
}

/// Starts a turn in whichever of `contexts` has waited longest.
pub fn next(tx: &mut Tx, contexts: &Contexts, options: &TurnOptions) -> Step<Attempt<Begun>> {
    match contexts {
        Contexts::One(id) => owners::recover_in(tx, id)?,
        _ => drop(owners::recover(tx)?),
    }
    loop {
        match first_ready(tx, contexts, options)? {
            Attempt::NotYet(until) => return Ok(Attempt::NotYet(until)),
            // Beginning gives nothing only if it buried unreadable rows, so this loop ends.
            Attempt::Ready(id) => {
                if let Some(begun) = begin(tx, &id, options, false)? {
                    return Ok(Attempt::Ready(begun));
                }
            }
        }
    }
}

fn first_ready(tx: &mut Tx, contexts: &Contexts, options: &TurnOptions) -> Step<Attempt<ContextId>> {
    if let Contexts::One(id) = contexts {
        return readiness(tx, id, options);
    }
    let mut limit = 1;
    'search: loop {
        let scan = ContextScan::Ready { contexts, max_priority: options.seed_up_to, from: i64::MIN, limit };
        let mut front: Vec<_> =
            tx.contexts(scan)?.into_iter().filter_map(|context| Some((context.control.place?, context.id))).collect();
        front.sort_by_key(|(place, _)| place.ticket);
        let (mut soonest, mut seen, mut unmoved) = (None, [0; Lane::ALL.len()], 0);
        for (place, id) in front {
            let until = if place.lane == Lane::Timer && place.ticket / 1000 > tx.now {
                Some(place.ticket / 1000)
            } else {
                let Attempt::NotYet(until) = readiness(tx, &id, options)? else { return Ok(Attempt::Ready(id)) };
                ready_queue::rejoin(tx, &id)?;
                unmoved += usize::from(tx.control(&id)?.place == Some(place));
                // Past the last that was read of a lane, others of that lane may come first.
                seen[usize::from(place.lane.number())] += 1;
                if seen.contains(&limit) {
                    limit = (limit * 8).min(512).max(2 * unmoved);
                    continue 'search;
                }
                until
            };
            soonest = soonest.into_iter().chain(until).min();
        }
        return Ok(Attempt::NotYet(soonest));
    }
}

/// Whether a context can start a turn, or when it can.
fn readiness(tx: &mut Tx, id: &ContextId, options: &TurnOptions) -> Step<Attempt<ContextId>> {
    let control = tx.control(id)?;
    let mut due = control.delay.map(|delay| delay.until);
    if ready_queue::is_closed(control) {
        return Ok(Attempt::NotYet(None));
    }
    if control.owed.as_ref().is_none_or(|owed| owed.command.is_some()) {
        if select::first(tx, id, options.seed_up_to)?.is_none() {
            return Ok(Attempt::NotYet(None));
        }
        due = due.max(debounced_until(tx, id, options)?);
    }
    Ok(if due > Some(tx.now) { Attempt::NotYet(due) } else { Attempt::Ready(id.clone()) })
}

/// When the person will have paused for long enough, if that is still to come.
fn debounced_until(tx: &mut Tx, id: &ContextId, options: &TurnOptions) -> Step<Option<Millis>> {
    let Some(debounce) = options.debounce else { return Ok(None) };
    let mut cursor = Cursor::within(tx, id, State::Pending, options.seed_up_to)?;
    let (mut quiet_at, mut limit) = (Millis::MIN, Millis::MAX);
    while let Some(row) = cursor.next(tx)? {
        quiet_at = quiet_at.max(time::after(row.enqueued_at, debounce.quiet));
        limit = limit.min(time::after(row.enqueued_at, debounce.at_most));
        // Input dated in the future means that the clock stepped back; the wait would be unbounded.
        if row.priority == Priority::Now || row.is_command || row.enqueued_at > tx.now || limit <= tx.now {
            return Ok(None);
        }
    }
    Ok(Some(quiet_at.min(limit)).filter(|&due| due > tx.now))
}

fn batch_filter(id: &ContextId, options: &TurnOptions) -> Filter {
    Filter { max_bytes: options.max_batch_bytes, ..Filter::context(id).limit(MOST_INPUTS) }
}

fn begin(tx: &mut Tx, id: &ContextId, options: &TurnOptions, even_if_empty: bool) -> Step<Option<Begun>> {
    let owed = tx.control(id)?.owed.clone();
    let is_resumed = owed.as_ref().is_some_and(|owed| owed.command.is_none());
    let filter = match options.leftovers {
        Leftovers::Batch => batch_filter(id, options),
        Leftovers::Sequential => Filter::context(id).limit(1),
    };
    let seed =
        select::select(tx, &filter, options.seed_up_to, if is_resumed { Purpose::Reseed } else { Purpose::Seed })?;
    if seed.is_empty() && !is_resumed && !even_if_empty {
        return Ok(None);
    }

    let command = seed.first().filter(|first| first.row.is_command).map(|first| first.row.sequence);
    let owed = match owed {
        Some(owed) => OwedTurn { command, ..owed },
        None => OwedTurn { id: random::number()?, since: tx.now, command, ..OwedTurn::default() },
    };
    let key = TurnKey { context: id.clone(), id: owed.id, holder: owners::new_holder(tx)? };
    let running = RunningTurn { holder: key.holder, since: tx.now, stopped: None };
    let control = tx.control_mut(id)?;
    (control.owed, control.running, control.delay, control.place) = (Some(owed), Some(running), None, None);
    Ok(Some(Begun { seed: select::hand_out(tx, seed, Some(key.id))?, key, is_resumed, is_command: command.is_some() }))
}

impl TurnKey {
    /// The turn, if this attempt at it is still held.
    fn held(&self, tx: &mut Tx) -> Step<Option<RunningTurn>> {
        Ok(query::running_turn(tx, &self.context)?.filter(|turn| turn.holder == self.holder))
    }

    pub fn steer(&self, tx: &mut Tx, options: &TurnOptions) -> Step<Option<Handed>> {
        // A stopped turn would swallow the input without answering it.
        if self.held(tx)?.ok_or(Error::TurnLost)?.stopped.is_some() {
            return Ok(None);
        }
        let is_command = tx.control(&self.context)?.owed.as_ref().is_some_and(|owed| owed.command.is_some());
        let max_priority = if is_command { Priority::Now } else { options.steer_up_to };
        let batch = select::select(tx, &batch_filter(&self.context, options), max_priority, Purpose::Steer)?;
        select::hand_out(tx, batch, Some(self.id))
    }

    pub fn signal(&self, tx: &mut Tx) -> Step<Option<Interrupt>> {
        if self.held(tx)?.ok_or(Error::TurnLost)?.stopped.is_some() {
            return Ok(Some(Interrupt::Stopped));
        }
        let is_paused = tx.control(&self.context)?.paused.is_some();
        Ok((!is_paused && select::first(tx, &self.context, Priority::Now)?.is_some()).then_some(Interrupt::Urgent))
    }

    fn take_back(&self, tx: &mut Tx, verdict: &Verdict) -> Step<()> {
        settle::settle_where(tx, &self.context, verdict, |row| row.turn == Some(self.id)).map(drop)
    }

    /// Ends the turn and begins the next in one step, so that no input can arrive between the two.
    ///
    /// A worker, which names the contexts that it `serves`, gives way if another of them is ready.
    /// Anyone else keeps the turn through a debounce, since nobody would come back for the context.
    pub fn finish(
        &self,
        tx: &mut Tx,
        serves: Option<&Contexts>,
        options: &TurnOptions,
    ) -> Step<Attempt<Option<Begun>>> {
        let id = &self.context;
        self.held(tx)?.ok_or(Error::TurnLost)?;
        self.take_back(tx, &Verdict::Release)?;
        owners::recover_in(tx, id)?;
        if serves.is_none()
            && tx.control(id)?.paused.is_none()
            && let Some(until) = debounced_until(tx, id, options)?
        {
            tx.control_mut(id)?.owed = None;
            return Ok(Attempt::NotYet(Some(until)));
        }
        let gives_way = match serves {
            Some(contexts) if tx.counts(id)?.pending > 0 => first_ready(tx, contexts, options)?.ready().is_some(),
            _ => false,
        };
        ending::end_turn(tx, id, &Ending::Finished)?;
        let goes_on = !gives_way && readiness(tx, id, options)?.ready().is_some();
        Ok(Attempt::Ready(if goes_on { begin(tx, id, options, false)? } else { None }))
    }

    /// Ends the turn without beginning another. False if it was no longer held.
    pub fn end(&self, tx: &mut Tx, verdict: &Verdict, ending: &Ending) -> Step<bool> {
        if self.held(tx)?.is_none() {
            return Ok(false);
        }
        self.take_back(tx, verdict)?;
        ending::end_turn(tx, &self.context, ending).map(|()| true)
    }
}
