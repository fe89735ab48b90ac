//! A write, described as a value so that blocking and async code can both run it.

use std::sync::atomic::{AtomicBool, Ordering};

use super::Release;
use crate::model::{ContextId, Contexts};
use crate::repository::{Commit, Needs};
use crate::rules::{Step, Tx};

/// The behaviour of a write. It may run several times.
pub trait Rule<T>: FnMut(&mut Tx) -> Step<T> {}

impl<T, R: FnMut(&mut Tx) -> Step<T>> Rule<T> for R {}

/// What decides with whom a write can share a commit.
pub struct Request {
    pub commit: Commit,
    pub needs: Needs,
    pub is_alone: AtomicBool,
    /// Whether its result is the only copy of what it has removed.
    pub is_delivery: bool,
    /// Whether it is a search that passes over the contexts which other writers have locked.
    pub skips_locked: bool,
}

impl Request {
    pub fn new(commit: Commit, is_alone: bool) -> Self {
        Self { commit, needs: Needs::default(), is_alone: is_alone.into(), is_delivery: false, skips_locked: false }
    }

    pub fn is_alone(&self) -> bool {
        self.is_alone.load(Ordering::Relaxed)
    }

    pub fn set_alone(&self, is_alone: bool) {
        self.is_alone.store(is_alone, Ordering::Relaxed);
    }
}

/// A rule, and what the engine must know to run it.
pub struct Op<T, R> {
    pub(super) rule: R,
    pub(super) request: Request,
    pub(super) checks_first: bool,
    pub(super) scope: Option<Contexts>,
    pub(super) fallback: Vec<Release>,
    pub(super) undo: Option<fn(&T) -> Option<Release>>,
}

impl<T, R: FnMut(&mut Tx) -> Step<T>> Op<T, R> {
    pub fn new(commit: Commit, rule: R) -> Self {
        Self {
            rule,
            request: Request::new(commit, false),
            checks_first: false,
            scope: None,
            fallback: Vec::new(),
            undo: None,
        }
    }

    /// Says what it is expected to read.
    pub fn needing(mut self, needs: Needs) -> Self {
        self.request.needs = needs;
        self
    }

    /// Says that it works on the live rows of `contexts`. The deferred releases there go first.
    pub fn within(mut self, contexts: impl Into<Contexts>) -> Self {
        if let Contexts::One(id) = self.scope.insert(contexts.into()) {
            self.request.needs.contexts.push(ContextId::clone(id));
            self.request.needs.rows = true;
        }
        self
    }

    /// Has it run on a read transaction first, so that finding nothing takes no write lock.
    pub fn checking_first(self) -> Self {
        Self { checks_first: true, ..self }
    }

    /// Undoes [`Self::checking_first`].
    pub fn unchecked(self) -> Self {
        Self { checks_first: false, ..self }
    }

    /// Keeps it out of shared commits if it runs the user's code, or takes long.
    pub fn alone_if(self, is_alone: bool) -> Self {
        self.request.set_alone(is_alone);
        self
    }

    /// Says whether it is a consumer's search, which waits for no context that it has not named.
    pub fn skipping_locked_if(mut self, skips_locked: bool) -> Self {
        self.request.skips_locked = skips_locked;
        self
    }

    /// Has it give its result even if the sync after its commit fails. Nothing can be taken back
    /// then, and a repeat after a power cut is better than a loss.
    pub fn delivering(mut self) -> Self {
        self.request.is_delivery = true;
        self
    }

    /// Sets what to release if it fails.
    pub fn or_release(mut self, releases: impl IntoIterator<Item = Release>) -> Self {
        self.fallback.extend(releases);
        self
    }

    /// Sets how to take back what it hands out, should that never reach the caller: because the
    /// caller has gone, or because the commit reported an error and may have been made all the same.
    pub fn undone_by(self, undo: fn(&T) -> Option<Release>) -> Self {
        Self { undo: Some(undo), ..self }
    }
}
