//! The queue of contexts that wait for a worker, which keeps `next_turn` fair and its cost flat.
//!
//! A context that could start a turn always has a place. The reverse does not hold: a plain claim
//! leaves the place alone, to save a write, and the next worker to come by corrects it.

use std::sync::atomic::{AtomicI64, Ordering};

use super::{Step, Tx, control, ending, retry};
use crate::model::{ContextId, Contexts, Priority, State};
use crate::repository::{ContextScan, Control, Lane, Place, Scan};

/// Whether no turn can begin in a context, whatever waits there.
pub fn is_closed(control: &Control) -> bool {
    control.running.is_some() || control.paused.is_some()
}

/// Notes that a context has gained input of this priority.
pub fn join(tx: &mut Tx, id: &ContextId, priority: Priority) -> Step<()> {
    control::inherit_pause(tx, id)?;
    let control = tx.control(id)?;
    match control.place.map(|place| place.lane) {
        _ if is_closed(control) => Ok(()),
        Some(Lane::Timer) => rejoin(tx, id),
        Some(Lane::Ready(known)) if known <= priority => Ok(()),
        _ => set_place(tx, id, Some(priority)).map(drop),
    }
}

/// Gives a context the place that its work really earns.
pub fn rejoin(tx: &mut Tx, id: &ContextId) -> Step<()> {
    let control = tx.control(id)?;
    let priority = match &control.owed {
        _ if is_closed(control) => None,
        Some(owed) if owed.command.is_none() => Some(Priority::Now),
        _ => most_urgent(tx, id)?,
    };
    if set_place(tx, id, priority)? && priority.is_some() { tx.wake(id) } else { Ok(()) }
}

/// Lifts the delays that a clock which has stepped back would lengthen, and counts them.
pub fn follow_clock_back(tx: &mut Tx) -> Step<u64> {
    let stranded = tx.contexts(ContextScan::DelayedAfter(tx.now + retry::CLOCK_SKEW))?;
    for context in &stranded {
        tx.control_mut(&context.id)?.delay = None;
        rejoin(tx, &context.id)?;
    }
    Ok(stranded.len() as u64)
}

/// Places a context whose most urgent work has this priority. False if it was there already.
fn set_place(tx: &mut Tx, id: &ContextId, priority: Option<Priority>) -> Step<bool> {
    let (now, &Control { delay, place: old, .. }) = (tx.now, tx.control(id)?);
    let mut until = delay.and_then(|delay| delay.end(now));
    if until.is_some() {
        // A worker must come by to give the turn up once its TTL has run out.
        until = until.into_iter().chain(ending::owed_until(tx, id)?.map(|last| last + 1)).min();
    }
    let place = priority.map(|priority| match (until, old) {
        (Some(until), _) => Place { lane: Lane::Timer, ticket: until.saturating_mul(1000) },
        (None, Some(Place { lane: Lane::Ready(_), ticket })) => Place { lane: Lane::Ready(priority), ticket },
        (None, timer) => Place {
            lane: Lane::Ready(priority),
            ticket: new_ticket().min(timer.map_or(i64::MAX, |timer| timer.ticket)),
        },
    });
    if place != old {
        tx.control_mut(id)?.place = place;
    }
    Ok(place != old)
}

/// The system's time in microseconds, which needs no lock between hosts. In one process it only grows.
fn new_ticket() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    LAST.fetch_max(chrono::Utc::now().timestamp_micros(), Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}

/// Input whose TTL has run out counts until it is reaped, because the clock can step back.
fn most_urgent(tx: &mut Tx, id: &ContextId) -> Step<Option<Priority>> {
    let (contexts, has_pending) = (&Contexts::from(id), tx.counts(id)?.pending > 0);
    for priority in Priority::ALL.into_iter().filter(|_| has_pending) {
        let tier = Scan::Tier { contexts, state: State::Pending, priority, after: 0, skip_paused: false };
        if !tx.rows(tier, 1)?.is_empty() {
            return Ok(Some(priority));
        }
    }
    Ok(None)
}
