use std::path::Path;

use uuid::Uuid;

use super::MessageQueueManager;
use crate::error::{Error, Result};
use crate::model::{ContextId, Contexts, Edit, Filter, Policy, QueuedInput, Reaped, Released, State};
use crate::rules::{Tx, reap};
use crate::{ops, reaper};

/// # Control
impl MessageQueueManager {
    /// Cancels a pending input and erases its content. False if it is claimed, gone or unknown.
    pub fn remove(&self, uuid: Uuid) -> Result<bool> {
        self.handle.run(ops::remove(uuid))
    }

    /// As [`remove`](Self::remove), by the input's [key](crate::InputBuilder::key). If it has not
    /// arrived, this gives true too, and for the retention period it will be taken for a duplicate.
    pub fn remove_by_key(&self, context: &ContextId, key: &str) -> Result<bool> {
        self.handle.run(ops::remove_by_key(context.clone(), context.uuid_of(key)?))
    }

    /// Changes or moves a pending input, which keeps its uuid and sequence, and gives the new version. If a
    /// claim came first, fails with [`Error::WrongState`].
    pub fn edit(&self, uuid: Uuid, edit: Edit) -> Result<QueuedInput> {
        self.handle.run(ops::edit(uuid, edit))
    }

    /// As [`edit`](Self::edit), by the input's [key](crate::InputBuilder::key).
    ///
    /// If it has not arrived and only the text changes, this gives `None`, and the input gets that
    /// text if it comes within the retention period. Until then history shows the text as expired.
    pub fn edit_by_key(&self, context: &ContextId, key: &str, edit: Edit) -> Result<Option<QueuedInput>> {
        self.handle.run(ops::edit_by_key(context.clone(), context.uuid_of(key)?, edit))
    }

    /// Cancels the matching pending inputs and returns them, as an up-arrow key would. After an
    /// [`Error::Storage`] they may have been cancelled all the same.
    pub fn recall<P: Fn(&QueuedInput) -> bool>(&self, filter: &Filter<P>) -> Result<Vec<QueuedInput>> {
        self.handle.run_here(ops::recall(filter.by_ref()))
    }

    /// Cancels every pending input of a context, due or not, and counts them.
    pub fn clear(&self, context: &ContextId) -> Result<u64> {
        self.handle.run(ops::clear(context.clone()))
    }

    /// Makes an unclaimed input whose content is kept pending again. It keeps its sequence and any due time, loses
    /// its failures and restarts its TTL. Caps apply as they do to a new input.
    pub fn requeue(&self, uuid: Uuid) -> Result<()> {
        self.handle.run(ops::requeue(uuid))
    }

    /// Pauses a context, or all with a prefix, for every process and across restarts: it accepts
    /// input and hands out none. A running turn may finish. A prefix covers new contexts too, until
    /// it or they are resumed.
    pub fn pause(&self, contexts: impl Into<Contexts>) -> Result<()> {
        self.handle.run(ops::pause(contexts.into()))
    }

    /// Lifts the pause, back-off or delay of a context, or of all with a prefix, and forgets the
    /// failures of its turn. It has nothing to do with [`Turn::is_resumed`](crate::Turn::is_resumed).
    #[doc(alias = "unpause")]
    pub fn resume(&self, contexts: impl Into<Contexts>) -> Result<()> {
        self.handle.run(ops::resume(contexts.into()))
    }

    /// Takes a context's claims and turn from an agent that is alive but hung, without a failure.
    /// Its next attempt to settle them fails. To give back a claim of your own, use [`Claim::release`](crate::Claim::release).
    #[doc(alias = "seize", alias = "revoke")]
    pub fn release(&self, context: &ContextId) -> Result<Released> {
        self.handle.run(ops::release(context.clone()))
    }

    /// Changes the stored policy, and gives the result. A lowered cap evicts nothing unless
    /// overflow is `DropOldest`, and then in the reaper.
    pub fn update_policy(&self, change: impl FnOnce(&mut Policy)) -> Result<Policy> {
        self.handle.run_here(ops::update_policy(change))
    }

    /// Runs one pass of the reaper now: frees what dead owners held, expires, trims to a lowered
    /// cap, prunes history, and returns disk space. Other writers go on meanwhile.
    pub fn reap(&self) -> Result<Reaped> {
        reaper::pass(&self.handle, true, &|| Some(self.handle.deadline()))
    }

    /// Deletes every input in one state of history, and counts them. Their uuids are forgotten.
    pub fn purge(&self, state: State) -> Result<u64> {
        if state.is_live() {
            return Err(Error::Invalid(format!("{state} inputs cannot be purged; clear or release their context")));
        }
        reaper::repeat(&self.handle, move |tx: &mut Tx| reap::purge(tx, state), &|| Some(self.handle.deadline()))
    }

    /// Counts every context's inputs afresh and offers it to the workers, which mends what
    /// [`check`](Self::check) reports of wrong counts. Other writers wait meanwhile.
    pub fn repair(&self) -> Result<()> {
        self.handle.run(ops::repair())
    }

    /// Writes a consistent copy of the whole database to a new file, while writers go on.
    pub fn backup(&self, to: impl AsRef<Path>) -> Result<()> {
        self.handle.check_caller()?;
        self.handle.repository.backup(to.as_ref())
    }
}
