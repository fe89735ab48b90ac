//! The crate's `serve`, with a handler that hands each turn to Python and waits for the outcome.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use tokio::sync::{mpsc, oneshot, watch};

use crate::arguments::{Contexts, TurnOptions, span};
use crate::call::Call;
use crate::error::{Failure, Result};
use crate::lock;
use crate::process::Process;
use crate::queue::Queue;
use crate::turn::Turn;

/// One turn for a handler. Without an outcome it is suspended.
#[pyclass(frozen, module = "midturn._native")]
pub struct Job {
    #[pyo3(get)]
    context: String,
    turn: Mutex<Option<Turn>>,
    outcome: Mutex<Option<oneshot::Sender<Result<(), String>>>>,
}

impl Job {
    fn end(&self, outcome: Result<(), String>) {
        if let Some(sender) = lock(&self.outcome).take() {
            let _ = sender.send(outcome);
        }
    }

    /// Whether the grace period ended, and its turn was suspended, before Python came for it.
    fn is_stale(&self) -> bool {
        lock(&self.outcome).as_ref().is_none_or(oneshot::Sender::is_closed)
    }
}

#[pymethods]
impl Job {
    fn take_turn(&self) -> Result<Turn> {
        lock(&self.turn).take().ok_or(Failure::Queue(midturn::Error::TurnLost))
    }

    fn finish(&self) {
        self.end(Ok(()));
    }

    fn fail(&self, reason: String) {
        self.end(Err(reason));
    }

    fn suspend(&self) {
        lock(&self.outcome).take();
    }
}

/// The channel closes when serving has ended, after the error that ended it, if there is one.
type Jobs = mpsc::UnboundedReceiver<midturn::Result<Job>>;

#[pyclass(frozen, module = "midturn._native")]
pub struct Server {
    contexts: midturn::Contexts,
    concurrency: usize,
    options: Option<midturn::TurnOptions>,
    grace: Duration,
    until_idle: bool,
    is_stopping: watch::Sender<bool>,
    sender: Mutex<Option<mpsc::UnboundedSender<midturn::Result<Job>>>>,
    jobs: Arc<tokio::sync::Mutex<Jobs>>,
}

#[pymethods]
impl Server {
    #[new]
    fn new(
        contexts: &Contexts,
        concurrency: usize,
        options: Option<&TurnOptions>,
        grace: f64,
        until_idle: bool,
    ) -> Self {
        let (sender, jobs) = mpsc::unbounded_channel();
        Self {
            contexts: contexts.0.clone(),
            concurrency,
            options: options.map(|options| options.0),
            grace: span(grace),
            until_idle,
            is_stopping: watch::Sender::new(false),
            sender: Mutex::new(Some(sender)),
            jobs: Arc::new(jobs.into()),
        }
    }

    /// Turns are taken from their handlers only `slack` seconds after the grace period.
    fn start(&self, queue: &Queue, slack: f64) -> Result<()> {
        let (open, closed, process) = (queue.opened()?, queue.closed(), Process::current());
        let jobs = lock(&self.sender).take().ok_or_else(|| Failure::invalid("a server runs once; call serve again"))?;
        let grace = self.grace.saturating_add(span(slack));
        let mut serve = open.inner().serve(&self.contexts).concurrency(self.concurrency).grace(grace);
        serve = self.options.into_iter().fold(serve, |serve, options| serve.options(options));
        if self.until_idle {
            serve = serve.until_idle();
        }

        let (is_stopping, running) = (self.is_stopping.clone(), process.is_exiting.subscribe());
        let (mut is_stopped, mut is_exiting, listening) = (is_stopping.subscribe(), running.clone(), jobs.clone());
        let shutdown = async move {
            tokio::select! {
                _ = is_stopped.wait_for(|is_stopped| *is_stopped) => {}
                _ = is_exiting.wait_for(|is_exiting| *is_exiting) => {}
                () = closed => {}
                () = listening.closed() => {}
            }
            is_stopping.send_replace(true);
        };

        let (sender, shared) = (jobs.clone(), open.clone());
        let handler = async move |turn: midturn::tokio::Turn| {
            let ((outcome, ended), lent) = (oneshot::channel(), Turn::new(turn.clone(), &shared));
            let (context, outcome) = (lent.context().to_owned(), Mutex::new(Some(outcome)));
            let _ = sender.send(Ok(Job { context, turn: Mutex::new(Some(lent)), outcome }));
            // If ending it fails, the turn has ended all the same, or will in the background.
            match ended.await {
                Ok(Ok(())) => Ok(()),
                // Python has logged the error with its traceback, and `serve` would log it again.
                Ok(Err(reason)) => turn.fail(reason).await.or(Ok(())),
                Err(_) => turn.suspend(None).await.or(Ok(())),
            }
        };

        process.runtime().spawn(async move {
            let result = serve.until(shutdown).run(handler).await;
            drop((open, running));
            if let Err(error) = result {
                let _ = jobs.send(Err(error));
            }
        });
        Ok(())
    }

    fn stop(&self) {
        self.is_stopping.send_replace(true);
    }

    #[getter]
    fn is_stopping(&self) -> bool {
        *self.is_stopping.borrow()
    }

    /// Ends when the grace period of a shutdown does.
    fn end_of_grace(&self) -> Call {
        let (mut is_stopping, grace) = (self.is_stopping.subscribe(), self.grace);
        Call::future(async move {
            drop(is_stopping.wait_for(|is_stopping| *is_stopping).await);
            tokio::time::sleep(grace).await;
            Ok(())
        })
    }

    /// The next turn to run, or `None` once serving has ended.
    fn next_job(&self) -> Call {
        let jobs = self.jobs.clone();
        Call::future(async move {
            let mut jobs = jobs.lock().await;
            loop {
                match jobs.recv().await.transpose()? {
                    Some(job) if job.is_stale() => {}
                    job => return Ok(job),
                }
            }
        })
    }
}
