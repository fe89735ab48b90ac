//! The one settlement rule behind ack, release, fail, drop and an owner's death, and its twin for
//! turns.

use std::time::Duration;

use super::walk::Walk;
use super::{Step, Tx, line};
use crate::error::Error;
use crate::model::{Change, ContextId, Priority, QueuedInput, Removal, State, time};
use crate::repository::{ContextRow, ContextScan, Control, OwnerId, Row};

pub const UNREADABLE: &str = "the stored row cannot be read";
pub const DISCARDED: &str = "discarded by Stop";
const OWNER_DIED: &str = "the process that held it died";
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Identifies one hand-out of one input. Each hand-out raises `deliveries`, so an old token never
/// matches a later one.
#[derive(Clone, Copy)]
pub struct Token {
    owner: OwnerId,
    sequence: u64,
    deliveries: u32,
}

impl Token {
    pub fn each(owner: OwnerId, inputs: &[QueuedInput]) -> impl Iterator<Item = Self> {
        inputs.iter().map(move |input| Self {
            owner,
            sequence: input.sequence.unwrap_or_default(),
            deliveries: input.deliveries,
        })
    }

    fn redeem(self, tx: &mut Tx) -> Step<Option<Row>> {
        if !tx.is_alive(self.owner)? {
            return Ok(None);
        }
        Ok(tx.read().row(self.sequence)?.filter(|row| {
            row.state == State::Claimed
                && row.owner == Some(self.owner)
                && row.deliveries == self.deliveries
        }))
    }
}

#[derive(Clone)]
pub enum Verdict {
    Ack,
    Release,
    Fail(String),
}

impl Verdict {
    pub fn fail(reason: &str) -> Self {
        Self::Fail(storable(reason))
    }
}

