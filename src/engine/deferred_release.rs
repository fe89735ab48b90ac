//! Releases that could not be made where they fell due: after a failed write, or in a `Drop` that
//! met a full disk or may not block. Their owner is alive, so nobody else would ever make them.
//!
//! A thread retries them, and a later call in the same context makes them first, in its own commit.

use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Engine, Op};
use crate::error::Result;
use crate::model::{ContextId, Contexts};
use crate::repository::{Commit, Needs};
use crate::rules::{Step, Tx};
use crate::sync::lock;

const RETRY: Duration = Duration::from_millis(200);

/// Why something is being given back.
#[derive(Clone)]
pub enum Occasion {
    /// It was dropped, or the write that was to settle it failed through no fault of its own.
    Plain,
    /// The caller's own SQL failed in that write.
    Error(String),
    /// The thread that held it panicked, or that write did.
    Panic,
}

type Rule = dyn Fn(&mut Tx, &Occasion) -> Step<()> + Send + Sync;

/// Gives back a claim or ends a turn. It does no harm if it runs twice.
#[derive(Clone)]
pub struct Release {
    contexts: Vec<ContextId>,
    rule: Arc<Rule>,
    pub(super) occasion: Occasion,
}

impl Release {
    pub fn new(
        contexts: Vec<ContextId>,
        rule: impl Fn(&mut Tx, &Occasion) -> Step<()> + Send + Sync + 'static,
    ) -> Self {
        let occasion = if thread::panicking() { Occasion::Panic } else { Occasion::Plain };
        Self { contexts, rule: Arc::new(rule), occasion }
    }

    pub fn run(&self, tx: &mut Tx) -> Step<()> {
        (self.rule)(tx, &self.occasion)
    }

    /// Makes it now, in a commit that has no other purpose.
    pub fn make(&self, engine: &Engine, deadline: Instant) -> Result<()> {
        let (release, needs) =
            (self.clone(), Needs { contexts: self.contexts.clone(), rows: true, ..Needs::default() });
        engine.run_by(Op::new(Commit::Lazy, move |tx| release.run(tx)).needing(needs), deadline)?;
        engine.deferred.remove(std::slice::from_ref(self));
        Ok(())
    }
}

#[derive(Default)]
pub struct DeferredReleases(Mutex<State>);

#[derive(Default)]
struct State {
    due: Vec<Release>,
    /// The thread, which ends once nothing is due.
    thread: Option<JoinHandle<()>>,
    is_running: bool,
    is_closed: bool,
}

impl DeferredReleases {
    pub fn add(&self, releases: impl IntoIterator<Item = Release>) {
        releases.into_iter().for_each(|release| lock(&self.0).due.push(release));
    }

    pub fn remove(&self, made: &[Release]) {
        if !made.is_empty() {
            lock(&self.0).due.retain(|due| !made.iter().any(|made| Arc::ptr_eq(&due.rule, &made.rule)));
        }
    }

    pub fn within(&self, scope: &Contexts) -> Vec<Release> {
        lock(&self.0).due.iter().filter(|due| due.contexts.iter().any(|id| scope.contains(id))).cloned().collect()
    }

    /// Has the thread make what is due.
    pub fn start(&self, engine: &Engine) {
        let mut state = lock(&self.0);
        match &state.thread {
            _ if state.due.is_empty() || state.is_closed => {}
            Some(thread) if state.is_running => thread.thread().unpark(),
            _ => {
                let (engine, builder) = (engine.this.clone(), thread::Builder::new().name("midturn-release".into()));
                // If this fails they are still made, before the next hand-out.
                state.thread = builder.spawn(move || retry(&engine)).ok();
                state.is_running = state.thread.is_some();
            }
        }
    }

    /// Stops the thread and tries once more. What still fails is freed by this owner's death.
    pub fn close(&self, engine: &Engine) {
        let mut state = lock(&self.0);
        state.is_closed = true;
        let thread = state.thread.take();
        drop(state);
        // A listener can drop the last handle on that very thread.
        if let Some(thread) = thread.filter(|thread| thread.thread().id() != thread::current().id()) {
            thread.thread().unpark();
            let _ = thread.join();
        }
        let deadline = engine.short_deadline();
        let _ = self.within(&Contexts::All).iter().try_for_each(|release| release.make(engine, deadline));
    }
}

fn retry(engine: &Weak<Engine>) {
    let mut was_failing = false;
    while let Some(engine) = engine.upgrade() {
        let mut state = lock(&engine.deferred.0);
        state.is_running = !state.due.is_empty() && !state.is_closed;
        let (true, due) = (state.is_running, state.due.clone()) else { return };
        drop(state);

        let open = due.iter().take_while(|_| !lock(&engine.deferred.0).is_closed);
        let failure = open.filter_map(|release| release.make(&engine, engine.short_deadline()).err()).last();
        if let Some(error) = &failure {
            if !was_failing {
                tracing::warn!(%error, "a claim or a turn could not be given back, and that will be retried");
            }
            thread::park_timeout(RETRY);
        }
        was_failing = failure.is_some();
    }
}
