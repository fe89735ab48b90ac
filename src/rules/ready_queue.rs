//! The queue of contexts that wait for a worker, which keeps `next_turn` fair and its cost flat.
//!
//! A context that could start a turn always has a place. The reverse does not hold: a plain claim
//! leaves the place alone, to save a write, and the next worker to come by corrects it.

use std::sync::atomic::{AtomicI64, Ordering};

use super::cursor::Cursor;
use super::{Step, Tx, control, ending, retry, schedule};
use crate::model::{ContextId, Mode, Priority, State, time};
use crate::repository::{ContextScan, Control, Lane, Millis, Place, Row};

/// What a context has for a worker.
#[derive(Clone, Copy)]
enum Work {
    /// A turn can begin. No pending row is more urgent than this, due or not.
    Ready(Priority),
    /// Nothing before this time.
    Scheduled(Millis),
    /// Only LATER input before this time.
    LaterUntil(Millis),
}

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
        Some((Lane::Ready(_), _)) => set_place(tx, id, Some(Work::Ready(row.priority))).map(drop),
        _ if row.mode == Mode::Passive => Ok(()),
        Some((_, until)) if !is_due && Some(until) <= row.due_at => Ok(()),
        None if is_only_row => {
            let scheduled = row.due_at.filter(|_| !is_due).map(Work::Scheduled);
            set_place(tx, id, scheduled.or(Some(Work::Ready(row.priority)))).map(drop)
        }
        _ => rejoin(tx, id),
    }
}

/// Gives a context the place that its work really earns.
pub fn rejoin(tx: &mut Tx, id: &ContextId) -> Step<()> {
    let control = tx.control(id)?;
    let work = match &control.owed {
        _ if is_closed(control) => None,
        Some(owed) if owed.command.is_none() => Some(Work::Ready(Priority::Now)),
        _ => pending_work(tx, id)?,
    };
    if set_place(tx, id, work)? && work.is_some() { tx.wake(id) } else { Ok(()) }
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

/// Places a context for its work. False if it was there already.
fn set_place(tx: &mut Tx, id: &ContextId, work: Option<Work>) -> Step<bool> {
    let (now, &Control { delay, place: old, .. }) = (tx.now, tx.control(id)?);
    let mut until = delay.and_then(|delay| delay.end(now));
    if until.is_some() {
        // A worker must come by to give the turn up once its TTL has run out.
        until = until.into_iter().chain(ending::owed_until(tx, id)?.map(|last| last + 1)).min();
    }
    let timer = |lane, until: Millis| Place { lane, ticket: until.saturating_mul(1000) };
    let place = work.map(|work| match (until, work, old) {
        (Some(until), ..) | (None, Work::Scheduled(until), _) => timer(Lane::Timer, until),
        (None, Work::LaterUntil(until), _) => timer(Lane::LaterOrTimer, until),
        (None, Work::Ready(priority), Some(Place { lane: Lane::Ready(_), ticket })) => {
            Place { lane: Lane::Ready(priority), ticket }
        }
        (None, Work::Ready(priority), timer) => Place {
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

/// Input whose TTL has run out counts until it is reaped, because the clock can step back.
fn pending_work(tx: &mut Tx, id: &ContextId) -> Step<Option<Work>> {
    let pending = || Cursor::new(id.into(), State::Pending, &Priority::ALL).with_expired().wanting(1);
    let first = if tx.counts(id)?.pending > 0 { pending().with_scheduled().next(tx)? } else { None };
    let Some(first) = first else { return Ok(None) };
    if first.starts_turn(tx.now) {
        return Ok(Some(Work::Ready(first.priority)));
    }
    let starter = pending().find(tx, |row| row.mode != Mode::Passive)?.map(|starter| starter.priority);
    Ok(match (starter, schedule::next_due(tx, &id.into())?) {
        (Some(Priority::Later), due_at) if first.priority < Priority::Later => {
            Some(Work::LaterUntil(due_at.unwrap_or(time::END)))
        }
        (Some(_), _) => Some(Work::Ready(first.priority)),
        (None, due_at) => due_at.map(Work::Scheduled),
    })
}
