//! Getting blocking work off an async runtime's threads, so that it survives cancellation.

use std::panic::resume_unwind;

use tokio::task::spawn_blocking;

use crate::error::{Error, Result};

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
