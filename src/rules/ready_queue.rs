//! The queue of contexts that wait for a worker, which keeps `next_turn` fair and its cost flat.
//!
//! A context that could start a turn always has a place. The reverse does not hold: a plain claim
//! leaves the place alone, to save a write, and the next worker to come by corrects it.

use std::sync::atomic::{AtomicI64, Ordering};

use super::cursor::Cursor;
use super::{Step, Tx, control, ending, retry, schedule};
use crate::model::{ContextId, Mode, Priority, State, time};
use crate::repository::{ContextScan, Control, Lane, Millis, Place, Row};

/// Whether no turn can begin in a context, whatever waits there.
pub fn is_closed(control: &Control) -> bool {
    control.running.is_some() || control.paused.is_some()
}

/// Whether the place of a context shows that nothing there can start a turn, so that its passive
/// inputs need not be read.
pub fn has_nothing_to_start(control: &Control, now: Millis) -> bool {
    let is_unready = control.place.is_none_or(|place| place.lane == Lane::Timer && place.ticket / 1000 > now);
    is_unready && !is_closed(control) && control.owed.is_none() && control.delay.is_none()
}

/// Notes that a context has gained a pending row.
pub fn join(tx: &mut Tx, row: &Row) -> Step<()> {
    let id = &row.context;
    control::inherit_pause(tx, id)?;
    let (is_only_row, is_due) = (tx.counts(id)?.pending == 1, row.is_due(tx.now));
    let control = tx.control(id)?;
    match control.place.map(|place| (place.lane, place.ticket / 1000)) {
        _ if is_closed(control) => Ok(()),
        Some((Lane::Ready(known), _)) if known <= row.priority => Ok(()),
        Some((Lane::Ready(_), _)) => set_place(tx, id, Some(row.priority), None).map(drop),
        _ if row.mode == Mode::Passive => Ok(()),
        Some((Lane::Timer, until)) if !is_due && Some(until) <= row.due_at => Ok(()),
        None if is_only_row => set_place(tx, id, Some(row.priority), row.due_at.filter(|_| !is_due)).map(drop),
        _ => rejoin(tx, id),
    }
}

/// Gives a context the place that its work really earns.
pub fn rejoin(tx: &mut Tx, id: &ContextId) -> Step<()> {
    let control = tx.control(id)?;
    let (priority, due_at) = match &control.owed {
        _ if is_closed(control) => (None, None),
        Some(owed) if owed.command.is_none() => (Some(Priority::Now), None),
        _ => match first_pending(tx, id)? {
            None => (None, None),
            Some(first) if first.starts_turn(tx.now) || has_starter(tx, id)? => (Some(first.priority), None),
            Some(first) => {
                schedule::next_due(tx, &id.into()).map(|due_at| (due_at.and(Some(first.priority)), due_at))?
            }
        },
    };
    if set_place(tx, id, priority, due_at)? && priority.is_some() { tx.wake(id) } else { Ok(()) }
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

/// Places a context whose most urgent row has this priority, and whose work may not be due yet. False if
/// it was there already.
fn set_place(tx: &mut Tx, id: &ContextId, priority: Option<Priority>, due_at: Option<Millis>) -> Step<bool> {
    let (now, &Control { delay, place: old, .. }) = (tx.now, tx.control(id)?);
    let mut until = delay.and_then(|delay| delay.end(now));
    if until.is_some() {
        // A worker must come by to give the turn up once its TTL has run out.
        until = until.into_iter().chain(ending::owed_until(tx, id)?.map(|last| last + 1)).min();
    }
    let place = priority.map(|priority| match (until.or(due_at), old) {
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
    LAST.fetch_max(time::system_micros(), Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed)
}

/// The first pending row, even if it is not due. One whose TTL has run out counts until it is reaped,
/// because the clock can step back.
fn first_pending(tx: &mut Tx, id: &ContextId) -> Step<Option<Row>> {
    if tx.counts(id)?.pending == 0 { Ok(None) } else { all_pending(id).with_scheduled().next(tx) }
}

fn has_starter(tx: &mut Tx, id: &ContextId) -> Step<bool> {
    Ok(all_pending(id).find(tx, |row| row.mode != Mode::Passive)?.is_some())
}

fn all_pending(id: &ContextId) -> Cursor {
    Cursor::new(id.into(), State::Pending, &Priority::ALL).with_expired().wanting(1)
}
