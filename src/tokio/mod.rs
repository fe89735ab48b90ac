//! The queue for async code: the same logic, run by a fixed few threads of the queue's own.
//!
//! No call and no drop blocks a runtime thread, and a task that waits, for input or for the write
//! lock, holds no thread. The runtime needs its timer enabled.
//!
//! # Cancellation
//!
//! A future may be dropped at any point. A write that has started still completes, so a dropped
//! `enqueue` or `ack` may or may not have happened. A claim or turn that you never received goes
//! back to the queue with no failure. The one-step drain is left out, since a dropped future would
//! lose what it drained.
//!
//! A dropped `submit` may leave its input, and input that was queued behind it, waiting with no turn
//! running. If callers can be cancelled, as HTTP handlers are, let them only `enqueue`, and `serve`.

mod claim;
mod manager;
mod serve;
mod transaction;
mod turn;

pub use self::claim::Claim;
pub use self::manager::MessageQueueManager;
pub use self::serve::Serve;
pub use self::transaction::Transaction;
pub use self::turn::{Signal, Turn};
use crate::metrics::{MetricsGuard, QueueMetricsInterceptor};
use crate::model::ContextId;
use crate::offload::{blocking, drop_elsewhere};

impl QueueMetricsInterceptor {
    /// As [`intercept`](Self::intercept), for an async turn. It is measured even if it is cancelled.
    pub async fn intercept_async<T>(&self, context: &ContextId, turn: impl Future<Output = T>) -> T {
        struct Measuring(Option<MetricsGuard>);

        impl Drop for Measuring {
            fn drop(&mut self) {
                self.0.take().into_iter().for_each(drop_elsewhere);
            }
        }

        let (interceptor, context) = (self.clone(), context.clone());
        let begun = blocking(move || Ok(Measuring(Some(interceptor.begin(&context))))).await;
        let value = turn.await;
        let _ = blocking(move || begun.map(|mut measuring| drop(measuring.0.take()))).await;
        value
    }
}
