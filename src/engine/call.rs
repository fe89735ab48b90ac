//! One call's rule and its outcome, fenced off from the calls that share its commit.

use std::any::Any;
use std::cell::Cell;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use super::announcement::Announcement;
use super::op::Request;
use super::{Engine, Occasion, Op, Release, Rule};
use crate::error::{Error, Result};
use crate::model::Contexts;
use crate::rules::{Effects, Halt, Step, Tx};
use crate::sync::lock;

thread_local! {
    static IN_RULE: Cell<bool> = const { Cell::new(false) };
}

/// Fails inside a rule, where waiting for a transaction would mean waiting for oneself. This covers
/// every queue, since two of them can be one file.
pub fn refuse_reentry() -> Result<()> {
    if IN_RULE.get() { Err(Error::Reentrant) } else { Ok(()) }
}

/// What a rule gave, or its panic.
pub type Outcome<T> = Result<Step<T>, Box<dyn Any + Send>>;

pub fn run_rule<T>(engine: &Engine, tx: &mut Tx, rule: impl FnOnce(&mut Tx) -> Step<T>) -> (Outcome<T>, Effects) {
    IN_RULE.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        (tx.now, tx.listening, tx.runs_suspect) = (engine.now(), engine.listeners.any(), None);
        rule(tx)
    }));
    IN_RULE.set(false);
    (outcome, take(&mut tx.effects))
}

/// The caller's result. A panic goes on in the caller's thread.
pub fn conclude<T>(outcome: Option<Outcome<T>>) -> Result<T> {
    match outcome {
        Some(Ok(Ok(value))) => Ok(value),
        Some(Ok(Err(Halt::Failed(error)))) => Err(error),
        Some(Ok(Err(Halt::Spent))) => Err(Error::Busy),
        Some(Err(panic)) => resume_unwind(panic),
        Some(Ok(Err(Halt::NeedsWriter))) | None => Err(Error::storage("the repository did not run the transaction")),
    }
}

/// What one run of a job means for its transaction.
pub enum Progress {
    Succeeded,
    /// It found nothing to do, or said no before it wrote anything.
    Unchanged,
    /// It may have left half of its changes, so the transaction must be rolled back.
    Failed,
    /// It met another writer, so the transaction must be tried again.
    Conflicted,
}

/// A call that any thread may run for its caller.
pub trait Job {
    /// Runs the rule, in place of any earlier run.
    fn run(&self, engine: &Engine, tx: &mut Tx) -> Progress;

    /// Notes that the last run's transaction met another writer.
    fn note_conflict(&self);

    /// Fixes the outcome, now that the last run's transaction has ended.
    fn finish(&self, engine: &Engine, ended: Result<()>);

    /// The events of a job that has finished, for its listeners.
    fn take_events(&self) -> Announcement;
}

pub type SharedJob = Arc<dyn Job + Send + Sync>;

pub struct Call<T, R> {
    rule: Mutex<R>,
    checks_first: bool,
    scope: Option<Contexts>,
    undo: Option<fn(&T) -> Option<Release>>,
    state: Mutex<State<T>>,
}

struct State<T> {
    outcome: Option<Outcome<T>>,
    effects: Effects,
    announcement: Announcement,
    /// The deferred releases that the last run made first.
    released: Vec<Release>,
    /// What is to be released if it fails, and once it has finished, what is.
    owed: Vec<Release>,
    has_conflicted: bool,
    is_finished: bool,
    is_abandoned: bool,
}

impl<T, R> Call<T, R> {
    pub fn new(Op { rule, request, checks_first, scope, fallback: owed, undo }: Op<T, R>) -> (Arc<Self>, Request) {
        let (outcome, effects, announcement, released, has_conflicted, is_finished, is_abandoned) = Default::default();
        let state = Mutex::new(State {
            outcome,
            effects,
            announcement,
            released,
            owed,
            has_conflicted,
            is_finished,
            is_abandoned,
        });
        (Arc::new(Self { rule: Mutex::new(rule), checks_first, scope, undo, state }), request)
    }

    /// The outcome, and the releases that its failure has deferred.
    pub fn take(&self) -> (Option<Outcome<T>>, Vec<Release>) {
        let mut state = lock(&self.state);
        (state.outcome.take(), take(&mut state.owed))
    }

    fn undo(&self, state: &State<T>) -> Option<Release> {
        let Some(Ok(Ok(value))) = &state.outcome else { return None };
        self.undo?(value)
    }

    /// Notes that nobody will take the outcome.
    #[cfg(feature = "tokio")]
    pub fn abandon(&self, engine: &Engine) {
        let mut state = lock(&self.state);
        if state.is_finished {
            engine.deferred.add(self.undo(&state));
            engine.deferred.start(engine);
        } else if self.undo.is_some() {
            state.is_abandoned = true;
            engine.abandoned.fetch_add(1, Ordering::SeqCst);
        }
    }
}

impl<T, R: Rule<T>> Job for Call<T, R> {
    fn run(&self, engine: &Engine, tx: &mut Tx) -> Progress {
        // A release in a context that is locked must not keep a search from all the others.
        let scope =
            self.scope.iter().find(|scope| matches!(scope, Contexts::One(_)) || !lock(&self.state).has_conflicted);
        let released = scope.map(|scope| engine.deferred.within(scope)).unwrap_or_default();
        let (outcome, mut effects) = run_rule(engine, tx, |tx| {
            released.iter().try_for_each(|release| release.run(tx))?;
            lock(&self.rule)(tx)
        });
        let progress = match &outcome {
            Ok(Ok(_)) if self.checks_first && !effects.wrote => Progress::Unchanged,
            Ok(Ok(_)) => Progress::Succeeded,
            Ok(Err(Halt::Failed(Error::Busy))) => Progress::Conflicted,
            Ok(Err(Halt::Failed(error))) if error.is_refusal() && !effects.wrote => Progress::Unchanged,
            _ => Progress::Failed,
        };
        let mut state = lock(&self.state);
        state.announcement.reserve(&engine.listeners, take(&mut effects.events));
        (state.outcome, state.effects, state.released) = (Some(outcome), effects, released);
        progress
    }

    fn note_conflict(&self) {
        lock(&self.state).has_conflicted = true;
    }

    fn finish(&self, engine: &Engine, ended: Result<()>) {
        let mut state = lock(&self.state);
        let undo = if ended.is_err() || state.is_abandoned { self.undo(&state) } else { None };
        if let Err(error) = ended {
            state.outcome = Some(Ok(Err(error.into())));
        }
        if let Some(Ok(Ok(_))) = state.outcome {
            engine.deferred.remove(&state.released);
            engine.wake(&state.effects);
            state.announcement.confirm();
            state.owed.clear();
        }
        let occasion = match &state.outcome {
            Some(Err(_)) => Occasion::Panic,
            Some(Ok(Err(Halt::Failed(error @ Error::AckWith(_))))) => Occasion::Error(error.to_string()),
            _ => Occasion::Plain,
        };
        state.owed.iter_mut().for_each(|release| release.occasion = occasion.clone());
        state.owed.extend(undo);
        engine.deferred.add(state.owed.iter().cloned());
        state.is_finished = true;
        if state.is_abandoned {
            engine.abandoned.fetch_sub(1, Ordering::SeqCst);
        }
    }

    fn take_events(&self) -> Announcement {
        take(&mut lock(&self.state).announcement)
    }
}
