use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::{Claim, blocking, wait};
use crate::error::Result;
use crate::model::{ContextId, Interrupt};
use crate::rules::ending::Ending;
use crate::sync::lock;

/// The async form of [`crate::Turn`]. Dropping it fails it in the background.
#[derive(Debug)]
#[must_use = "a turn that is dropped counts as failed; finish or suspend it"]
pub struct Turn {
    /// Locked only on blocking threads. It makes `finish` wait for a `steer` whose future was
    /// dropped, and so take back what that claimed.
    turn: Arc<Mutex<crate::Turn>>,
    seed: crate::Claim,
    signal: crate::Signal,
    is_resumed: bool,
    is_command: bool,
}

impl Turn {
    pub(super) fn new(turn: crate::Turn) -> Self {
        let mut turn = turn.delivered();
        Self {
            seed: turn.take_seed(),
            signal: turn.signal(),
            is_resumed: turn.is_resumed(),
            is_command: turn.is_command(),
            turn: Arc::new(Mutex::new(turn)),
        }
    }

    /// The context that it runs in.
    pub fn context(&self) -> &ContextId {
        &self.signal.id.context
    }

    /// See [`crate::Turn::is_resumed`].
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// See [`crate::Turn::is_command`].
    pub fn is_command(&self) -> bool {
        self.is_command
    }

    /// See [`crate::Turn::take_seed`].
    pub fn take_seed(&mut self) -> Claim {
        Claim(self.seed.split_off(0))
    }

    /// See [`crate::Turn::steer`].
    pub async fn steer(&mut self) -> Result<Claim> {
        let turn = self.turn.clone();
        self.signal.handle.hand_outs.run(move || lock(&turn).steer().map(Claim)).await
    }

    /// The turn's interrupt signal.
    pub fn signal(&self) -> Signal {
        Signal(self.signal.clone())
    }

    /// See [`crate::Turn::finish`].
    pub async fn finish(self) -> Result<Option<Self>> {
        let Self { turn, signal, .. } = self;
        let next = wait(&signal.handle, true, signal.waiting(Duration::MAX), move || lock(&turn).try_finish()).await?;
        Ok(next.flatten().map(Self::new))
    }

    /// See [`crate::Turn::suspend`].
    pub async fn suspend(self, delay: Option<Duration>) -> Result<()> {
        self.end(Ending::Suspended(delay.unwrap_or_default())).await
    }

    /// See [`crate::Turn::fail`].
    pub async fn fail(self, reason: impl AsRef<str>) -> Result<()> {
        self.end(Ending::failed(reason.as_ref())).await
    }

    async fn end(self, ending: Ending) -> Result<()> {
        let turn = self.turn;
        blocking(move || lock(&turn).end(ending)).await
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
        let signal = self.0.clone();
        wait(&self.0.handle, false, signal.waiting(timeout), move || signal.attempt()).await
    }
}
