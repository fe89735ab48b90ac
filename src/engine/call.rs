//! One run of one rule, fenced off from its neighbours.

use std::any::Any;
use std::cell::Cell;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use super::listeners::Listeners;
use crate::error::{Error, Result};
use crate::model::Clock;
use crate::repository::Commit;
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

pub enum Outcome<T> {
    Done(T, Effects),
    /// It said no before it wrote anything.
    Refused(Error),
    Halted(Halt),
    Panicked(Box<dyn Any + Send>),
}

/// What a run means for its transaction.
#[derive(PartialEq)]
pub enum Ran {
    Well,
    Harmlessly,
    /// It may have left half of its changes, so the transaction must be rolled back.
    Badly,
}

impl<T> Outcome<T> {
    pub fn ran(&self) -> Ran {
        match self {
            Self::Done(..) => Ran::Well,
            Self::Refused(_) => Ran::Harmlessly,
            Self::Halted(_) | Self::Panicked(_) => Ran::Badly,
        }
    }
}

/// What a rule needs from the engine.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub clock: &'a dyn Clock,
    pub listeners: &'a Listeners,
}

impl Scene<'_> {
    pub fn run<T>(self, tx: &mut Tx, rule: impl FnOnce(&mut Tx) -> Step<T>) -> Outcome<T> {
        IN_RULE.set(true);
        let result = catch_unwind(AssertUnwindSafe(|| {
            tx.now = self.clock.now().timestamp_millis();
            tx.listening = self.listeners.any();
            rule(tx)
        }));
        IN_RULE.set(false);
        let effects = take(&mut tx.effects);
        match result {
            Ok(Ok(value)) => Outcome::Done(value, effects),
            Ok(Err(Halt::Failed(error))) if error.is_refusal() && !effects.wrote => Outcome::Refused(error),
            Ok(Err(halt)) => Outcome::Halted(halt),
            Err(panic) => Outcome::Panicked(panic),
        }
    }
}

/// A rule that any thread may run for its caller.
pub trait Job: Send + Sync {
    fn how(&self) -> Commit;

    /// Runs the rule, in place of any earlier run.
    fn run(&self, tx: &mut Tx, scene: Scene) -> Ran;

    /// Replaces the outcome, because its transaction failed.
    fn fail(&self, error: Error);
}

pub struct Call<T, R> {
    how: Commit,
    rule: R,
    outcome: Mutex<Option<Outcome<T>>>,
}

impl<T, R> Call<T, R> {
    pub fn new(how: Commit, rule: R) -> Self {
        Self { how, rule, outcome: Mutex::new(None) }
    }

    pub fn take(&self) -> Option<Outcome<T>> {
        lock(&self.outcome).take()
    }
}

impl<T: Send, R: Fn(&mut Tx) -> Step<T> + Send + Sync> Job for Call<T, R> {
    fn how(&self) -> Commit {
        self.how
    }

    fn run(&self, tx: &mut Tx, scene: Scene) -> Ran {
        lock(&self.outcome).insert(scene.run(tx, &self.rule)).ran()
    }

    fn fail(&self, error: Error) {
        *lock(&self.outcome) = Some(Outcome::Halted(error.into()));
    }
}
