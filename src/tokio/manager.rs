use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use uuid::Uuid;

use super::{Claim, Serve, Transaction, Turn, blocking};
use crate::engine::{Wait, Want};
use crate::error::{Error, Result};
use crate::manager::{claim_wait, next_events};
use crate::model::{
    ContextId, ContextStats, Contexts, Edit, EventCursor, Filter, LoggedEvent, Policy, Priority, QueuedInput, Reaped,
    Receipt, Record, Released, State, Stats, Stop, TurnId,
};
use crate::ops;
use crate::sync::lock;
use crate::turn::Admission;

/// The async form of [`crate::MessageQueueManager`]. Clones share one repository.
#[derive(Debug, Clone)]
pub struct MessageQueueManager(crate::MessageQueueManager, Arc<tokio::sync::Mutex<()>>);

impl From<crate::MessageQueueManager> for MessageQueueManager {
    fn from(mut queue: crate::MessageQueueManager) -> Self {
        queue.handle.never_blocks = true;
        Self(queue, Arc::default())
    }
}

/// Async twins of blocking calls, each run by `$how`. An argument after `&` is cloned for the trip.
macro_rules! twins {
    (@ write $self:ident $name:ident $($lent:ident)?; $($given:ident),*) => {
        $self.0.handle.run_async(ops::$name($($lent,)? $($given),*))
    };
    (@ $how:ident $self:ident $name:ident $($lent:ident)?; $($given:ident),*) => {
        $self.$how(move |queue| queue.$name($(&$lent,)? $($given),*))
    };
    ($(
        $how:ident $name:ident $(<$predicate:ident>)?
            ($(& $lent:ident: $lent_type:ty)? ; $($given:ident: $given_type:ty),*) -> $result:ty;
    )*) => {$(
        #[doc = concat!("See [`crate::MessageQueueManager::", stringify!($name), "`].")]
        pub async fn $name $(<$predicate: Fn(&QueuedInput) -> bool + Clone + Send + 'static>)? (
            &self, $($lent: &$lent_type,)? $($given: $given_type),*
        ) -> Result<$result> {
            $(let $lent = $lent.clone();)?
            twins!(@ $how self $name $($lent)?; $($given),*).await
        }
    )*};
}

