//! The one waiting loop: try, and if there is nothing, nap until something changes.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::Engine;
use super::waiters::{Want, Watch};
use crate::error::Result;
use crate::model::{Contexts, time};
use crate::repository::Millis;
use crate::rules::Attempt;

/// Some changes come unannounced, such as a hand edit or a producer killed just after its commit,
/// so a waiter looks again after this long.
const LONGEST_NAP: Duration = Duration::from_secs(1);

/// In a crowd naps are longer, so that all of them together look 100 times a second at most.
const NAP_PER_WAITER: Duration = Duration::from_millis(10);

pub struct Wait {
    contexts: Contexts,
    want: Want,
    /// `None` is never.
    deadline: Option<Instant>,
    watch: Option<Watch>,
}

/// What follows a try.
pub enum Next<T> {
    /// `None` on time-out.
    Return(Option<T>),
    Nap(Duration),
}

impl Wait {
    pub fn new(contexts: Contexts, want: Want, timeout: Duration) -> Self {
        Self { contexts, want, deadline: Instant::now().checked_add(timeout), watch: None }
    }

    /// Tries, and decides how long to nap. The sync and the async loop differ only in how they nap.
    pub fn step<T>(&mut self, engine: &Engine, mut attempt: impl FnMut() -> Result<Attempt<T>>) -> Result<Next<T>> {
        loop {
            let until = match attempt()? {
                Attempt::Ready(value) => return Ok(Next::Return(Some(value))),
                Attempt::NotYet(until) => until,
            };
            let left =
                self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
            match &self.watch {
                _ if left.is_zero() => return Ok(Next::Return(None)),
                Some(watch) => return Ok(Next::Nap(nap(engine, watch, until).min(left))),
                // Try once more, now that no change can slip past.
                None => self.watch = Some(engine.watch(&self.contexts, self.want)),
            }
        }
    }

    /// Ready once something has changed.
    pub fn poll(&self, task: &Context<'_>) -> std::task::Poll<()> {
        self.watch.as_ref().map_or(std::task::Poll::Ready(()), |watch| watch.poll(task))
    }

    /// Waits on this thread.
    pub fn block<T>(mut self, engine: &Engine, mut attempt: impl FnMut() -> Result<Attempt<T>>) -> Result<Option<T>> {
        loop {
            let end = match self.step(engine, &mut attempt)? {
                Next::Return(value) => return Ok(value),
                Next::Nap(nap) => Instant::now() + nap,
            };
            let waker = Waker::from(Arc::new(Unpark(thread::current())));
            while self.poll(&Context::from_waker(&waker)).is_pending()
                && let Some(left) = end.checked_duration_since(Instant::now())
            {
                thread::park_timeout(left);
            }
        }
    }
}

fn nap(engine: &Engine, watch: &Watch, until: Option<Millis>) -> Duration {
    let longest = LONGEST_NAP.max(NAP_PER_WAITER * watch.crowd());
    until.map_or(longest, |until| time::span(until.saturating_sub(engine.now())).min(longest))
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
