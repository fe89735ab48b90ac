//! The one rule for the end of a turn, whether it finished, was suspended, failed or died.

use std::time::Duration;

use super::settle::storable;
use super::{Step, Tx, line};
use crate::model::time;
use crate::repository::{ContextRow, Control};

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
    let mut control = Control { turn: None, unfinished: turn.command.is_none(), ..context.control.clone() };
    match ending {
        Ending::Failed(reason) if is_owed => {
            control.failures = control.failures.saturating_add(1);
            control.last_error = Some(reason.clone());
            // Counted from the start of the turn, so only one that fails quickly has to wait.
            let backoff = FIRST_BACKOFF * (1 << (control.failures - 1).min(16));
            control.retry_at = Some(time::after(turn.since.min(tx.now), backoff.min(LONGEST_BACKOFF)));
            if control.failures >= tx.policy()?.max_failures {
                control.paused = Some(format!("{} turns failed in a row: {reason}", control.failures));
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
