use std::time::Duration;

use super::Claim;
use crate::error::Result;
use crate::model::{ContextId, Interrupt};
use crate::ops;
use crate::rules::Attempt;
use crate::rules::ending::Ending;

/// The async form of [`crate::Turn`]. Dropping it fails it in the background.
#[derive(Debug)]
#[must_use = "a turn that is dropped counts as failed; finish or suspend it"]
pub struct Turn(pub(super) crate::Turn);

impl Turn {
    /// The context that it runs in.
    pub fn context(&self) -> &ContextId {
        self.0.context()
    }

    /// See [`crate::Turn::is_resumed`].
    pub fn is_resumed(&self) -> bool {
        self.0.is_resumed()
    }

    /// See [`crate::Turn::is_command`].
    pub fn is_command(&self) -> bool {
        self.0.is_command()
    }

    /// See [`crate::Turn::take_seed`].
    pub fn take_seed(&mut self) -> Claim {
        Claim(self.0.take_seed())
    }

    /// See [`crate::Turn::steer`].
    pub async fn steer(&mut self) -> Result<Claim> {
        let crate::Turn { handle, key, options, .. } = &self.0;
        Ok(Claim(crate::Claim::new(handle, handle.run_async(ops::steer(key.clone(), *options)).await?)))
    }

    /// The turn's interrupt signal.
    pub fn signal(&self) -> Signal {
        Signal(self.0.signal())
    }

    /// See [`crate::Turn::finish`].
    pub async fn finish(mut self) -> Result<Option<Self>> {
        self.0.on_drop = Some(Ending::Finished);
        let crate::Turn { handle, key, serves, options, .. } = &self.0;
        let attempt = || handle.run_async(ops::finish(key.clone(), serves.clone(), *options));
        let next = self.0.signal().waiting(Duration::MAX).suspend(handle, attempt).await;
        self.0.on_drop = None;
        Ok(self.0.followed_by(next?.flatten()).map(Self))
    }

    /// See [`crate::Turn::suspend`].
    pub async fn suspend(self, delay: Option<Duration>) -> Result<()> {
        self.end(Ending::Suspended(delay.unwrap_or_default())).await
    }

    /// See [`crate::Turn::fail`].
    pub async fn fail(self, reason: impl AsRef<str>) -> Result<()> {
        self.end(Ending::failed(reason.as_ref())).await
    }

    async fn end(mut self, ending: Ending) -> Result<()> {
        self.0.on_drop = None;
        self.0.handle.run_async(ops::end_turn(self.0.key.clone(), ending)).await
    }
}

/// The async form of [`crate::Signal`].
#[derive(Debug, Clone)]
pub struct Signal(crate::Signal);

impl Signal {
    /// Why the signal is up, if it is.
    pub async fn check(&self) -> Result<Option<Interrupt>> {
        self.wait(Duration::ZERO).await
    }

    /// Waits until the signal is up. `None` on time-out.
    pub async fn wait(&self, timeout: Duration) -> Result<Option<Interrupt>> {
        let attempt = || {
            let key = self.0.key.clone();
            self.0.handle.offload(move |engine| engine.read(|tx| key.signal(tx)).map(Attempt::from))
        };
        self.0.waiting(timeout).suspend(&self.0.handle, attempt).await
    }
}
