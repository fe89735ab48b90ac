use std::fmt;
use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::Turn;
use crate::error::{BoxError, Error, Result};
use crate::handle::Handle;
use crate::model::{Contexts, TurnOptions};
use crate::rules::ending::Ending;
use crate::serve::workers::{self, REST, Settings, Workers, setters};

/// The async form of [`crate::Serve`].
#[must_use = "nothing is served until `run` is awaited"]
pub struct Serve<'a> {
    handle: Handle,
    settings: Settings,
    shutdown: Pin<Box<dyn Future<Output = ()> + Send + 'a>>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Serving,
    /// No new turn is taken.
    Draining,
    /// The running turns are suspended.
    Over,
}

#[derive(Clone)]
struct Worker<H> {
    handle: Handle,
    workers: Arc<Workers>,
    handler: H,
    /// It is closed if `run` is dropped, which counts as [`Phase::Over`].
    phase: watch::Receiver<Phase>,
    /// It is closed once every worker has left.
    errors: mpsc::UnboundedSender<Error>,
}

impl<'a> Serve<'a> {
    pub(super) fn new(handle: &Handle, contexts: Contexts, options: TurnOptions) -> Self {
        Self { handle: handle.clone(), settings: Settings::new(contexts, options), shutdown: Box::pin(pending()) }
    }

    setters!();

    /// Shuts down once `shutdown` is ready, as `tokio::signal::ctrl_c()` is.
    pub fn until(mut self, shutdown: impl Future + Send + 'a) -> Self {
        self.shutdown = Box::pin(async { drop(shutdown.await) });
        self
    }

    /// Serves until the shutdown, with a task for each running turn, and a clone of the handler.
    ///
    /// See [`crate::Serve::run`]. A handler that outlasts the grace period is cancelled, and its
    /// turn is suspended. Dropping this future does that to all of them, with no grace.
    pub async fn run<H, F>(self, handler: H) -> Result<()>
    where
        H: FnOnce(Turn) -> F + Clone + Send + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let (handle, contexts, grace) = (self.handle.clone(), self.settings.contexts.clone(), self.settings.grace);
        let ((set_phase, phase), (errors, mut inbox)) = (watch::channel(Phase::Serving), mpsc::unbounded_channel());
        Worker { handle: self.handle, workers: Arc::new(Workers::new(self.settings)?), handler, phase, errors }.start();

        let mut error = unless(self.shutdown, inbox.recv()).await.flatten();
        for (phase, limit) in [(Phase::Draining, grace), (Phase::Over, Duration::MAX)] {
            set_phase.send_replace(phase);
            let all_leave = async {
                while let Some(another) = inbox.recv().await {
                    error.get_or_insert(another);
                }
            };
            let _ = tokio::time::timeout(limit, all_leave).await;
        }
        // A worker that was cancelled as its turn began has left that turn to be given back.
        let caught_up = if let Some(op) = handle.catching_up(&contexts) { handle.run_async(op).await } else { Ok(()) };
        error.map_or(caught_up, Err)
    }
}

impl<H, F> Worker<H>
where
    H: FnOnce(Turn) -> F + Clone + Send + 'static,
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    fn start(mut self) {
        tokio::spawn(async move {
            if let Err(error) = self.work().await {
                let _ = self.errors.send(error);
            }
        });
    }

    async fn work(&mut self) -> Result<()> {
        let (handle, workers) = (self.handle.clone(), self.workers.clone());
        let Settings { contexts, options, .. } = &workers.settings;
        loop {
            let next = Turn::next(&handle, contexts.clone(), *options, workers.patience());
            let result = match unless(reached(&mut self.phase, Phase::Draining), next).await {
                None => return Ok(()),
                Some(Ok(None)) if workers.retires() => return Ok(()),
                Some(Ok(None)) => Ok(()),
                Some(Ok(Some(turn))) => {
                    (0..workers.became_busy()).for_each(|_| self.clone().start());
                    let result = self.run_turns(turn).await;
                    workers.became_idle();
                    result
                }
                Some(Err(error)) => {
                    tokio::time::sleep(REST).await;
                    Err(error)
                }
            };
            result.or_else(|error| workers.outlive(error))?;
        }
    }

    fn is_serving(&self) -> bool {
        *self.phase.borrow() == Phase::Serving && self.phase.has_changed().is_ok()
    }

    /// Runs a turn, and those that finishing it gives.
    async fn run_turns(&mut self, first: Turn) -> Result<()> {
        let (mut next, suspended) = (Some(first), Ending::Suspended(Duration::ZERO));
        while let Some(turn) = next.filter(|_| self.is_serving()) {
            // A runtime that shuts down drops this task, which is no failure of the turn's.
            turn.0.end_on_drop(Some(suspended.clone()));
            let (handler, lent) = (self.handler.clone(), turn.clone());
            let outcome = unless(reached(&mut self.phase, Phase::Over), catching(async { handler(lent).await })).await;
            next = match outcome.map_or(suspended.clone(), |outcome| workers::ending(&turn.0, outcome)) {
                Ending::Finished if self.is_serving() && turn.0.end_on_drop(Some(Ending::Finished)) => {
                    turn.finish().await?
                }
                ending => turn.end_unless_ended(ending).await.map(|()| None)?,
            };
        }
        Ok(())
    }
}

async fn reached(phase: &mut watch::Receiver<Phase>, wanted: Phase) {
    let _ = phase.wait_for(|phase| *phase >= wanted).await;
}

/// The output of `work`, unless `interruption` is ready first.
pub(super) async fn unless<T>(interruption: impl Future<Output = ()>, work: impl Future<Output = T>) -> Option<T> {
    let (mut interruption, mut work) = (pin!(interruption), pin!(work));
    poll_fn(|task| match interruption.as_mut().poll(task) {
        Poll::Ready(()) => Poll::Ready(None),
        Poll::Pending => work.as_mut().poll(task).map(Some),
    })
    .await
}

async fn catching<T>(work: impl Future<Output = T>) -> std::thread::Result<T> {
    let mut work = pin!(work);
    poll_fn(|task| match catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(task))) {
        Ok(polled) => polled.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    })
    .await
}

impl fmt::Debug for Serve<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("settings", &self.settings).finish_non_exhaustive()
    }
}
