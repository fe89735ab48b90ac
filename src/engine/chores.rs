//! Releases that could not be made where they fell due: a `Drop` that met a full disk, or one on a
//! thread that may not block. Their owner is alive, so nobody else would ever make them.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Engine;
use crate::error::Result;
use crate::repository::Commit;
use crate::rules::{Step, Tx};
use crate::sync::lock;

const RETRY: Duration = Duration::from_millis(200);

/// Must do no harm if it runs twice.
pub type Chore = Arc<dyn Fn(&mut Tx) -> Step<()> + Send + Sync>;

#[derive(Default)]
pub struct Chores {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    due: Vec<Chore>,
    has_news: bool,
    is_closed: bool,
}

impl Chores {
    pub fn push(&self, chore: Chore) {
        let mut state = lock(&self.state);
        state.due.push(chore);
        state.has_news = true;
        self.changed.notify_all();
    }

    /// Does all that is due. Every hand-out starts with this, so that it cannot overtake a release.
    pub fn run(&self, engine: &Engine) -> Result<()> {
        engine.check_caller()?;
        loop {
            let Some(chore) = lock(&self.state).due.first().cloned() else { return Ok(()) };
            let rule = chore.clone();
            engine.write(Commit::Lazy, move |tx| rule(tx))?;
            lock(&self.state).due.retain(|due| !Arc::ptr_eq(due, &chore));
        }
    }

    /// Sleeps until there is a chore to try, or `until`. False once closed.
    pub fn sleep(&self, until: Option<Instant>) -> bool {
        let state = lock(&self.state);
        let mut longest = until.map_or(Duration::MAX, |until| until.saturating_duration_since(Instant::now()));
        if !state.due.is_empty() {
            longest = longest.min(RETRY);
        }
        let is_quiet = |state: &mut State| !state.has_news && !state.is_closed;
        let (mut state, _) =
            self.changed.wait_timeout_while(state, longest, is_quiet).unwrap_or_else(PoisonError::into_inner);
        state.has_news = false;
        !state.is_closed
    }

    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.changed.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }
}
