use std::time::Duration;

use super::MessageQueueManager;
use crate::engine::{Wait, Want};
use crate::error::Result;
use crate::model::{ContextId, Contexts, QueuedInput, Stop, TurnId};
use crate::ops;
use crate::serve::Serve;
use crate::turn::{Admission, Turn};

/// # Turns
impl MessageQueueManager {
    /// Runs a handler for each turn of `contexts`, several at once, until it is shut down.
    ///
    /// ```no_run
    /// # let queue = midturn::MessageQueueManager::open("agent.db")?;
    /// queue.serve(midturn::Contexts::prefix("chat/")?).concurrency(32).run(|turn| {
    ///     let seed = turn.take_seed();
    ///     let message = midturn::prompt::merge(seed.inputs());
    ///     println!("{} {:?}", message.text, message.attachments);
    ///     Ok(seed.ack()?)
    /// })?;
    /// # Ok::<(), midturn::Error>(())
    /// ```
    pub fn serve(&self, contexts: impl Into<Contexts>) -> Serve {
        Serve::new(&self.handle, contexts.into(), self.turns)
    }

    /// Stores an input and, in the same step, begins a turn if its context is idle. With a debounce
    /// it keeps the context and blocks until that has passed.
    ///
    /// The turn's seed is whatever waits there, which may be more or other than this input. A turn
    /// that is owed after a crash or a failure comes first. Input that starts a turn ends its back-off.
    pub fn submit(&self, input: QueuedInput) -> Result<Admission> {
        let (receipt, engaged) = self.handle.run(ops::submit(input, self.turns))?;
        let turn = Turn::settled(Turn::engaged(&self.handle, engaged, self.turns))?;
        Ok(turn.map_or(Admission::Queued(receipt), |turn| Admission::Engaged(turn.used())))
    }

    /// Begins a turn even if no input waits, for an agent that acts by itself. `None` if a turn is
    /// running, or the context is paused or suspended.
    pub fn begin_turn(&self, context: &ContextId) -> Result<Option<Turn>> {
        let begun = self.handle.run(ops::begin_turn(context.clone(), self.turns))?;
        Ok(begun.map(|begun| Turn::new(&self.handle, begun, None, self.turns).used()))
    }

    /// Blocks until one of `contexts` has work and no running turn, and begins a turn there. The
    /// context that has waited longest goes first. `None` on time-out.
    pub fn next_turn(&self, contexts: impl Into<Contexts>, timeout: Duration) -> Result<Option<Turn>> {
        let contexts = contexts.into();
        let attempt = || self.handle.run(ops::next_turn(contexts.clone(), self.turns));
        let begun = Wait::new(contexts.clone(), Want::Turn(self.turns), timeout).block(&self.handle, attempt)?;
        Ok(begun.map(|begun| Turn::new(&self.handle, begun, Some(contexts), self.turns).used()))
    }

    /// The Stop button, from any process, for a context or all with a prefix. True if there was a
    /// turn to stop.
    ///
    /// It raises the signal of a running turn, which will not be resumed, and gives up one that is
    /// suspended or backing off. Then it applies `stop` to the waiting input.
    pub fn interrupt(&self, contexts: impl Into<Contexts>, stop: Stop) -> Result<bool> {
        self.handle.run(ops::interrupt(contexts.into(), None, stop))
    }

    /// As [`interrupt`](Self::interrupt), but it does nothing unless `turn` is still the context's.
    /// So a Stop that comes late or twice spares the next turn.
    pub fn interrupt_turn(&self, context: &ContextId, turn: TurnId, stop: Stop) -> Result<bool> {
        self.handle.run(ops::interrupt(context.into(), Some(turn), stop))
    }
}
