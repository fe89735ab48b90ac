//! The callers whose commits are made but not yet synced, on a repository that has a
//! [`syncer`](crate::MessageQueueRepository::syncer).
//!
//! One of them syncs for all, and then hands that job to one who came meanwhile. So calls that cannot
//! share a commit, as those with the user's SQL, still share a sync.

use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use super::Engine;
use super::write_queue::{Caller, Status};
use crate::error::Error;
use crate::repository::Syncer;
use crate::sync::lock;

pub struct SyncQueue {
    syncer: Syncer,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting: Vec<Arc<Caller>>,
    is_syncing: bool,
}

impl SyncQueue {
    pub fn new(syncer: Syncer) -> Self {
        Self { syncer, state: Mutex::default() }
    }

    /// Adds callers, and gives the first of them if it is to begin a sync.
    pub fn join(&self, callers: Vec<Arc<Caller>>) -> Option<Arc<Caller>> {
        let first = callers.first()?.clone();
        let mut state = lock(&self.state);
        state.waiting.extend(callers);
        (!std::mem::replace(&mut state.is_syncing, true)).then_some(first)
    }

    /// Syncs. Gives the callers that this has served, and the one that is to begin the next sync.
    fn sync(&self) -> (Vec<Arc<Caller>>, Option<Arc<Caller>>) {
        let served = take(&mut lock(&self.state).waiting);
        let synced = catch_unwind(AssertUnwindSafe(&self.syncer));
        if let Err(error) = synced.unwrap_or_else(|_| Err(Error::storage("the repository panicked"))) {
            served.iter().for_each(|caller| lock(&caller.state).sync_error = Some(error.clone()));
        }
        let mut state = lock(&self.state);
        state.is_syncing = !state.waiting.is_empty();
        (served, state.waiting.first().cloned())
    }
}

impl Engine {
    fn sync(&self) -> (Vec<Arc<Caller>>, Option<Arc<Caller>>) {
        let (served, next) = self.syncs.as_ref().map(SyncQueue::sync).unwrap_or_default();
        lock(&self.queue).expect(served.len());
        (served, next)
    }

    /// Syncs once on a caller's thread, which must not be kept for the sake of later callers.
    pub(super) fn sync_once(&self) {
        let (served, next) = self.sync();
        next.into_iter().for_each(|next| self.appoint(next, Status::Syncing));
        self.answer(served);
    }

    /// Syncs on a thread of the engine's, until nobody waits.
    pub(super) fn sync_all(&self) {
        loop {
            let (served, next) = self.sync();
            self.answer(served);
            if next.is_none() {
                break;
            }
        }
    }
}
