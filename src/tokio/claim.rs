use std::any::Any;

use super::blocking;
use crate::error::Result;
use crate::model::QueuedInput;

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
        self.settle(crate::Claim::ack).await
    }

    /// See [`crate::Claim::ack_with`].
    pub async fn ack_with<C, T, E>(self, work: impl FnOnce(&mut C) -> Result<T, E> + Send + 'static) -> Result<T>
    where
        C: Any,
        T: Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        blocking(move || self.0.ack_with(work)).await
    }

    /// See [`crate::Claim::release`].
    pub async fn release(self) -> Result<()> {
        self.settle(crate::Claim::release).await
    }

    /// See [`crate::Claim::fail`].
    pub async fn fail(self, reason: impl AsRef<str>) -> Result<()> {
        let reason = reason.as_ref().to_owned();
        self.settle(move |claim| claim.fail(reason)).await
    }

    async fn settle(self, settle: impl FnOnce(crate::Claim) -> Result<()> + Send + 'static) -> Result<()> {
        if self.is_empty() { Ok(()) } else { blocking(move || settle(self.0)).await }
    }
}
