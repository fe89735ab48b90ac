use uuid::Uuid;

use super::Transaction;
use crate::error::{BoxError, Result};
use crate::model::QueuedInput;
use crate::ops;
use crate::repository::LentConnection;
use crate::rules::settle::Verdict;

/// The async form of [`crate::Claim`]. Dropping it releases it in the background.
#[derive(Debug)]
#[must_use = "a claim that is dropped goes back to the queue; ack it once its inputs are saved"]
pub struct Claim(pub(super) crate::Claim);

impl From<crate::Claim> for Claim {
    fn from(mut claim: crate::Claim) -> Self {
        claim.handle.never_blocks = true;
        Self(claim)
    }
}

/// For a thread that may block. Dropping the claim still releases it in the background.
impl From<Claim> for crate::Claim {
    fn from(claim: Claim) -> Self {
        claim.0
    }
}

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

    /// See [`crate::Claim::skip_saved`].
    pub async fn skip_saved(&mut self, saved: impl IntoIterator<Item = Uuid>) -> Result<()> {
        Self(self.0.split_saved(saved)).ack().await
    }

    /// See [`crate::Claim::ack`].
    pub async fn ack(self) -> Result<()> {
        self.settle(Verdict::Ack).await
    }

    /// See [`crate::Claim::ack_with`].
    pub async fn ack_with<C, T, E>(self, work: impl FnOnce(&mut C) -> Result<T, E> + Send + 'static) -> Result<T>
    where
        C: LentConnection,
        T: Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let transaction = Transaction(crate::Transaction::new(&self.0.handle, ()));
        Ok(transaction.ack(self).commit_with(work).await?.0)
    }

    /// See [`crate::Claim::release`].
    pub async fn release(self) -> Result<()> {
        self.settle(Verdict::Release).await
    }

    /// See [`crate::Claim::fail`].
    pub async fn fail(self, reason: impl AsRef<str>) -> Result<()> {
        self.settle(Verdict::fail(reason.as_ref())).await
    }

    /// See [`crate::Claim::report_crash`].
    pub async fn report_crash(self, reason: impl AsRef<str>) -> Result<()> {
        self.settle(Verdict::crash(reason.as_ref())).await
    }

    /// See [`crate::Claim::abandon`].
    pub async fn abandon(self, reason: impl AsRef<str>) -> Result<()> {
        self.settle(Verdict::abandon(reason.as_ref())).await
    }

    async fn settle(mut self, verdict: Verdict) -> Result<()> {
        let Some(hold) = self.0.hand_over() else { return Ok(()) };
        self.0.handle.run_async(ops::settle(hold, verdict)).await
    }
}
