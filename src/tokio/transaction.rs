use std::time::Duration;

use super::Claim;
use crate::error::{BoxError, Result};
use crate::model::{QueuedInput, Receipt};
use crate::ops;
use crate::repository::LentConnection;

/// The async form of [`crate::Transaction`].
#[derive(Debug)]
#[must_use = "nothing is written until the transaction is committed"]
pub struct Transaction<T = ()>(pub(super) crate::Transaction<T>);

impl<T> Transaction<T> {
    /// Adds the ack of a claim.
    pub fn ack(self, claim: Claim) -> Self {
        Self(self.0.ack(claim.0))
    }

    /// Adds a new input, for any context.
    pub fn enqueue(self, input: QueuedInput) -> Self {
        Self(self.0.enqueue(input))
    }

    /// See [`crate::Transaction::commit`].
    pub async fn commit(mut self) -> Result<Vec<Receipt>> {
        let (op, handle) = (ops::commit(self.0.take_steps()?), self.0.handle.clone());
        let result = handle.run_async(op).await;
        self.0.conclude(result)
    }

    /// See [`crate::Transaction::commit_with`]. `work` runs on a thread of the queue's.
    pub async fn commit_with<C, V, E>(
        mut self,
        work: impl FnOnce(&mut C) -> Result<V, E> + Send + 'static,
    ) -> Result<(V, Vec<Receipt>)>
    where
        C: LentConnection,
        V: Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let (op, handle) = (ops::commit_with(self.0.take_steps()?, work), self.0.handle.clone());
        let result = handle.run_async(op).await;
        self.0.conclude(result)
    }
}

impl Transaction<crate::Turn> {
    /// See [`crate::Transaction::finish`].
    pub fn finish(self) -> Self {
        Self(self.0.finish())
    }

    /// See [`crate::Transaction::suspend`].
    pub fn suspend(self, delay: Option<Duration>) -> Self {
        Self(self.0.suspend(delay))
    }
}
