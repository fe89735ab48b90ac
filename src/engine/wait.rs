//! The one waiting loop: try, and if there is nothing, sleep until something changes.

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
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// In a crowd each sleeps longer, so that all of them together look 100 times a second at most.
const SLEEP_PER_WAITER: Duration = Duration::from_millis(10);

pub struct Wait {
    contexts: Contexts,
    want: Want,
    /// `None` is never.
    deadline: Option<Instant>,
    watch: Option<Watch>,
}

impl Wait {
    pub fn new(contexts: Contexts, want: Want, timeout: Duration) -> Self {
        Self { contexts, want, deadline: Instant::now().checked_add(timeout), watch: None }
    }

    fn time_left(&self) -> Option<Duration> {
        let left = self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        Some(left).filter(|left| !left.is_zero())
    }

    /// What to sleep on, and for how long at most, after a try that found nothing.
    fn sleep(&mut self, engine: &Engine, until: Option<Millis>, left: Duration) -> (&Watch, Duration) {
        // The first time it tries again at once, now that no change can slip past.
        let left = if self.watch.is_none() { Duration::ZERO } else { left };
        let watch = self
            .watch
            .get_or_insert_with(|| engine.audience(self.want.topic()).waiters.watch(&self.contexts, self.want));
        let due = until.map_or(left, |until| time::span(until.saturating_sub(engine.now())));
        (watch, LONGEST_SLEEP.max(SLEEP_PER_WAITER * watch.crowd()).min(due).min(left))
    }

    /// Waits on this thread. `None` on time-out.
    pub fn block<T>(mut self, engine: &Engine, mut attempt: impl FnMut() -> Result<Attempt<T>>) -> Result<Option<T>> {
        loop {
            let until = match attempt()? {
                Attempt::Ready(value) => return Ok(Some(value)),
                Attempt::NotYet(until) => until,
            };
            let Some(left) = self.time_left() else { return Ok(None) };
            engine.subscribe(self.want.topic());
            let (watch, span) = self.sleep(engine, until, left);
            let (end, waker) = (Instant::now() + span, Waker::from(Arc::new(Unpark(thread::current()))));
            while watch.poll(&Context::from_waker(&waker)).is_pending()
                && let Some(left) = end.checked_duration_since(Instant::now())
            {
                thread::park_timeout(left);
            }
        }
    }

    /// Waits in a task. `None` on time-out.
    #[cfg(feature = "tokio")]
    pub async fn suspend<T, F>(mut self, engine: &Engine, mut attempt: impl FnMut() -> F) -> Result<Option<T>>
    where
        F: Future<Output = Result<Attempt<T>>>,
    {
        loop {
            let until = match attempt().await? {
                Attempt::Ready(value) => return Ok(Some(value)),
                Attempt::NotYet(until) => until,
            };
            let Some(left) = self.time_left() else { return Ok(None) };
            let topic = self.want.topic();
            if !engine.audience(topic).subscribed.is_completed() {
                engine
                    .offload(move |engine| {
                        engine.subscribe(topic);
                        Ok(())
                    })
                    .await?;
            }
            let (watch, span) = self.sleep(engine, until, left);
            if !span.is_zero() {
                let _ = tokio::time::timeout(span, std::future::poll_fn(|task| watch.poll(task))).await;
            }
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
