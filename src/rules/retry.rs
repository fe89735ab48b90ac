//! When failed work is tried again, and when it is given up. Inputs and turns share these rules.
//!
//! Errors are bounded by time, since their cause is usually outside and passes. Crashes are bounded
//! by count, since their cause may be the work itself.

use std::time::Duration;

use super::cursor::Cursor;
use super::{Step, Tx};
use crate::model::{Policy, Priority, State, time};
use crate::repository::{ContextRow, ContextScan, Delay, Millis, OwnerId, Row};

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
pub const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

/// How long a new suspect runs before another may begin beside it.
const FIRST_ISOLATION: Duration = Duration::from_secs(60);

/// A wait that was set up to this far in the future is put down to another host's clock.
pub const CLOCK_SKEW: Millis = 1000;

/// When to try again after this many errors. It counts from the hand-out, so only work that fails
/// quickly has to wait.
pub fn back_off(errors: u32, handed_out: Millis, now: Millis) -> Millis {
    let span = FIRST_BACK_OFF * (1 << errors.saturating_sub(1).min(16));
    time::after(handed_out.min(now), span.min(LONGEST_BACK_OFF))
}

/// Notes an error in `failing_since`, and says whether it is time to give up.
pub fn is_hopeless(policy: &Policy, errors: u32, failing_since: &mut Option<Millis>, now: Millis) -> bool {
    let since = *failing_since.insert(failing_since.map_or(now, |since| since.min(now)));
    errors >= policy.max_failures && time::after(since, policy.retry_for) <= now
}

/// Whether work with this many failures may be their cause. Two say so, or one if the second would
/// be its last.
pub fn is_suspect(policy: &Policy, failures: u32) -> bool {
    failures >= policy.max_failures.saturating_sub(1).clamp(1, 2)
}

/// What else a process was doing when some work crashed in it.
#[derive(Clone, Copy, PartialEq)]
pub enum Company {
    /// Nothing that can have been the cause.
    None,
    /// Other work, with at most one suspect in all.
    Bystanders,
    /// It ran several suspects, any of which may have been the cause.
    Suspects,
}

/// Whether one more crash is the last for work that has had `crashes`. A death takes innocent work
/// with it, so it is blamed only on work that ran alone, or was the only suspect.
pub fn is_poison(policy: &Policy, crashes: u32, company: Company) -> bool {
    let is_to_blame = company == Company::None || (company == Company::Bystanders && is_suspect(policy, crashes));
    crashes.saturating_add(1) >= policy.max_failures && is_to_blame
}

/// Whether work with this many crashes must wait, because it is a suspect and this owner is running
/// another. One at a time, the innocent finish and only the guilty one reaches the limit.
pub fn must_wait_for_suspect(tx: &mut Tx, crashes: u32) -> Step<bool> {
    if crashes == 0 || !is_suspect(&tx.policy()?, crashes) {
        return Ok(false);
    }
    if let Some(known) = tx.runs_suspect {
        return Ok(known);
    }
    let found = runs_suspect(tx)?;
    Ok(*tx.runs_suspect.insert(found))
}

/// A suspect may be waiting for a person, or for another suspect, so it keeps the others out only for a
/// while. That doubles with each crash, so that a slow poison too comes to crash by itself.
fn runs_suspect(tx: &mut Tx) -> Step<bool> {
    let (now, owner) = (tx.now, super::owners::new_holder(tx)?.owner);
    Ok(suspects(tx, owner)?.iter().any(|suspect| {
        let span = FIRST_ISOLATION * (1 << suspect.crashes.saturating_sub(2).min(16));
        still_to_come(suspect.since, time::after(suspect.since, span), now).is_some()
    }))
}

/// A turn or a claimed input that may be poison.
pub struct Suspect {
    crashes: u32,
    /// When it was handed out.
    since: Millis,
}

/// The suspects that an owner holds.
pub fn suspects(tx: &mut Tx, owner: OwnerId) -> Step<Vec<Suspect>> {
    let (policy, mut found) = (tx.policy()?, Vec::new());
    for ContextRow { id, control, .. } in tx.contexts(ContextScan::Held(Some(owner)))? {
        let turn = control.running.filter(|turn| turn.holder.owner == owner).zip(control.owed);
        let turn = turn.map(|(turn, owed)| Suspect { crashes: owed.crashes, since: turn.since });
        found.extend(turn.filter(|turn| is_suspect(&policy, turn.crashes)));
        let is_suspect_claim = |row: &Row| {
            row.turn.is_none() && row.holder.is_some_and(|by| by.owner == owner) && is_suspect(&policy, row.crashes)
        };
        let mut claimed = Cursor::within(tx, &id, State::Claimed, Priority::Later)?;
        while let Some(row) = claimed.find(tx, is_suspect_claim)? {
            found.push(Suspect { crashes: row.crashes, since: row.changed_at });
        }
    }
    Ok(found)
}

/// The end of a wait that is not over. A clock that has stepped back past its start ends it, since
/// it would otherwise last for longer than its span.
fn still_to_come(since: Millis, until: Millis, now: Millis) -> Option<Millis> {
    (since <= now.saturating_add(CLOCK_SKEW) && now < until).then_some(until)
}

impl Delay {
    pub(super) fn end(self, now: Millis) -> Option<Millis> {
        still_to_come(self.since, self.until, now)
    }
}

impl Row {
    /// How many of its failures were errors.
    pub(super) fn errors(&self) -> u32 {
        self.failures.saturating_sub(self.crashes)
    }

    /// When its back-off ends, if it is backing off.
    pub(super) fn back_off_end(&self, now: Millis) -> Option<Millis> {
        still_to_come(self.changed_at, self.retry_at?, now)
    }
}
