//! Finding a context that can begin a turn, and beginning it.

use super::cursor::Cursor;
use super::select::{self, Purpose, Selection};
use super::turn::{Begun, TurnKey, batch_filter};
use super::{Attempt, Step, Tx, control, ending, enqueue, owners, ready_queue, retry};
use crate::model::{
    ContextId, Contexts, Leftovers, Mode, Priority, QueuedInput, Receipt, State, TurnChange, TurnOptions, random, time,
};
use crate::repository::{ContextScan, Lane, Millis, OwedTurn, RunningTurn};

/// Whether someone who is here now could begin a turn. They do not wait out a back-off.
fn is_open(tx: &mut Tx, id: &ContextId) -> Step<bool> {
    owners::recover_in(tx, &id.into())?;
    ending::expire_owed(tx, id)?;
    control::inherit_pause(tx, id)?;
    let (now, control) = (tx.now, tx.control(id)?);
    let is_suspended = control.delay.is_some_and(|delay| !delay.is_back_off && delay.end(now).is_some());
    Ok(!ready_queue::is_closed(control) && !is_suspended)
}

/// Begins a turn even if no input waits.
pub fn regardless(tx: &mut Tx, id: &ContextId, options: &TurnOptions) -> Step<Option<Begun>> {
    if is_open(tx, id)? { begin(tx, id, options, true) } else { Ok(None) }
}

/// What a submitted input has led to.
pub enum Engaged {
    Turn(Begun),
    /// The context is held for the submitter until a debounce has passed. Finishing begins the turn.
    Holding(TurnKey),
    No,
}

pub fn submit(tx: &mut Tx, input: &QueuedInput, options: &TurnOptions) -> Step<(Receipt, Engaged)> {
    // The caller is here to run what waits or is owed, and perhaps nobody else ever will be.
    let receipt = if input.rejects_if_busy && is_open(tx, &input.context)? {
        enqueue::enqueue(tx, &QueuedInput { rejects_if_busy: false, ..input.clone() })?
    } else {
        enqueue::enqueue(tx, input)?
    };
    Ok((receipt, engage(tx, &input.context, options)?))
}

pub fn engage(tx: &mut Tx, id: &ContextId, options: &TurnOptions) -> Step<Engaged> {
    let (now, is_open, control) = (tx.now, is_open(tx, id)?, tx.control(id)?);
    // Input that starts a turn has ended any back-off by now.
    let backs_off = control.delay.is_some_and(|delay| delay.end(now).is_some());
    if !is_open || backs_off || ready_queue::has_nothing_to_start(control, now) {
        return Ok(Engaged::No);
    }
    if control.owed.is_none() && debounced_until(tx, id, options)?.is_some() {
        return run(tx, id, None, Vec::new()).map(Engaged::Holding);
    }
    Ok(begin(tx, id, options, false)?.map_or(Engaged::No, Engaged::Turn))
}

/// Begins a turn in whichever of `contexts` has waited longest.
pub fn next(tx: &mut Tx, contexts: &Contexts, options: &TurnOptions) -> Step<Attempt<Begun>> {
    owners::recover_in(tx, contexts)?;
    loop {
        match first_ready(tx, contexts, options)? {
            Attempt::NotYet(until) => return Ok(Attempt::NotYet(until)),
            // Beginning gives nothing only if it gave a turn up, buried unreadable rows or found the turn
            // that they hid to be a suspect. The context is not ready for that again, so this loop ends.
            Attempt::Ready(id) => {
                if let Some(begun) = begin(tx, &id, options, false)? {
                    return Ok(Attempt::Ready(begun));
                }
            }
        }
    }
}