impl MessageQueueManager {
    /// Opens a SQLite file, or creates it, with the defaults.
    pub async fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        Self::open_with(move || crate::MessageQueueManager::open(path)).await
    }

    /// Opens a queue in any other way, off the runtime's threads.
    pub async fn open_with(open: impl FnOnce() -> Result<crate::MessageQueueManager> + Send + 'static) -> Result<Self> {
        blocking(move || open().map(Self::from)).await
    }

    /// The manager underneath, for listeners and metrics, which do not block. Its other calls do.
    pub fn as_sync(&self) -> &crate::MessageQueueManager {
        &self.0
    }

    /// Runs any blocking calls off the runtime's threads, such as a walk through
    /// [`list`](crate::MessageQueueManager::list).
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&crate::MessageQueueManager) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let queue = self.0.clone();
        blocking(move || work(&queue)).await
    }

    /// Runs a short read on one of the queue's own threads.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&crate::MessageQueueManager) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let queue = self.0.clone();
        self.0.handle.offload(move |_| work(&queue)).await
    }

    /// Runs work of many commits. Such calls take turns, so that those which wait hold no thread.
    async fn maintain<T: Send + 'static>(
        &self,
        work: impl FnOnce(&crate::MessageQueueManager) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = tokio::time::timeout_at(self.0.handle.deadline().into(), self.1.clone().lock_owned());
        let turn = turn.await.map_err(|_| Error::Busy)?;
        self.call(move |queue| (work(queue), drop(turn)).0).await
    }

    /// See [`crate::MessageQueueManager::claim`].
    pub async fn claim<P>(&self, filter: &Filter<P>, max_priority: Priority) -> Result<Claim>
    where
        P: Fn(&QueuedInput) -> bool + Clone + Send + 'static,
    {
        let handed = self.0.handle.run_async(ops::claim(filter.clone(), max_priority)).await?;
        Ok(Claim(crate::Claim::new(&self.0.handle, handed.into_ready(), None)))
    }

    /// See [`crate::MessageQueueManager::wait_and_claim`].
    pub async fn wait_and_claim<P>(
        &self,
        filter: &Filter<P>,
        max_priority: Priority,
        timeout: Duration,
    ) -> Result<Claim>
    where
        P: Fn(&QueuedInput) -> bool + Clone + Send + 'static,
    {
        let (handle, wait, filter) = (&self.0.handle, claim_wait(filter, max_priority, timeout), filter.clone());
        let attempt = move || handle.run_async(ops::claim(filter.clone(), max_priority));
        Ok(Claim(crate::Claim::new(handle, wait.suspend(handle, attempt).await?, None)))
    }

    /// See [`crate::MessageQueueManager::transaction`].
    pub fn transaction(&self) -> Transaction {
        Transaction(self.0.transaction())
    }

    /// See [`crate::MessageQueueManager::serve`].
    pub fn serve<'a>(&self, contexts: impl Into<Contexts>) -> Serve<'a> {
        Serve::new(&self.0.handle, contexts.into(), self.0.turns)
    }

    /// See [`crate::MessageQueueManager::submit`].
    pub async fn submit(&self, input: QueuedInput) -> Result<Admission<Turn>> {
        let crate::MessageQueueManager { handle, turns } = &self.0;
        let (receipt, engaged) = handle.run_async(ops::submit(input, *turns)).await?;
        let turn = Turn::settled(crate::Turn::engaged(handle, engaged, *turns)).await?;
        Ok(turn.map_or(Admission::Queued(receipt), |turn| Admission::Engaged(Turn(turn.0.used()))))
    }

    /// See [`crate::MessageQueueManager::begin_turn`].
    pub async fn begin_turn(&self, context: &ContextId) -> Result<Option<Turn>> {
        let crate::MessageQueueManager { handle, turns } = &self.0;
        let begun = handle.run_async(ops::begin_turn(context.clone(), *turns)).await?;
        Ok(begun.map(|begun| Turn(crate::Turn::new(handle, begun, None, *turns).used())))
    }

    /// See [`crate::MessageQueueManager::next_turn`].
    pub async fn next_turn(&self, contexts: impl Into<Contexts>, timeout: Duration) -> Result<Option<Turn>> {
        let turn = Turn::next(&self.0.handle, contexts.into(), self.0.turns, timeout).await?;
        Ok(turn.map(|turn| Turn(turn.0.used())))
    }

    /// See [`crate::MessageQueueManager::interrupt`].
    pub async fn interrupt(&self, contexts: impl Into<Contexts>, stop: Stop) -> Result<bool> {
        self.0.handle.run_async(ops::interrupt(contexts.into(), None, stop)).await
    }

    /// See [`crate::MessageQueueManager::interrupt_turn`].
    pub async fn interrupt_turn(&self, context: &ContextId, turn: TurnId, stop: Stop) -> Result<bool> {
        self.0.handle.run_async(ops::interrupt(context.into(), Some(turn), stop)).await
    }

    /// See [`crate::MessageQueueManager::pause`].
    pub async fn pause(&self, contexts: impl Into<Contexts>) -> Result<()> {
        self.0.handle.run_async(ops::pause(contexts.into())).await
    }

    /// See [`crate::MessageQueueManager::resume`].
    pub async fn resume(&self, contexts: impl Into<Contexts>) -> Result<()> {
        self.0.handle.run_async(ops::resume(contexts.into())).await
    }

    /// See [`crate::MessageQueueManager::remove_by_key`].
    pub async fn remove_by_key(&self, context: &ContextId, key: &str) -> Result<bool> {
        self.0.handle.run_async(ops::remove_by_key(context.clone(), context.uuid_of(key)?)).await
    }

    /// See [`crate::MessageQueueManager::edit_by_key`].
    pub async fn edit_by_key(&self, context: &ContextId, key: &str, edit: Edit) -> Result<Option<QueuedInput>> {
        self.0.handle.run_async(ops::edit_by_key(context.clone(), context.uuid_of(key)?, edit)).await
    }

    /// See [`crate::MessageQueueManager::status_by_key`].
    pub async fn status_by_key(&self, context: &ContextId, key: &str) -> Result<Option<Record>> {
        self.status(context.uuid_of(key)?).await
    }

    /// See [`crate::MessageQueueManager::follow`]. Dropping the future leaves the cursor as it was.
    pub async fn follow(
        &self,
        contexts: impl Into<Contexts>,
        cursor: &mut EventCursor,
        timeout: Duration,
    ) -> Result<Vec<LoggedEvent>> {
        let (handle, shared) = (&self.0.handle, Arc::new((contexts.into(), Mutex::new(*cursor))));
        let attempt = || {
            let shared = shared.clone();
            handle.offload(move |engine| next_events(engine, &shared.0, &mut lock(&shared.1)))
        };
        let events = Wait::new(Contexts::All, Want::Events, timeout).suspend(handle, attempt).await?;
        *cursor = *lock(&shared.1);
        Ok(events.unwrap_or_default())
    }

    /// See [`crate::MessageQueueManager::history`].
    pub async fn history(&self, contexts: impl Into<Contexts>, after: u64, limit: usize) -> Result<Vec<Record>> {
        let contexts = contexts.into();
        self.call(move |queue| queue.history(contexts, after, limit)).await
    }

    /// See [`crate::MessageQueueManager::backup`].
    pub async fn backup(&self, to: impl Into<PathBuf>) -> Result<()> {
        let to = to.into();
        self.call(move |queue| queue.backup(to)).await
    }

    twins! {
        write enqueue(; input: QueuedInput) -> Receipt;
        write enqueue_all(; inputs: Vec<QueuedInput>) -> Vec<Receipt>;
        write remove(; uuid: Uuid) -> bool;
        write edit(; uuid: Uuid, edit: Edit) -> QueuedInput;
        write recall<P>(&filter: Filter<P>;) -> Vec<QueuedInput>;
        write clear(&context: ContextId;) -> u64;
        write requeue(; uuid: Uuid) -> ();
        write release(&context: ContextId;) -> Released;
        write update_policy(; change: impl FnOnce(&mut Policy) + Send + 'static) -> Policy;
        write repair(;) -> ();
        maintain reap(;) -> Reaped;
        maintain purge(; state: State) -> u64;
        call peek<P>(&filter: Filter<P>;) -> Option<QueuedInput>;
        call list_by_max_priority<P>(&filter: Filter<P>; max_priority: Priority) -> Vec<QueuedInput>;
        call snapshot(;) -> Vec<QueuedInput>;
        read status(; uuid: Uuid) -> Option<Record>;
        read depth(&context: ContextId;) -> u64;
        read context_stats(&context: ContextId;) -> ContextStats;
        call size(;) -> u64;
        call stats(;) -> Stats;
        read event_cursor(;) -> EventCursor;
        read policy(;) -> Policy;
        call check(;) -> Vec<String>;
    }
}