/// A caller's reason as every backend can store it: short, and without NUL.
fn storable(reason: &str) -> String {
    reason
        .chars()
        .take(1000)
        .map(|c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}

/// Settles every hand-out, or fails if one was taken away.
pub fn settle(tx: &mut Tx, tokens: &[Token], verdict: &Verdict) -> Step<()> {
    for token in tokens {
        let row = token.redeem(tx)?.ok_or(Error::ClaimLost)?;
        apply(tx, row, verdict)?;
    }
    Ok(())
}

/// Settles the hand-outs that are still held.
pub fn settle_held(tx: &mut Tx, tokens: &[Token], verdict: &Verdict) -> Step<()> {
    for token in tokens {
        if let Some(row) = token.redeem(tx)? {
            apply(tx, row, verdict)?;
        }
    }
    Ok(())
}

fn apply(tx: &mut Tx, mut row: Row, verdict: &Verdict) -> Step<()> {
    match verdict {
        Verdict::Ack => close(tx, row, State::Acked, Change::Drained),
        _ if is_discarded(tx, &row)? => remove(tx, row, Removal::Cancelled, DISCARDED),
        Verdict::Release => put_back(tx, row),
        Verdict::Fail(reason) => {
            row.failures = row.failures.saturating_add(1);
            if row.failures >= tx.policy()?.max_failures {
                return remove(tx, row, Removal::Dead, reason);
            }
            put_back(tx, Row { reason: Some(reason.clone()), ..row })
        }
    }
}

fn is_discarded(tx: &mut Tx, row: &Row) -> Step<bool> {
    let turn = match tx.memo.control(&row.context) {
        Some(control) => control.turn,
        None => tx.context(&row.context)?.control.turn,
    };
    Ok(turn.and_then(|turn| turn.stopped) >= Some(row.sequence))
}

/// Makes a row pending, in its old place.
pub fn put_back(tx: &mut Tx, row: Row) -> Step<()> {
    let was = row.state;
    let changed_at = if was == State::Pending { row.changed_at } else { tx.now };
    let row = Row { state: State::Pending, owner: None, changed_at, ..row };
    tx.update(was, &row)?;
    // The rest of a batch need not repeat what its first row did.
    let tier = Some((row.context.clone(), row.priority));
    if tx.rejoined != tier {
        let mut context = tx.context(&row.context)?;
        line::join(tx, &mut context, row.priority)?;
        tx.rejoined = tier;
    }
    tx.stir(&row.context)
}

/// Takes a row out of the queue undelivered.
pub fn remove(tx: &mut Tx, row: Row, removal: Removal, reason: &str) -> Step<()> {
    close(tx, Row { reason: Some(reason.into()), ..row }, removal.state(), Change::Removed(removal))
}

fn close(tx: &mut Tx, row: Row, state: State, change: Change) -> Step<()> {
    tx.will_write()?;
    tx.tell(&row, change, None)?;
    let size = if state.keeps_content() { row.size } else { 0 };
    tx.update(row.state, &Row { state, owner: None, changed_at: tx.now, size, ..row })
}

/// Settles what `owner`, or else anyone, has claimed in a context, and counts it.
pub fn seize(tx: &mut Tx, id: &ContextId, owner: Option<OwnerId>, verdict: &Verdict) -> Step<u64> {
    let mut walk = Walk::new(id.into(), State::Claimed, &Priority::ALL);
    let mut seized = 0;
    while let Some(row) = walk.next(tx)? {
        if owner.is_none() || row.owner == owner {
            apply(tx, row, verdict)?;
            seized += 1;
        }
    }
    Ok(seized)
}

/// Frees all that dead owners held, and counts the inputs.
pub fn recover(tx: &mut Tx) -> Step<u64> {
    let mut recovered = 0;
    for owner in tx.read().owners()? {
        if tx.is_alive(owner)? {
            continue;
        }
        tx.write()?.dismiss(owner)?;
        let now = tx.now;
        for context in tx.read().contexts(ContextScan::Held, now)? {
            if context.claimed > 0 {
                recovered += seize(tx, &context.id, Some(owner), &Verdict::fail(OWNER_DIED))?;
            }
            if context.control.turn.is_some_and(|turn| turn.owner == owner) {
                let context = tx.context(&context.id)?;
                end_turn(tx, context, &Ending::Failed(OWNER_DIED.into()))?;
            }
        }
    }
    Ok(recovered)
}

/// This repository's id, for a hand-out. A new owner clears away past ones, or they would pile up
/// where no reaper runs, as with one process for each drain.
pub fn enlist(tx: &mut Tx) -> Step<OwnerId> {
    let (owner, is_new) = tx.owner()?;
    if is_new {
        recover(tx)?;
    }
    Ok(owner)
}

/// A context, once nothing in it is held by the dead.
pub fn recovered(tx: &mut Tx, id: &ContextId) -> Step<ContextRow> {
    let context = tx.context(id)?;
    let orphaned_turn = match context.control.turn {
        Some(turn) => !tx.is_alive(turn.owner)?,
        None => false,
    };
    if context.claimed == 0 && !orphaned_turn {
        return Ok(context);
    }
    recover(tx)?;
    tx.context(id)
}

/// How a turn ends.
#[derive(Clone)]
pub enum Ending {
    Finished,
    /// To be resumed, after this delay.
    Suspended(Duration),
    /// To be resumed after a back-off.
    Failed(String),
}

impl Ending {
    pub fn failed(reason: &str) -> Self {
        Self::Failed(storable(reason))
    }
}

/// Ends the turn of a context, and puts the context back in line if it has work.
pub fn end_turn(tx: &mut Tx, mut context: ContextRow, ending: &Ending) -> Step<ContextRow> {
    let Some(turn) = context.control.turn else { return Ok(context) };
    // A command that was acked has had its effect, which may be this very crash.
    let command_ran = match turn.command {
        Some(sequence) => tx.read().row(sequence)?.is_none_or(|row| !row.state.is_live()),
        None => false,
    };
    let is_owed = context.control.unfinished && turn.stopped.is_none() && !command_ran;

    // A command that was not acked is pending again, and needs no more than that to be run.
    let mut control =
        Control { turn: None, unfinished: turn.command.is_none(), ..context.control.clone() };
    match ending {
        Ending::Failed(reason) if is_owed => {
            control.failures = control.failures.saturating_add(1);
            control.last_error = Some(reason.clone());
            // Counted from the start of the turn, so only one that fails quickly has to wait.
            let backoff = FIRST_BACKOFF * (1 << (control.failures - 1).min(16));
            control.retry_at =
                Some(time::after(turn.since.min(tx.now), backoff.min(LONGEST_BACKOFF)));
            if control.failures >= tx.policy()?.max_failures {
                control.paused =
                    Some(format!("{} turns failed in a row: {reason}", control.failures));
            }
        }
        Ending::Suspended(_) if is_owed => {}
        _ => control = Control { paused: control.paused, ..Control::default() },
    }
    if let Ending::Suspended(delay) = ending
        && !delay.is_zero()
    {
        control.suspended_until = Some(time::after(tx.now, *delay));
    }
    line::rejoin(tx, &mut context, control)?;
    // Whoever waits on the turn's signal has nothing left to wait for.
    tx.stir_here(&context.id);
    Ok(context)
}
