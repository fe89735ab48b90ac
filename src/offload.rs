//! Getting blocking work off an async runtime's threads, so that it survives cancellation.

use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::spawn_blocking;

use crate::error::{Error, Result};
use crate::sync::lock;

pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    spawn_blocking(work).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(_) => Err(Error::storage("the async runtime is shutting down")),
    })
}

/// Drops a value whose drop blocks.
pub(crate) fn drop_elsewhere<T: Send + 'static>(value: T) {
    /// A runtime that is shutting down drops a new blocking task on the spot, on one of its own
    /// threads, where the `postgres` crate would panic.
    struct OnPlainThread<T: Send + 'static>(Option<T>);

    impl<T: Send + 'static> Drop for OnPlainThread<T> {
        fn drop(&mut self) {
            let value = self.0.take();
            let _ = std::thread::Builder::new().spawn(move || drop(value)).map(|thread| thread.join());
        }
    }

    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        let value = OnPlainThread(Some(value));
        runtime.spawn_blocking(move || drop(value));
    }
}

/// The async calls of one manager that can give a claim or a turn.
pub(crate) struct HandOuts {
    /// How many are still running although their futures were dropped.
    abandoned: watch::Sender<usize>,
    waiters: Arc<Semaphore>,
}

impl Default for HandOuts {
    fn default() -> Self {
        Self { abandoned: watch::Sender::new(0), waiters: Arc::new(Semaphore::new(16)) }
    }
}

impl HandOuts {
    /// Keeps a crowd of waiters that all look at once from filling the blocking pool.
    pub async fn permit_to_look(&self) -> Option<OwnedSemaphorePermit> {
        self.waiters.clone().acquire_owned().await.ok()
    }

    /// Runs `work` once every abandoned call has let go of what it got. Otherwise this one could
    /// take input from behind theirs, or be queued behind a turn that nobody will run.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let _ = self.abandoned.subscribe().wait_for(|count| *count == 0).await;
        let awaited = Awaited(Arc::new(Mutex::new(Slot { result: None, abandoned: None })), &self.abandoned);
        let slot = awaited.0.clone();
        blocking(move || work().map(|result| lock(&slot).result = Some(result))).await?;
        lock(&awaited.0).result.take().ok_or_else(|| Error::storage("a blocking call left no result"))
    }
}

/// Whichever of the future and the blocking call ends last drops this, and so these, in order.
struct Slot<T> {
    result: Option<T>,
    abandoned: Option<Abandoned>,
}

struct Awaited<'a, T>(Arc<Mutex<Slot<T>>>, &'a watch::Sender<usize>);

impl<T> Drop for Awaited<'_, T> {
    fn drop(&mut self) {
        if Arc::strong_count(&self.0) > 1 {
            self.1.send_modify(|count| *count += 1);
            lock(&self.0).abandoned = Some(Abandoned(self.1.clone()));
        }
    }
}

struct Abandoned(watch::Sender<usize>);

impl Drop for Abandoned {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
