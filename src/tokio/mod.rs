//! The queue for async code: thin wrappers that run the same logic on tokio's blocking pool.
//!
//! No call and no drop blocks a runtime thread, and a task that waits holds no thread. The runtime
//! needs its timer enabled.
//!
//! # Cancellation
//!
//! A future may be dropped at any point. A write that has started still completes, so a dropped
//! `enqueue` or `ack` may or may not have happened. A claim or turn that you never received goes
//! back to the queue with no failure. The one-step drain is left out, since a dropped future would
//! lose what it drained.

mod claim;
mod manager;
mod turn;

use std::future::poll_fn;
use std::panic::resume_unwind;

use tokio::task::spawn_blocking;

pub use self::claim::Claim;
pub use self::manager::MessageQueueManager;
pub use self::turn::{Signal, Turn};
use crate::engine::{Next, Wait};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::metrics::{MetricsGuard, QueueMetricsInterceptor};
use crate::model::ContextId;
use crate::rules::Attempt;

/// What `work` returns is dropped, and so released, if nobody is left to receive it.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    spawn_blocking(work).await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(panic) => resume_unwind(panic),
        Err(_) => Err(Error::storage("the async runtime is shutting down")),
    })
}

async fn wait<T, A>(handle: &Handle, mut wait: Wait, mut attempt: A) -> Result<Option<T>>
where
    T: Send + 'static,
    A: FnMut() -> Result<Attempt<T>> + Send + 'static,
{
    loop {
        let (handle, permit) = (handle.clone(), handle.looking.clone().acquire_owned().await);
        let step = move || {
            let _permit = permit;
            Ok((wait.step(&handle, &mut attempt)?, wait, attempt))
        };
        let next;
        (next, wait, attempt) = blocking(step).await?;
        match next {
            Next::Return(value) => return Ok(value),
            Next::Nap(nap) => {
                drop(tokio::time::timeout(nap, poll_fn(|task| wait.poll(task))).await)
            }
        }
    }
}

impl QueueMetricsInterceptor {
    /// As [`intercept`](Self::intercept), for an async turn. It is measured even if it is cancelled.
    pub async fn intercept_async<T>(
        &self,
        context: &ContextId,
        turn: impl Future<Output = T>,
    ) -> T {
        struct Offloaded(Option<MetricsGuard>, tokio::runtime::Handle);

        impl Drop for Offloaded {
            fn drop(&mut self) {
                self.0.take().map(|guard| self.1.spawn_blocking(move || drop(guard)));
            }
        }

        let (interceptor, context) = (self.clone(), context.clone());
        let begun = blocking(move || {
            Ok(Offloaded(Some(interceptor.begin(&context)), tokio::runtime::Handle::current()))
        })
        .await;
        let value = turn.await;
        if let Some(guard) = begun.ok().and_then(|mut begun| begun.0.take()) {
            let _ = spawn_blocking(move || drop(guard)).await;
        }
        value
    }
}
