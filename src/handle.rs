//! What a manager, its claims and its turns share, and keep alive between them.

use std::ops::Deref;
use std::sync::Arc;

use crate::engine::{Engine, Release};
use crate::reaper::Reaper;

/// An engine that is in use. Dropping it stops its threads and closes the repository.
struct Open {
    engine: Arc<Engine>,
    reaper: Option<Reaper>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.reaper = None;
        self.engine.close();
    }
}

#[derive(Clone)]
pub(crate) struct Handle {
    /// `None` only while it is dropped.
    open: Option<Arc<Open>>,
    /// Set for what async code holds, whose drops may not touch the database.
    pub never_blocks: bool,
}

impl Handle {
    pub fn new(engine: Arc<Engine>, reaper: Option<Reaper>) -> Self {
        Self { open: Some(Arc::new(Open { engine, reaper })), never_blocks: false }
    }

    /// Makes a release that a `Drop` owes: now if it can, or else in the background until it works.
    pub fn clean_up(&self, release: Release) {
        self.release(release, !self.never_blocks);
    }
}

impl Deref for Handle {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.open.as_ref().expect("present until dropped").engine
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        match self.open.take().and_then(Arc::into_inner) {
            // Its threads, locks and connections are the parent's, which still uses them.
            Some(last) if last.engine.process.is_parent() => std::mem::forget(last),
            #[cfg(feature = "tokio")]
            Some(last) if self.never_blocks => crate::offload::drop_elsewhere(last),
            last => drop(last),
        }
    }
}
