//! What a manager, its claims and its turns share, and keep alive between them.

use std::ops::Deref;
use std::sync::Arc;

use crate::engine::{Chore, Engine};
use crate::reaper::Running;
use crate::repository::Commit;

#[derive(Clone)]
pub(crate) struct Handle {
    /// `None` only while it is dropped.
    running: Option<Arc<Running>>,
    /// Set for what async code holds, whose drops may not touch the database.
    pub never_blocks: bool,
}

impl Handle {
    pub fn new(running: Running) -> Self {
        Self { running: Some(Arc::new(running)), never_blocks: false }
    }

    fn running(&self) -> &Running {
        self.running.as_deref().expect("present until dropped")
    }

    /// Does a release that a `Drop` owes: now if it can, or else in the background until it works.
    pub fn clean_up(&self, chore: Chore) {
        if self.process.is_parent() {
            return;
        }
        let rule = chore.clone();
        if self.never_blocks || self.write(Commit::Lazy, move |tx| rule(tx)).is_err() {
            self.running().defer(chore);
        }
    }
}

impl Deref for Handle {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.running().engine
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        match self.running.take().and_then(Arc::into_inner) {
            // Its threads, locks and connections are the parent's, which still uses them.
            Some(last) if last.engine.process.is_parent() => std::mem::forget(last),
            #[cfg(feature = "tokio")]
            Some(last) if self.never_blocks => crate::offload::drop_elsewhere(last),
            last => drop(last),
        }
    }
}
