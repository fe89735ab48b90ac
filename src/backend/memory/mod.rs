//! A repository that keeps everything in memory.

mod tables;
mod tx;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use self::tables::Tables;
use self::tx::Transaction;
use crate::error::Result;
use crate::repository::{MessageQueueRepository, OwnerId, ReadTx, Topic, Waker, WritePlan, WriteTx};
use crate::sync::lock;

/// A repository that lives only as long as the process. It has no `ack_with` and no backup.
pub struct InMemoryRepository {
    shared: Arc<Shared>,
    owner: OwnerId,
}

#[derive(Default)]
struct Shared {
    tables: RwLock<Tables>,
    /// How many owners there have been.
    opened: AtomicI64,
    /// The owners that are alive, each with its subscriptions.
    open: Mutex<HashMap<OwnerId, Vec<(Topic, Waker)>>>,
}

impl InMemoryRepository {
    /// An empty repository.
    pub fn new() -> Self {
        Self::on(Arc::default())
    }

    /// Another owner of the same data, as a second process would be of one file.
    pub fn reopen(&self) -> Self {
        Self::on(self.shared.clone())
    }

    fn on(shared: Arc<Shared>) -> Self {
        let owner = OwnerId(shared.opened.fetch_add(1, Ordering::Relaxed));
        lock(&shared.open).insert(owner, Vec::new());
        Self { shared, owner }
    }
}

impl MessageQueueRepository for InMemoryRepository {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTx)) -> Result<()> {
        work(&mut Transaction::new(self, self.shared.tables.read().unwrap_or_else(PoisonError::into_inner)));
        Ok(())
    }

    fn write(&self, _: &WritePlan, work: &mut dyn FnMut(&mut dyn WriteTx) -> bool) -> Result<()> {
        let mut tx = Transaction::new(self, self.shared.tables.write().unwrap_or_else(PoisonError::into_inner));
        if !work(&mut tx) {
            tx.roll_back();
            return Ok(());
        }
        let (notified, has_logged) = tx.commit();
        let open = lock(&self.shared.open);
        let others = open.iter().filter(|(owner, _)| **owner != self.owner);
        for (topic, waker) in others.flat_map(|(_, subscriptions)| subscriptions) {
            match topic {
                Topic::Contexts => notified.iter().for_each(|context| waker(Some(context))),
                Topic::Log if has_logged => waker(None),
                Topic::Log => {}
            }
        }
        Ok(())
    }

    fn subscribe(&self, topic: Topic, on_change: Waker) -> Result<()> {
        lock(&self.shared.open).entry(self.owner).or_default().push((topic, on_change));
        Ok(())
    }
}

impl Drop for InMemoryRepository {
    fn drop(&mut self) {
        let mut open = lock(&self.shared.open);
        open.remove(&self.owner);
        open.values().flatten().for_each(|(_, waker)| waker(None));
    }
}

impl Default for InMemoryRepository {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for InMemoryRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InMemoryRepository").finish_non_exhaustive()
    }
}