pub fn first_ready(tx: &mut Tx, contexts: &Contexts, options: &TurnOptions) -> Step<Attempt<ContextId>> {
    if let Contexts::One(id) = contexts {
        return readiness(tx, id, options);
    }
    let mut limit = 1;
    'search: loop {
        let scan = ContextScan::Ready { contexts, max_priority: options.seed_up_to, limit };
        let mut front: Vec<_> =
            tx.contexts(scan)?.into_iter().filter_map(|context| Some((context.control.place?, context.id))).collect();
        front.sort_by_key(|(place, _)| place.ticket);
        let (mut soonest, mut has_timers, mut seen, mut unmoved) = (None, false, [0; Lane::ALL.len()], 0);
        for (place, id) in front {
            let is_timer =
                place.lane == Lane::Timer || (place.lane == Lane::LaterOrTimer && options.seed_up_to < Priority::Later);
            let until = if is_timer && place.ticket / 1000 > tx.now {
                has_timers = true;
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
        if !has_timers || ready_queue::follow_clock_back(tx)? == 0 {
            return Ok(Attempt::NotYet(soonest));
        }
    }
}

/// Whether a context can begin a turn, or when it can.
pub fn readiness(tx: &mut Tx, id: &ContextId, options: &TurnOptions) -> Step<Attempt<ContextId>> {
    ending::expire_owed(tx, id)?;
    let (now, control) = (tx.now, tx.control(id)?);
    if ready_queue::is_closed(control) {
        return Ok(Attempt::NotYet(None));
    }
    let mut until = control.delay.and_then(|delay| delay.end(now));
    let crashes = match control.owed.as_ref().map(|owed| (owed.command, owed.crashes)) {
        Some((None, crashes)) => crashes,
        owed => match select::first(tx, id, options.seed_up_to)? {
            Attempt::NotYet(retry_at) => return Ok(Attempt::NotYet(retry_at)),
            Attempt::Ready(first) => {
                until = until.max(debounced_until(tx, id, options)?);
                owed.filter(|(command, _)| *command == Some(first.sequence))
                    .map_or(first.crashes, |(_, crashes)| crashes)
            }
        },
    };
    Ok(match until {
        None if !retry::must_wait_for_suspect(tx, crashes)? => Attempt::Ready(id.clone()),
        until => Attempt::NotYet(until),
    })
}

/// When the person will have paused for long enough, if that is still to come.
pub fn debounced_until(tx: &mut Tx, id: &ContextId, options: &TurnOptions) -> Step<Option<Millis>> {
    let Some(debounce) = options.debounce else { return Ok(None) };
    let mut cursor = Cursor::within(tx, id, State::Pending, options.seed_up_to)?;
    let (mut quiet_at, mut limit) = (Millis::MIN, Millis::MAX);
    while let Some(row) = cursor.find(tx, |row| row.mode != Mode::Passive)? {
        quiet_at = quiet_at.max(time::after(row.enqueued_at, debounce.quiet));
        // An input that has replaced another has been pending since that one was.
        limit = limit.min(time::after(row.enqueued_at.min(row.changed_at), debounce.at_most));
        // Input dated in the future means that the clock stepped back; the wait would be unbounded.
        if row.priority == Priority::Now || row.is_command || row.enqueued_at > tx.now || limit <= tx.now {
            return Ok(None);
        }
    }
    Ok(Some(quiet_at.min(limit)).filter(|&due| due > tx.now))
}

pub fn begin(tx: &mut Tx, id: &ContextId, options: &TurnOptions, even_if_empty: bool) -> Step<Option<Begun>> {
    let seed = choose_seed(tx, id, options)?;
    let owed = tx.control(id)?.owed.clone();
    let (last, resumed) = (owed.as_ref().map(|owed| owed.id), resumable(tx, id)?);
    let rows = || seed.batch.iter().map(|picked| &picked.row);
    let first = rows().find(|row| row.mode != Mode::Passive).or(rows().next());
    let command = first.filter(|first| first.is_command).map(|first| first.sequence);
    let owed = match owed {
        Some(owed) if owed.command == command => owed,
        _ if first.is_none() && !even_if_empty => return Ok(None),
        // Input that has been through crashes brings that suspicion with it.
        _ => OwedTurn {
            id: random::number()?,
            since: tx.now,
            command,
            crashes: first.filter(|first| first.mode != Mode::Passive).map_or(0, |first| first.crashes),
            needs_seed: first.is_some(),
            ..OwedTurn::default()
        },
    };
    if retry::must_wait_for_suspect(tx, owed.crashes)? {
        return Ok(None);
    }

    let (turn, owed_since) = (owed.id, owed.since);
    if let Some(last) = last.filter(|&last| last != turn) {
        // Other input has passed the command of a turn that did not finish.
        tx.emit_turn(id, last, TurnChange::Finished, None)?;
    }
    let key = run(tx, id, Some(owed), rows().map(|row| row.sequence).collect())?;
    let seed = select::hand_out(tx, seed, Some(turn))?.into_ready();
    if resumed.is_some() {
        // What did not fit into this seed is no longer the turn's.
        ending::detach(tx, id, turn, |_| true)?;
    }
    tx.emit_turn(id, turn, TurnChange::Begun, None)?;
    Ok(Some(Begun { key, owed_since, is_resumed: resumed.is_some(), is_command: command.is_some(), seed }))
}

/// The turn that a context is owed, unless it runs a command.
fn resumable(tx: &mut Tx, id: &ContextId) -> Step<Option<i64>> {
    Ok(tx.control(id)?.owed.as_ref().filter(|owed| owed.command.is_none()).map(|owed| owed.id))
}

/// Selects the seed of the turn that is owed, or of a new one. An owed turn with nothing to answer is given up.
fn choose_seed(tx: &mut Tx, id: &ContextId, options: &TurnOptions) -> Step<Selection> {
    let filter = match options.leftovers {
        Leftovers::Batch => batch_filter(id, options),
        Leftovers::Sequential => batch_filter(id, options).limit(1),
    };
    let select = |tx: &mut Tx, purpose| select::select(tx, &filter, options.seed_up_to, purpose);
    let Some(turn) = resumable(tx, id)? else { return select(tx, Purpose::Seed) };
    let own = select(tx, Purpose::Reseed(turn))?;
    if !own.batch.is_empty() || tx.control(id)?.owed.as_ref().is_some_and(|owed| !owed.needs_seed) {
        return Ok(own);
    }
    // A seed may have been all passive, ahead of the input that started the turn. Then it comes again here.
    let fresh = select(tx, Purpose::Seed)?;
    if !fresh.batch.iter().any(|picked| picked.row.turn == Some(turn) && !picked.row.is_command) {
        ending::detach(tx, id, turn, |_| true)?;
        ending::give_up(tx, id, "none of its input is left")?;
    }
    Ok(fresh)
}

/// Makes a context this owner's.
fn run(tx: &mut Tx, id: &ContextId, owed: Option<OwedTurn>, seed: Vec<u64>) -> Step<TurnKey> {
    let (holder, turn) = (owners::new_holder(tx)?, owed.as_ref().map_or(0, |owed| owed.id));
    let running = RunningTurn { holder, since: tx.now, stopped: None };
    let control = tx.control_mut(id)?;
    (control.owed, control.running, control.delay, control.place) = (owed, Some(running), None, None);
    Ok(TurnKey { context: id.clone(), id: turn, holder, seed: seed.into() })
}
