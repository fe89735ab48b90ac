use std::path::Path;

use uuid::Uuid;

use super::MessageQueueManager;
use crate::error::{Error, Result};
use crate::model::{ContextId, Edit, Filter, Policy, Priority, QueuedInput, Reaped, Released, State};
use crate::reaper;
use crate::repository::Commit;
use crate::rules::select::Purpose;
use crate::rules::{Step, Tx, control, reap};

/// # Control
impl MessageQueueManager {
    /// Cancels a pending input and erases its content. False if it is claimed, gone or unknown.
    pub fn remove(&self, uuid: Uuid) -> Result<bool> {
        self.handle.write_if_needed(Commit::Durable, move |tx| control::cancel(tx, uuid))
    }

    /// Changes a pending input, which keeps its uuid and sequence, and gives the new version. If a
    /// claim came first, fails with [`Error::WrongState`].
    pub fn edit(&self, uuid: Uuid, edit: Edit) -> Result<QueuedInput> {
        self.handle.write(Commit::Durable, move |tx| control::edit(tx, uuid, &edit))
    }

    /// Cancels the matching pending inputs and returns them, as an up-arrow key would.
    pub fn recall<P: Fn(&QueuedInput) -> bool>(&self, filter: &Filter<P>) -> Result<Vec<QueuedInput>> {
        self.take(Commit::Durable, filter, Priority::Later, Purpose::Recall, control::recall)
    }

    /// Cancels every pending input of a context, and counts them.
    pub fn clear(&self, context: &ContextId) -> Result<u64> {
        self.on_context(context, |tx, id| control::clear(tx, id, "cleared"))
    }

    /// Makes an unclaimed input whose content is kept pending again. It keeps its sequence, loses
    /// its failures and restarts its TTL. Caps apply as they do to a new input.
    pub fn requeue(&self, uuid: Uuid) -> Result<()> {
        self.handle.write(Commit::Durable, move |tx| control::requeue(tx, uuid))
    }

    /// Pauses a context, for every process and across restarts: it accepts input and hands out
    /// none. A running turn may finish.
    pub fn pause(&self, context: &ContextId) -> Result<()> {
        self.on_context(context, |tx, id| control::pause(tx, id, "paused on request"))
    }

    /// Lifts a context's pause, back-off or delay, and forgets its failed turns.
    pub fn resume(&self, context: &ContextId) -> Result<()> {
        self.on_context(context, control::resume)
    }

    /// Takes a context's claims and turn from an agent that is alive but hung, without a failure.
    /// Its next attempt to settle them fails.
    pub fn release(&self, context: &ContextId) -> Result<Released> {
        self.on_context(context, control::release)
    }

    /// Changes the stored policy, and gives the result. A lowered cap evicts nothing unless
    /// overflow is `DropOldest`, and then in the reaper.
    pub fn update_policy(&self, change: impl FnOnce(&mut Policy)) -> Result<Policy> {
        self.handle.write_alone(Commit::Durable, |tx| control::update_policy(tx, change))
    }

    /// Runs one pass of the reaper now: frees what dead owners held, expires, trims to a lowered
    /// cap, prunes history, and returns disk space. Other writers go on meanwhile.
    pub fn reap(&self) -> Result<Reaped> {
        reaper::pass(&self.handle, true)
    }

    /// Deletes every input in one state of history, and counts them. Their uuids are forgotten.
    pub fn purge(&self, state: State) -> Result<u64> {
        if state.is_live() {
            return Err(Error::Invalid(format!("{state} inputs cannot be purged; clear or release their context")));
        }
        reaper::repeat(&self.handle, move |tx| reap::purge(tx, state))
    }

    /// Writes a consistent copy of the whole database to a new file, while writers go on.
    pub fn backup(&self, to: impl AsRef<Path>) -> Result<()> {
        self.handle.check_caller()?;
        self.handle.repository.backup(to.as_ref())
    }

    pub(super) fn on_context<T, R>(&self, context: &ContextId, rule: R) -> Result<T>
    where
        T: Send + 'static,
        R: Fn(&mut Tx, &ContextId) -> Step<T> + Send + Sync + 'static,
    {
        self.handle.chores.run(&self.handle)?;
        let context = context.clone();
        self.handle.write(Commit::Durable, move |tx| rule(tx, &context))
    }
}
