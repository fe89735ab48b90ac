use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::MessageQueueManager;
use crate::backend::sqlite::SqliteRepository;
use crate::engine::{Engine, Op};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::model::time::SystemClock;
use crate::model::{Clock, MessageQueueListener, Policy, TurnOptions};
use crate::reaper::Reaper;
use crate::repository::{Commit, MessageQueueRepository};
use crate::rules::control;

type PolicyChange = Box<dyn Fn(&mut Policy) + Send + Sync>;

/// Configures a [`MessageQueueManager`]; see [`MessageQueueManager::builder`].
#[must_use]
pub struct ManagerBuilder {
    policy: Vec<PolicyChange>,
    listeners: Vec<Arc<dyn MessageQueueListener>>,
    turns: TurnOptions,
    reap_every: Option<Duration>,
    clock: Arc<dyn Clock>,
}

impl Default for ManagerBuilder {
    fn default() -> Self {
        Self {
            policy: Vec::new(),
            listeners: Vec::new(),
            turns: TurnOptions::default(),
            reap_every: Some(Duration::from_secs(1)),
            clock: Arc::new(SystemClock),
        }
    }
}

impl ManagerBuilder {
    /// Changes the stored policy on opening. What `change` leaves alone stays as it is stored.
    pub fn policy(mut self, change: impl Fn(&mut Policy) + Send + Sync + 'static) -> Self {
        self.policy.push(Box::new(change));
        self
    }

    /// Adds a listener before the reaper starts, so that it hears what expired while no process
    /// was running.
    pub fn listener(mut self, listener: impl MessageQueueListener) -> Self {
        self.listeners.push(Arc::new(listener));
        self
    }

    /// Sets how this manager's turns take their input.
    pub fn turns(mut self, options: TurnOptions) -> Self {
        self.turns = options;
        self
    }

    /// Sets the pause between passes of the background reaper, one second by default. `None` turns
    /// it off; call [`reap`](MessageQueueManager::reap) yourself.
    pub fn reap_every(mut self, pause: Option<Duration>) -> Self {
        self.reap_every = pause;
        self
    }

    /// Replaces the system clock. Time-outs still run on real time.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Arc::new(clock);
        self
    }

    /// Opens a SQLite file, or creates it.
    pub fn open(self, path: impl AsRef<Path>) -> Result<MessageQueueManager> {
        self.build(SqliteRepository::open(path)?)
    }

    /// Runs the queue on any repository.
    pub fn build(self, repository: impl MessageQueueRepository) -> Result<MessageQueueManager> {
        if self.reap_every == Some(Duration::ZERO) {
            return Err(Error::Invalid("reap_every is zero; pass None to turn the reaper off".into()));
        }
        let engine = Engine::new(Box::new(repository), self.clock);
        for listener in self.listeners {
            engine.listeners.add(listener);
        }
        if !self.policy.is_empty() {
            let changes = self.policy;
            let apply = |policy: &mut Policy| changes.iter().for_each(|change| change(policy));
            engine.run_here(Op::new(Commit::Durable, |tx| control::update_policy(tx, apply)).checking_first())?;
        }
        let reaper = self.reap_every.map(|pause| Reaper::start(engine.clone(), pause)).transpose()?;
        Ok(MessageQueueManager { handle: Handle::new(engine, reaper), turns: self.turns })
    }
}

impl fmt::Debug for ManagerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManagerBuilder")
            .field("turns", &self.turns)
            .field("reap_every", &self.reap_every)
            .finish_non_exhaustive()
    }
}
