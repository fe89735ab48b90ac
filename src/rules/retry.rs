//! When failed work is tried again, and when it is given up. Inputs and turns share these rules.
//!
//! Errors are bounded by time, since their cause is usually outside and passes. Crashes are bounded
//! by count, since their cause may be the work itself.

use std::time::Duration;

use super::cursor::Cursor;
use super::{Step, Tx};
use crate::model::{Policy, Priority, State, time};
use crate::repository::{ContextScan, Delay, Millis, Row};

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(60);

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

/// Whether one more crash is the last for work that has had `crashes`. A death takes innocent work
/// with it, so it is blamed only on a suspect, or on work that `was_alone`.
pub fn is_poison(policy: &Policy, crashes: u32, was_alone: bool) -> bool {
    crashes.saturating_add(1) >= policy.max_failures && (was_alone || is_suspect(policy, crashes))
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

fn runs_suspect(tx: &mut Tx) -> Step<bool> {
    let (policy, owner) = (tx.policy()?, super::owners::new_holder(tx)?.owner);
    for context in tx.contexts(ContextScan::Held(Some(owner)))? {
        let is_own_turn = context.control.running.is_some_and(|turn| turn.holder.owner == owner);
        if is_own_turn && context.control.owed.is_some_and(|owed| is_suspect(&policy, owed.crashes)) {
            return Ok(true);
        }
        let is_suspect_claim = |row: &Row| {
            row.turn.is_none() && row.holder.is_some_and(|by| by.owner == owner) && is_suspect(&policy, row.crashes)
        };
        if Cursor::within(tx, &context.id, State::Claimed, Priority::Later)?.find(tx, is_suspect_claim)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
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
    /// When its back-off ends, if it is backing off.
    pub(super) fn back_off_end(&self, now: Millis) -> Option<Millis> {
        still_to_come(self.changed_at, self.retry_at?, now)
    }
}
