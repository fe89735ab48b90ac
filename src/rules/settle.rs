//! The one settlement rule behind ack, release, fail, drop and an owner's death.

use super::walk::Walk;
use super::{Step, Tx, line};
use crate::error::Error;
use crate::model::{Change, ContextId, Priority, QueuedInput, Removal, State};
use crate::repository::{OwnerId, Row};

pub const UNREADABLE: &str = "the stored row cannot be read";
pub const DISCARDED: &str = "discarded by Stop";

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
            row.state == State::Claimed && row.owner == Some(self.owner) && row.deliveries == self.deliveries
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
pub fn storable(reason: &str) -> String {
    reason.chars().take(1000).map(|c| if c == '\0' { char::REPLACEMENT_CHARACTER } else { c }).collect()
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
    let turn = tx.control(&row.context)?.turn;
    Ok(turn.and_then(|turn| turn.stopped) >= Some(row.sequence))
}

/// Makes a row pending, in its old place.
pub fn put_back(tx: &mut Tx, row: Row) -> Step<()> {
    let was = row.state;
    let changed_at = if was == State::Pending { row.changed_at } else { tx.now };
    let row = Row { state: State::Pending, owner: None, changed_at, ..row };
    tx.update(was, &row)?;
    line::join(tx, &row.context, row.priority)?;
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
