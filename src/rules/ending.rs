//! The one rule for the end of a turn, whether it finished, was suspended, failed, crashed or is given up.

use std::time::Duration;

use super::cursor::Cursor;
use super::retry::{self, Company};
use super::settle::{self, Verdict, storable};
use super::{Step, Tx, ready_queue};
use crate::model::{ContextId, Priority, Removal, State, TurnChange, time};
use crate::repository::{Delay, Millis, OwedTurn, Row, RunningTurn, Scan};

const COMMAND_WAITS: &str = "a command came while it was failing";

/// How an attempt at a turn ends.
#[derive(Clone)]
pub enum Ending {
    Finished,
    /// Nothing ran in it, so things are left as they were before it began.
    Unused {
        was_resumed: bool,
    },
    /// To be resumed, after this delay.
    Suspended(Duration),
    /// To be resumed after a back-off.
    Failed(String),
    /// To be resumed at once.
    Crashed {
        reason: String,
        company: Company,
    },
    /// Never to be resumed.
    Abandoned(String),
}

impl Ending {
    pub fn failed(reason: &str) -> Self {
        Self::Failed(storable(reason))
    }

    pub fn abandoned(reason: &str) -> Self {
        Self::Abandoned(storable(reason))
    }

    pub fn panicked() -> Self {
        Self::Crashed { reason: settle::PANICKED.into(), company: Company::None }
    }
}

impl OwedTurn {
    /// The same turn, with no failures.
    pub(super) fn forgiven(self) -> Self {
        Self { id: self.id, since: self.since, command: self.command, needs_seed: self.needs_seed, ..Self::default() }
    }
}

/// Ends the running attempt in a context, takes back what it holds, and puts the context in the
/// ready queue if it has work.
pub fn end_turn(tx: &mut Tx, id: &ContextId, ending: &Ending) -> Step<()> {
    let Some(running) = tx.control(id)?.running else { return Ok(()) };
    close_owed(tx, id, running, ending)?;
    let now = tx.now;
    let control = tx.control_mut(id)?;
    control.running = None;
    if let Ending::Suspended(span) = ending
        && !span.is_zero()
        && running.stopped.is_none()
    {
        control.delay = Some(Delay { since: now, until: time::after(now, *span), is_back_off: false });
    }
    // Whoever waits on the turn's signal has nothing left to wait for.
    tx.wake_here(id);
    ready_queue::rejoin(tx, id)
}

/// Decides what becomes of the turn that a running attempt was at.
pub fn close_owed(tx: &mut Tx, id: &ContextId, running: RunningTurn, ending: &Ending) -> Step<()> {
    let Some(mut owed) = tx.control(id)?.owed.clone() else { return Ok(()) };
    let verdict = match ending {
        Ending::Crashed { reason, .. } => Verdict::Crash { reason: reason.clone(), company: Company::Bystanders },
        _ => Verdict::Release,
    };
    settle::settle_where(tx, id, &verdict, |row| row.turn == Some(owed.id))?;
    tx.effects.wakes_all |= owed.crashes > 0;

    // A command that was acked has had its effect, which may be this very crash.
    let has_run = match owed.command {
        Some(command) => !tx.rows(Scan::Sequences(&[command]), 1)?.iter().any(|row| row.state.is_live()),
        None => false,
    };
    let (now, policy) = (tx.now, tx.policy()?);
    let (change, reason, is_owed) = match ending {
        Ending::Abandoned(reason) => return give_up(tx, id, reason),
        _ if running.stopped.is_some() || has_run => (TurnChange::Finished, None, false),
        Ending::Finished => (TurnChange::Finished, None, false),
        Ending::Unused { was_resumed: false } if owed.errors == 0 && owed.crashes == 0 => {
            (TurnChange::Finished, None, false)
        }
        Ending::Unused { .. } | Ending::Suspended(_) => (TurnChange::Suspended, None, true),
        Ending::Failed(reason) => {
            owed.errors = owed.errors.saturating_add(1);
            if retry::is_hopeless(&policy, owed.errors, &mut owed.failing_since, now) {
                return give_up(tx, id, reason);
            }
            let is_another_command = |row: &Row| row.is_command && row.turn != Some(owed.id);
            if Cursor::within(tx, id, State::Pending, Priority::Next)?.find(tx, is_another_command)?.is_some() {
                return give_up(tx, id, &format!("{COMMAND_WAITS}: {reason}"));
            }
            let until = retry::back_off(owed.errors, running.since, now);
            tx.control_mut(id)?.delay = Some(Delay { since: now, until, is_back_off: true });
            (TurnChange::Failed, Some(reason), true)
        }
        Ending::Crashed { reason, company } if retry::is_poison(&policy, owed.crashes, *company) => {
            return give_up(tx, id, reason);
        }
        Ending::Crashed { reason, .. } => {
            owed.crashes = owed.crashes.saturating_add(1);
            (TurnChange::Failed, Some(reason), true)
        }
    };
    tx.emit_turn(id, owed.id, change, reason.map(String::as_str))?;
    owed.last_error = reason.cloned().or(owed.last_error);
    tx.control_mut(id)?.owed = is_owed.then_some(owed);
    Ok(())
}

