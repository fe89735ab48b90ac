use std::time::Duration;

use super::MessageQueueManager;
use crate::engine::{Wait, Want};
use crate::error::Result;
use crate::model::{ContextId, Contexts, QueuedInput, Stop};
use crate::ops;
use crate::rules::turn::Begun;
use crate::turn::{Admission, Turn};

/// # Turns
impl MessageQueueManager {
    /// Stores an input and, in the same step, begins a turn if its context is idle.
    ///
    /// The turn's seed is whatever waits there, which may be more or other than this input. A turn
    /// that is owed after a crash or a failure comes first, without waiting out its back-off.
    pub fn submit(&self, input: QueuedInput) -> Result<Admission> {
        Ok(match self.handle.run(ops::submit(input, self.turns))? {
            (_, Some(begun)) => Admission::Engaged(self.turn(begun, None)),
            (receipt, None) => Admission::Queued(receipt),
        })
    }

    pub(crate) fn turn(&self, begun: Begun, serves: Option<Contexts>) -> Turn {
        Turn::new(&self.handle, begun, serves, self.turns)
    }

    /// Begins a turn even if no input waits, for an agent that acts by itself. `None` if a turn is
    /// running, or the context is paused or suspended.
    pub fn begin_turn(&self, context: &ContextId) -> Result<Option<Turn>> {
        Ok(self.handle.run(ops::begin_turn(context.clone(), self.turns))?.map(|begun| self.turn(begun, None)))
    }

    /// Blocks until one of `contexts` has work and no running turn, and begins a turn there. The
    /// context that has waited longest goes first. `None` on time-out.
    pub fn next_turn(&self, contexts: impl Into<Contexts>, timeout: Duration) -> Result<Option<Turn>> {
        let contexts = contexts.into();
        let attempt = || self.handle.run(ops::next_turn(contexts.clone(), self.turns));
        let begun = Wait::new(contexts.clone(), Want::Turn, timeout).block(&self.handle, attempt)?;
        Ok(begun.map(|begun| self.turn(begun, Some(contexts))))
    }

    /// The Stop button, from any process: raises the signal of the context's current turn, which
    /// will not be resumed, and applies `stop` to the waiting input. True if a turn was running.
    pub fn interrupt(&self, context: &ContextId, stop: Stop) -> Result<bool> {
        self.handle.run(ops::interrupt(context.clone(), stop))
    }
}
