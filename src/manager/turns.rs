use std::time::Duration;

use super::MessageQueueManager;
use crate::engine::{Wait, Want};
use crate::error::Result;
use crate::model::{ContextId, Contexts, QueuedInput, Stop};
use crate::repository::Commit;
use crate::rules::enqueue::enqueue;
use crate::rules::{Attempt, control, turn};
use crate::turn::{Admission, Turn};

/// # Turns
impl MessageQueueManager {
    /// Stores an input and, in the same step, begins a turn if its context is idle.
    ///
    /// The turn's seed is whatever waits there, which may be more or other than this input. A turn
    /// that is owed after a crash or a failure comes first, without waiting out its back-off.
    pub fn submit(&self, input: QueuedInput) -> Result<Admission> {
        Ok(self.admit(input)?.map(Turn::delivered))
    }

    pub(crate) fn admit(&self, input: QueuedInput) -> Result<Admission> {
        self.handle.chores.run(&self.handle)?;
        let options = self.handle.turns;
        let (receipt, begun) = self.handle.write(Commit::Durable, move |tx| {
            Ok((enqueue(tx, &input)?, turn::engage(tx, &input.context, &options, false)?))
        })?;
        Ok(match begun {
            Some(begun) => Admission::Engaged(Turn::new(&self.handle, begun, None)),
            None => Admission::Queued(receipt),
        })
    }

    /// Begins a turn even if no input waits, for an agent that acts by itself. `None` if a turn is
    /// running, or the context is paused or suspended.
    pub fn begin_turn(&self, context: &ContextId) -> Result<Option<Turn>> {
        Ok(self.try_begin_turn(context)?.map(Turn::delivered))
    }

    pub(crate) fn try_begin_turn(&self, context: &ContextId) -> Result<Option<Turn>> {
        self.handle.chores.run(&self.handle)?;
        let (context, options) = (context.clone(), self.handle.turns);
        let begun = self.handle.write(Commit::Lazy, move |tx| turn::engage(tx, &context, &options, true))?;
        Ok(begun.map(|begun| Turn::new(&self.handle, begun, None)))
    }

    /// Blocks until one of `contexts` has work and no running turn, and begins a turn there. The
    /// context that has waited longest goes first. `None` on time-out.
    pub fn next_turn(&self, contexts: impl Into<Contexts>, timeout: Duration) -> Result<Option<Turn>> {
        let contexts = contexts.into();
        let wait = Wait::new(contexts.clone(), Want::Turn, timeout);
        Ok(wait.block(&self.handle, || self.try_next_turn(&contexts))?.map(Turn::delivered))
    }

    pub(crate) fn try_next_turn(&self, contexts: &Contexts) -> Result<Attempt<Turn>> {
        self.handle.chores.run(&self.handle)?;
        let (named, options) = (contexts.clone(), self.handle.turns);
        let attempt = self.handle.write_if_needed(Commit::Lazy, move |tx| turn::next(tx, &named, &options))?;
        Ok(attempt.map(|begun| Turn::new(&self.handle, begun, Some(contexts.clone()))))
    }

    /// The Stop button, from any process: raises the signal of the context's current turn, which
    /// will not be resumed, and applies `stop` to the waiting input. True if a turn was running.
    pub fn interrupt(&self, context: &ContextId, stop: Stop) -> Result<bool> {
        self.on_context(context, move |tx, id| control::interrupt(tx, id, stop))
    }
}
