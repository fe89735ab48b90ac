use std::path::PathBuf;
use std::time::Duration;

use uuid::Uuid;

use super::{Claim, Turn, blocking, wait};
use crate::engine::{Wait, Want};
use crate::error::Result;
use crate::manager::claim_wait;
use crate::model::{
    ContextId, Contexts, Edit, Filter, Policy, Priority, QueuedInput, Reaped, Receipt, Record, Released, State, Stats,
    Stop,
};
use crate::turn::Admission;

/// The async form of [`crate::MessageQueueManager`]. Clones share one repository.
#[derive(Debug, Clone)]
pub struct MessageQueueManager(crate::MessageQueueManager);

impl From<crate::MessageQueueManager> for MessageQueueManager {
    fn from(mut queue: crate::MessageQueueManager) -> Self {
        queue.handle.never_blocks = true;
        Self(queue)
    }
}

/// Async twins of calls that hand nothing out. An argument after `&` is cloned for the trip.
macro_rules! twins {
    ($(
        fn $name:ident $(<$predicate:ident>)? ($(& $lent:ident: $lent_type:ty)? ; $($given:ident: $given_type:ty),*)
            -> $result:ty;
    )*) => {$(
        #[doc = concat!("See [`crate::MessageQueueManager::", stringify!($name), "`].")]
        pub async fn $name $(<$predicate: Fn(&QueuedInput) -> bool + Clone + Send + 'static>)? (
            &self, $($lent: &$lent_type,)? $($given: $given_type),*
        ) -> Result<$result> {
            $(let $lent = $lent.clone();)?
            self.call(move |queue| queue.$name($(&$lent,)? $($given),*)).await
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

    async fn hand_out<T: Send + 'static>(
        &self,
        work: impl FnOnce(&crate::MessageQueueManager) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let queue = self.0.clone();
        self.0.handle.hand_outs.run(move || work(&queue)).await
    }

    /// See [`crate::MessageQueueManager::claim`].
    pub async fn claim<P>(&self, filter: &Filter<P>, max_priority: Priority) -> Result<Claim>
    where
        P: Fn(&QueuedInput) -> bool + Clone + Send + 'static,
    {
        let filter = filter.clone();
        self.hand_out(move |queue| queue.claim(&filter, max_priority).map(Claim)).await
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
        let (queue, filter, handle) = (self.0.clone(), filter.clone(), &self.0.handle);
        let claim = wait(handle, true, claim_wait(&filter, max_priority, timeout), move || {
            queue.try_claim(&filter, max_priority)
        })
        .await?;
        Ok(Claim(claim.unwrap_or_else(|| crate::Claim::new(handle, None))))
    }

    /// See [`crate::MessageQueueManager::submit`].
    pub async fn submit(&self, input: QueuedInput) -> Result<Admission<Turn>> {
        Ok(self.hand_out(move |queue| queue.admit(input)).await?.map(Turn::new))
    }

    /// See [`crate::MessageQueueManager::begin_turn`].
    pub async fn begin_turn(&self, context: &ContextId) -> Result<Option<Turn>> {
        let context = context.clone();
        Ok(self.hand_out(move |queue| queue.try_begin_turn(&context)).await?.map(Turn::new))
    }

    /// See [`crate::MessageQueueManager::next_turn`].
    pub async fn next_turn(&self, contexts: impl Into<Contexts>, timeout: Duration) -> Result<Option<Turn>> {
        let (queue, contexts) = (self.0.clone(), contexts.into());
        let waiting = Wait::new(contexts.clone(), Want::Turn, timeout);
        Ok(wait(&self.0.handle, true, waiting, move || queue.try_next_turn(&contexts)).await?.map(Turn::new))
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
        fn enqueue(; input: QueuedInput) -> Receipt;
        fn enqueue_all(; inputs: Vec<QueuedInput>) -> Vec<Receipt>;
        fn interrupt(&context: ContextId; stop: Stop) -> bool;
        fn remove(; uuid: Uuid) -> bool;
        fn edit(; uuid: Uuid, edit: Edit) -> QueuedInput;
        fn recall<P>(&filter: Filter<P>;) -> Vec<QueuedInput>;
        fn clear(&context: ContextId;) -> u64;
        fn requeue(; uuid: Uuid) -> ();
        fn pause(&context: ContextId;) -> ();
        fn resume(&context: ContextId;) -> ();
        fn release(&context: ContextId;) -> Released;
        fn update_policy(; change: impl FnOnce(&mut Policy) + Send + 'static) -> Policy;
        fn reap(;) -> Reaped;
        fn purge(; state: State) -> u64;
        fn peek<P>(&filter: Filter<P>;) -> Option<QueuedInput>;
        fn list_by_max_priority<P>(&filter: Filter<P>; max_priority: Priority) -> Vec<QueuedInput>;
        fn snapshot(;) -> Vec<QueuedInput>;
        fn status(; uuid: Uuid) -> Option<Record>;
        fn depth(&context: ContextId;) -> u64;
        fn size(;) -> u64;
        fn stats(;) -> Stats;
        fn policy(;) -> Policy;
        fn check(;) -> Vec<String>;
    }
}
