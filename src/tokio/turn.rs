use std::time::Duration;

use chrono::{DateTime, Utc};

use super::serve::unless;
use super::{Claim, Transaction};
use crate::engine::{Wait, Want};
use crate::error::Result;
use crate::handle::Handle;
use crate::model::{ContextId, Contexts, Interrupt, QueuedInput, TurnId, TurnOptions, command};
use crate::rules::Attempt;
use crate::rules::ending::Ending;
use crate::rules::turn::Alerts;
use crate::turn::unless_lost;
use crate::{ops, signal};

/// The async form of [`crate::Turn`]. Dropping the last clone fails it in the background.
///
/// Each way of ending it takes effect from the call on, even if its future is dropped.
#[derive(Debug, Clone)]
#[must_use = "a turn that is dropped counts as failed; finish or suspend it"]
pub struct Turn(pub(super) crate::Turn);

impl Turn {
    /// Waits for a turn, which counts no failure if it is dropped unused.
    pub(super) async fn next(
        handle: &Handle,
        contexts: Contexts,
        options: TurnOptions,
        timeout: Duration,
    ) -> Result<Option<Self>> {
        let attempt = || handle.run_async(ops::next_turn(contexts.clone(), options));
        let begun = Wait::new(contexts.clone(), Want::Turn(options), timeout).suspend(handle, attempt).await?;
        Ok(begun.map(|begun| Self(crate::Turn::new(handle, begun, Some(contexts), options))))
    }

    /// See [`crate::Turn::settled`].
    pub(super) async fn settled(engaged: Option<(crate::Turn, bool)>) -> Result<Option<Self>> {
        match engaged {
            Some((holding, false)) => Self(holding).finish_held().await,
            real => Ok(real.map(|(turn, _)| Self(turn))),
        }
    }

    /// The same turn, for a thread that may block.
    pub fn as_sync(&self) -> &crate::Turn {
        &self.0
    }

    /// The context that it runs in.
    pub fn context(&self) -> &ContextId {
        self.0.context()
    }

    /// See [`crate::Turn::id`].
    pub fn id(&self) -> TurnId {
        self.0.id()
    }