/// Closes the turn that a context is owed, and makes what it had not acked dead.
pub fn give_up(tx: &mut Tx, id: &ContextId, reason: &str) -> Step<()> {
    let control = tx.control_mut(id)?;
    let (Some(owed), _) = (control.owed.take(), control.delay.take()) else { return Ok(()) };
    let mut cursor = Cursor::within(tx, id, State::Pending, Priority::Later)?;
    while let Some(row) = cursor.find(tx, |row| row.turn == Some(owed.id))? {
        settle::remove(tx, row, Removal::Dead, reason)?;
    }
    tx.emit_turn(id, owed.id, TurnChange::GivenUp, Some(reason))?;
    ready_queue::rejoin(tx, id)
}

/// When the turn that a context is owed will have waited for longer than the policy's TTL.
pub fn owed_until(tx: &mut Tx, id: &ContextId) -> Step<Option<Millis>> {
    let control = tx.control(id)?;
    let Some(since) = control.owed.as_ref().filter(|_| !ready_queue::is_closed(control)).map(|owed| owed.since) else {
        return Ok(None);
    };
    Ok(tx.policy()?.ttl.map(|ttl| time::after(since, ttl)))
}

/// Gives up a turn that has been owed for longer than the policy's TTL.
pub fn expire_owed(tx: &mut Tx, id: &ContextId) -> Step<()> {
    let is_overdue = owed_until(tx, id)?.is_some_and(|until| until < tx.now);
    let Some(owed) = tx.control(id)?.owed.as_ref().filter(|_| is_overdue).cloned() else { return Ok(()) };
    // Its steering may have come a moment ago, and has a deadline of its own.
    detach(tx, id, owed.id, |row| row.enqueued_at > owed.since)?;
    give_up(tx, id, "it was owed for longer than the TTL")
}

/// Lets a person through to a turn that is failing: new input ends its back-off, and a command gives it up.
pub fn on_new_input(tx: &mut Tx, row: &Row) -> Step<()> {
    let id = &row.context;
    let wants_answer = row.priority != Priority::Later && row.starts_turn(tx.now);
    if !wants_answer || !tx.control(id)?.delay.is_some_and(|delay| delay.is_back_off) {
        return Ok(());
    }
    if row.is_command {
        return give_up(tx, id, COMMAND_WAITS);
    }
    tx.control_mut(id)?.delay = None;
    ready_queue::rejoin(tx, id)
}

/// Closes the turn of a command that has left the queue between two attempts, since nothing is left to run.
pub fn on_input_gone(tx: &mut Tx, row: &Row) -> Step<()> {
    let (id, control) = (&row.context, tx.control(&row.context)?);
    let owed = control.owed.as_ref().filter(|owed| owed.command == Some(row.sequence) && control.running.is_none());
    let Some(turn) = owed.map(|owed| owed.id) else { return Ok(()) };
    let control = tx.control_mut(id)?;
    (control.owed, control.delay) = (None, None);
    tx.emit_turn(id, turn, TurnChange::Finished, None)?;
    ready_queue::rejoin(tx, id)
}

/// Notes that a plain consumer takes an input of an owed turn. It may save that, and then an answer is owed without it.
pub fn on_input_taken(tx: &mut Tx, row: &Row) -> Step<()> {
    let owed = &mut tx.control_mut(&row.context)?.owed;
    owed.iter_mut().filter(|owed| row.turn == Some(owed.id)).for_each(|owed| owed.needs_seed = false);
    Ok(())
}

/// Takes the pending rows that pass a test out of a turn, so that they do not share its fate. True if others stay.
pub fn detach(tx: &mut Tx, id: &ContextId, turn: i64, test: impl Fn(&Row) -> bool) -> Step<bool> {
    let (mut cursor, mut do_others_stay) = (Cursor::within(tx, id, State::Pending, Priority::Later)?, false);
    while let Some(row) = cursor.find(tx, |row| row.turn == Some(turn))? {
        if test(&row) {
            tx.update(State::Pending, &Row { turn: None, ..row })?;
        } else {
            do_others_stay = true;
        }
    }
    Ok(do_others_stay)
}

/// Notes that an edit has taken a row out of its turn. What is behind one that `is_held` must wait, and so
/// leaves too. A turn that is left with nothing to answer is closed, and its input gets a new one.
pub fn on_input_edited_out(tx: &mut Tx, old: &Row, is_held: bool) -> Step<()> {
    on_input_gone(tx, old)?;
    let (id, control) = (&old.context, tx.control(&old.context)?);
    let owed = control.owed.as_ref().filter(|owed| old.turn == Some(owed.id) && control.running.is_none());
    let Some(&OwedTurn { id: turn, needs_seed, .. }) = owed else { return Ok(()) };
    let is_behind = |row: &Row| is_held && (row.priority, row.rank()) > (old.priority, old.rank());
    if !detach(tx, id, turn, is_behind)? && needs_seed {
        let control = tx.control_mut(id)?;
        (control.owed, control.delay) = (None, control.delay.filter(|delay| !delay.is_back_off));
        tx.emit_turn(id, turn, TurnChange::Finished, None)?;
    }
    ready_queue::rejoin(tx, id)
}
