use std::any::Any;

use crate::error::Result;
use crate::model::QueuedInput;
use crate::ops;
use crate::rules::settle::Verdict;

/// The async form of [`crate::Claim`]. Dropping it releases it in the background.
#[derive(Debug)]
#[must_use = "a claim that is dropped goes back to the queue; ack it once its inputs are saved"]
pub struct Claim(pub(super) crate::Claim);

impl Claim {
    /// The inputs, in drain order.
    pub fn inputs(&self) -> &[QueuedInput] {
        self.0.inputs()
    }

    /// How many inputs it holds.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether nothing was claimed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// See [`crate::Claim::split_off`].
    pub fn split_off(&mut self, at: usize) -> Self {
        Self(self.0.split_off(at))
    }

    /// See [`crate::Claim::ack`].
    pub async fn ack(self) -> Result<()> {
        self.settle(Verdict::Ack).await
    }

    /// See [`crate::Claim::ack_with`].
    pub async fn ack_with<C, T, E>(mut self, work: impl FnOnce(&mut C) -> Result<T, E> + Send + 'static) -> Result<T>
    where
        C: Any,
        T: Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static,
    {
        let op = self.0.ack_with_op(work);
        self.0.handle.run_async(op).await
    }

    /// See [`crate::Claim::release`].
    pub async fn release(self) -> Result<()> {
        self.settle(Verdict::Release).await
    }

    /// See [`crate::Claim::fail`].
    pub async fn fail(self, reason: impl AsRef<str>) -> Result<()> {
        self.settle(Verdict::fail(reason.as_ref())).await
    }

    async fn settle(mut self, verdict: Verdict) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let hold = self.0.hand_over();
        self.0.handle.run_async(ops::settle(hold, verdict)).await
    }
}
