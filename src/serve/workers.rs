//! What the blocking and the async `serve` share: their settings, and the count of their workers.
//!
//! Each worker runs the manual loop. When the last idle one takes a turn, their number doubles. So
//! they follow the load, and those that start together share their commits.

use std::any::Any;
use std::sync::Mutex;
use std::time::Duration;

use crate::error::{BoxError, Error, Result};
use crate::model::{Contexts, TurnOptions};
use crate::rules::ending::Ending;
use crate::rules::settle::storable;
use crate::sync::lock;
use crate::turn::Turn;

/// How long a worker rests after an error of the storage.
pub const REST: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Settings {
    pub contexts: Contexts,
    pub options: TurnOptions,
    pub concurrency: usize,
    pub grace: Duration,
    pub until_idle: bool,
}

impl Settings {
    pub fn new(contexts: Contexts, options: TurnOptions) -> Self {
        Self { contexts, options, concurrency: 16, grace: Duration::from_secs(5), until_idle: false }
    }
}

pub struct Workers {
    pub settings: Settings,
    state: Mutex<State>,
}

struct State {
    threads: usize,
    idle: usize,
    busy: usize,
    is_failing: bool,
}

impl Workers {
    /// It counts the first worker, which the caller starts.
    pub fn new(settings: Settings) -> Result<Self> {
        if settings.concurrency == 0 {
            return Err(Error::Invalid("the concurrency is zero, so no turn could run".into()));
        }
        Ok(Self { settings, state: Mutex::new(State { threads: 1, idle: 1, busy: 0, is_failing: false }) })
    }

    /// How long a worker waits for a turn before it asks whether it [retires](Self::retires).
    pub fn patience(&self) -> Duration {
        match self.settings.until_idle {
            true if lock(&self.state).busy > 0 => Duration::from_millis(3),
            true => Duration::ZERO,
            false => Duration::MAX,
        }
    }

    /// Notes that a worker has a turn, and says how many more workers it is to start.
    pub fn became_busy(&self) -> usize {
        let mut state = lock(&self.state);
        (state.idle, state.busy, state.is_failing) = (state.idle - 1, state.busy + 1, false);
        let more = if state.idle == 0 { state.busy.min(self.settings.concurrency - state.busy) } else { 0 };
        (state.threads, state.idle) = (state.threads + more, state.idle + more);
        more
    }

    pub fn became_idle(&self) {
        let mut state = lock(&self.state);
        (state.idle, state.busy) = (state.idle + 1, state.busy - 1);
    }

    /// Says whether a worker that found no turn is to leave. The last stays while a turn runs, since
    /// that may be waiting for another.
    pub fn retires(&self) -> bool {
        let mut state = lock(&self.state);
        let retires = state.idle > 1 || state.busy == 0;
        state.idle -= usize::from(retires);
        retires
    }

    /// Notes that a worker could not be started.
    pub fn did_not_start(&self) {
        let mut state = lock(&self.state);
        (state.threads, state.idle) = (state.threads - 1, state.idle - 1);
    }

    /// Notes that a worker's thread is ending, and says whether it was the last.
    pub fn left(&self) -> bool {
        let mut state = lock(&self.state);
        state.threads -= 1;
        state.threads == 0
    }

    /// Passes on an error that ends serving. Of the others it logs the first in a row.
    pub fn outlive(&self, error: Error) -> Result<()> {
        if error.is_permanent() {
            return Err(error);
        }
        if !matches!(error, Error::TurnLost) && !std::mem::replace(&mut lock(&self.state).is_failing, true) {
            tracing::warn!(%error, "serving met an error of the storage, and goes on");
        }
        Ok(())
    }
}

/// How a turn ends, given what its handler did.
pub fn ending(turn: &Turn, outcome: Result<Result<(), BoxError>, Box<dyn Any + Send>>) -> Ending {
    match outcome {
        Ok(Ok(())) => Ending::Finished,
        Ok(Err(error)) => {
            let (reason, ctx) = (format!("{error:#}"), turn.context().as_str().escape_debug());
            tracing::warn!(%ctx, turn = %turn.id(), error = ?storable(&reason), "a turn's handler failed");
            Ending::failed(&reason)
        }
        Err(_) => Ending::panicked(),
    }
}

/// The setters of both builders, which have a field `settings`.
macro_rules! setters {
    () => {
        /// Sets how many turns may run at once. The default is 16.
        pub fn concurrency(mut self, turns: usize) -> Self {
            self.settings.concurrency = turns;
            self
        }

        /// Sets how these turns take their input, in place of the manager's options.
        pub fn options(mut self, options: $crate::TurnOptions) -> Self {
            self.settings.options = options;
            self
        }

        /// Sets how long running turns may go on after the shutdown, before they are suspended. The
        /// default is 5 s.
        pub fn grace(mut self, grace: std::time::Duration) -> Self {
            self.settings.grace = grace;
            self
        }

        /// Also returns once no turn is running and none can begin, as a test or a batch job wants.
        pub fn until_idle(mut self) -> Self {
            self.settings.until_idle = true;
            self
        }
    };
}
pub(crate) use setters;