    /// See [`crate::Turn::owed_since`].
    pub fn owed_since(&self) -> DateTime<Utc> {
        self.0.owed_since()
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
    pub fn take_seed(&self) -> Claim {
        Claim(self.0.take_seed())
    }

    /// See [`crate::Turn::steer`].
    pub async fn steer(&self) -> Result<Claim> {
        self.steer_with(ops::EVERYTHING).await
    }

    /// See [`crate::Turn::steer_matching`].
    pub async fn steer_matching(&self, predicate: impl Fn(&QueuedInput) -> bool + Send + 'static) -> Result<Claim> {
        self.steer_with(Some(predicate)).await
    }

    async fn steer_with(&self, predicate: Option<impl Fn(&QueuedInput) -> bool + Send + 'static>) -> Result<Claim> {
        let op = ops::steer(self.0.key().clone(), self.0.how_to_finish().options, predicate);
        Ok(Claim(self.0.claim(self.0.handle().run_async(op).await?.into_ready())))
    }

    /// See [`crate::Turn::wait_for_command`].
    pub async fn wait_for_command(&self, names: &[impl AsRef<str>], timeout: Duration) -> Result<Claim> {
        let (handle, names) = (self.0.handle(), command::names(names)?);
        let attempt = || handle.run_async(ops::take_command(self.0.key().clone(), names.clone()));
        Ok(Claim(self.0.claim(signal::waiting(self.0.key(), timeout).suspend(handle, attempt).await?.flatten())))
    }

    /// The turn's interrupt signal.
    pub fn signal(&self) -> Signal {
        Signal(self.0.signal())
    }

    /// See [`crate::Turn::transaction`].
    pub fn transaction(&self) -> Transaction<crate::Turn> {
        Transaction(self.0.transaction())
    }

    /// See [`crate::Turn::finish`].
    pub fn finish(self) -> impl Future<Output = Result<Option<Self>>> {
        let guard = EndsOnDrop::new(&self.0, Ending::Finished);
        async move {
            let _guard = guard;
            if !self.0.take_ended_by_transaction() {
                return self.finish_held().await;
            }
            let (handle, finish) = (self.0.handle(), self.0.how_to_finish());
            let engaged = handle.run_async(ops::follow(finish.clone())).await?;
            Self::settled(crate::Turn::engaged(handle, engaged, finish.options)).await
        }
    }

    async fn finish_held(self) -> Result<Option<Self>> {
        let (handle, finish) = (self.0.handle(), self.0.how_to_finish());
        let attempt = || handle.run_async(ops::finish(finish.clone()));
        let next = signal::waiting(self.0.key(), Duration::MAX).suspend(handle, attempt).await?;
        self.0.end_on_drop(None);
        Ok(self.0.followed_by(next.flatten()).map(Self))
    }

    /// See [`crate::Turn::suspend`].
    pub fn suspend(self, delay: Option<Duration>) -> impl Future<Output = Result<()>> {
        self.end(Ending::Suspended(delay.unwrap_or_default()))
    }

    /// See [`crate::Turn::fail`].
    pub fn fail<R: AsRef<str>>(self, reason: R) -> impl Future<Output = Result<()>> + use<R> {
        self.end(Ending::failed(reason.as_ref()))
    }

    /// See [`crate::Turn::abandon`].
    pub fn abandon<R: AsRef<str>>(self, reason: R) -> impl Future<Output = Result<()>> + use<R> {
        self.end(Ending::abandoned(reason.as_ref()))
    }

    fn end(self, ending: Ending) -> impl Future<Output = Result<()>> {
        let guard = EndsOnDrop::new(&self.0, ending.clone());
        async move {
            let _guard = guard;
            self.0.end_on_drop(None);
            self.0.handle().run_async(ops::end_turn(self.0.key().clone(), ending)).await
        }
    }

    /// See [`crate::Turn::end_unless_ended`].
    pub(super) async fn end_unless_ended(self, ending: Ending) -> Result<()> {
        if self.0.end_on_drop(None) { unless_lost(self.end(ending).await) } else { Ok(()) }
    }
}

/// Ends a turn as it was told to if the future that was to do so is dropped.
struct EndsOnDrop(crate::Turn);

impl EndsOnDrop {
    fn new(turn: &crate::Turn, ending: Ending) -> Self {
        turn.end_on_drop(Some(ending));
        Self(turn.clone())
    }
}

impl Drop for EndsOnDrop {
    fn drop(&mut self) {
        self.0.end_as_if_dropped();
    }
}

/// The async form of [`crate::Signal`].
#[derive(Debug, Clone)]
pub struct Signal(crate::Signal);

impl Signal {
    /// Why the signal is up, if it is.
    pub async fn check(&self) -> Result<Option<Interrupt>> {
        self.suspend(Duration::ZERO, |alerts| signal::interrupt(&alerts, &[]).into()).await
    }

    /// See [`crate::Signal::wait`].
    pub async fn wait(&self, timeout: Duration) -> Result<Option<Interrupt>> {
        self.suspend(timeout, self.0.anything_new()).await
    }

    /// See [`crate::Signal::wait_for_stop`].
    pub async fn wait_for_stop(&self, timeout: Duration) -> Result<bool> {
        Ok(self.suspend(timeout, signal::only_stop).await?.is_some())
    }

    /// Runs `work`, such as a call of a model or a tool, and drops it at Stop, which gives `None`.
    /// If Stop has been pressed already, `work` is not started.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<Option<T>> {
        if self.wait_for_stop(Duration::ZERO).await? {
            return Ok(None);
        }
        let mut stop = Ok(false);
        let output = unless(async { stop = self.wait_for_stop(Duration::MAX).await }, work).await;
        stop.map(|_| output)
    }

    async fn suspend(
        &self,
        timeout: Duration,
        judge: impl Fn(Alerts) -> Attempt<Interrupt>,
    ) -> Result<Option<Interrupt>> {
        let (crate::Signal { handle, key, .. }, judge) = (&self.0, &judge);
        let attempt = || {
            let key = key.clone();
            async move { handle.offload(move |engine| engine.read(|tx| key.alerts(tx))).await.map(judge) }
        };
        signal::waiting(key, timeout).suspend(handle, attempt).await
    }
}
