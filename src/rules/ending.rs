//! The one rule for the end of a turn, whether it finished, was suspended, failed or died.

use std::time::Duration;

use super::settle::storable;
use super::{Step, Tx, ready_queue};
use crate::model::{ContextId, time};
use crate::repository::{Delay, OwedTurn, Scan};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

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

impl OwedTurn {
    /// The same turn, with no failures.
    pub(super) fn forgiven(self) -> Self {
        Self { id: self.id, since: self.since, command: self.command, ..Self::default() }
    }
}

/// Ends the running turn of a context, and puts the context in the ready queue if it has work.
pub fn end_turn(tx: &mut Tx, id: &ContextId, ending: &Ending) -> Step<()> {
    let (Some(turn), mut owed) = (tx.control(id)?.running, tx.control(id)?.owed.clone()) else { return Ok(()) };
    // A command that was acked has had its effect, which may be this very crash.
    if let Some(command) = owed.as_ref().and_then(|owed| owed.command)
        && !tx.rows(Scan::Sequences(&[command]), 1)?.iter().any(|row| row.state.is_live())
    {
        owed = None;
    }
    let (now, max_failures) = (tx.now, tx.policy()?.max_failures);
    let control = tx.control_mut(id)?;
    control.running = None;
    control.owed = owed.filter(|_| turn.stopped.is_none() && !matches!(ending, Ending::Finished));
    match (ending, &mut control.owed) {
        (Ending::Failed(reason), Some(owed)) => {
            owed.errors = owed.errors.saturating_add(1);
            owed.last_error = Some(reason.clone());
            // Counted from the start of the turn, so only one that fails quickly has to wait.
            let backoff = FIRST_BACKOFF * (1 << (owed.errors - 1).min(16));
            let until = time::after(turn.since.min(now), backoff.min(LONGEST_BACKOFF));
            control.delay = Some(Delay { since: now, until, is_back_off: true });
            if owed.errors >= max_failures {
                control.paused = Some(format!("{} turns failed in a row: {reason}", owed.errors));
            }
        }
        (Ending::Suspended(delay), _) if !delay.is_zero() => {
            control.delay = Some(Delay { since: now, until: time::after(now, *delay), is_back_off: false });
        }
        _ => {}
    }
    // Whoever waits on the turn's signal has nothing left to wait for.
    tx.wake_here(id);
    ready_queue::rejoin(tx, id)
}
