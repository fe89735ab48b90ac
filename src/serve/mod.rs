//! Running a handler for each turn, on threads.

pub(crate) mod workers;

use std::collections::HashMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, LockResult, Mutex, RwLock, RwLockReadGuard};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use self::workers::{REST, Settings, Workers, setters};
use crate::engine::{Wait, Want};
use crate::error::{BoxError, Error, Result};
use crate::handle::Handle;
use crate::model::{Contexts, TurnOptions};
use crate::ops;
use crate::rules::Attempt;
use crate::rules::ending::Ending;
use crate::sync::lock;
use crate::turn::Turn;

/// Runs a handler for each turn of some contexts; see [`serve`](crate::MessageQueueManager::serve).
#[must_use = "nothing is served until `run` is called"]
pub struct Serve {
    handle: Handle,
    settings: Settings,
    shutdown: Option<Box<dyn FnOnce() + Send>>,
}

/// What the thread that called `run` waits for.
enum Message {
    ShutDown(Result<()>),
    LastWorkerLeft,
}

struct Shared<H> {
    handle: Handle,
    workers: Workers,
    handler: H,
    messages: Sender<Message>,
    state: Mutex<State>,
    /// Each worker holds this, shared, unless it is in the handler. So whoever has it alone knows that
    /// every turn which the workers hold is in `running`.
    between_turns: RwLock<()>,
}

#[derive(Default)]
struct State {
    is_shutting_down: bool,
    running: HashMap<ThreadId, Turn>,
}

impl Serve {
    pub(crate) fn new(handle: &Handle, contexts: Contexts, options: TurnOptions) -> Self {
        Self { handle: handle.clone(), settings: Settings::new(contexts, options), shutdown: None }
    }

    setters!();

    /// Shuts down once `shutdown` returns. It runs on a thread of its own, and may block.
    pub fn until<T>(mut self, shutdown: impl FnOnce() -> T + Send + 'static) -> Self {
        self.shutdown = Some(Box::new(|| drop(shutdown())));
        self
    }

    /// Serves until the shutdown, with a thread for each running turn.
    ///
    /// `Ok` from the handler finishes its turn, `Err` is logged and [fails](Turn::fail) it, and a panic
    /// is a crash of that turn alone. The handler may also end the turn itself.
    ///
    /// At the shutdown it takes no new turn, and suspends those that outlast the grace period. Their
    /// handlers are not waited for, and can write nothing more through the turn.
    ///
    /// # Errors
    ///
    /// It outlives errors of the storage, except those after which the queue must be opened again.
    pub fn run(self, handler: impl Fn(Turn) -> Result<(), BoxError> + Send + Sync + 'static) -> Result<()> {
        let (messages, inbox) = mpsc::channel();
        let shared = Arc::new(Shared {
            handle: self.handle,
            workers: Workers::new(self.settings)?,
            handler,
            messages: messages.clone(),
            state: Mutex::default(),
            between_turns: RwLock::default(),
        });
        if let Some(shutdown) = self.shutdown {
            let wait =
                move || drop((catch_unwind(AssertUnwindSafe(shutdown)), messages.send(Message::ShutDown(Ok(())))));
            thread::Builder::new().name("midturn-until".into()).spawn(wait).map_err(Error::storage)?;
        }
        shared.start_worker()?;
        let Ok(Message::ShutDown(mut result)) = inbox.recv() else { return Ok(()) };

        lock(&shared.state).is_shutting_down = true;
        shared.handle.wake_everyone();
        let (began, grace) = (Instant::now(), shared.workers.settings.grace);
        while let Ok(Message::ShutDown(other)) = inbox.recv_timeout(grace.saturating_sub(began.elapsed())) {
            result = result.and(other);
        }
        let _workers_stand_still = shared.between_turns.write();
        let unfinished = std::mem::take(&mut lock(&shared.state).running);
        let suspend = |turn: &Turn| turn.end_unless_ended(Ending::Suspended(Duration::ZERO));
        let result = unfinished.values().map(suspend).fold(result, Result::and);
        // A turn that began just at the shutdown was dropped, and may still have to be given back.
        let catching_up = shared.handle.catching_up(&shared.workers.settings.contexts);
        result.and(catching_up.map_or(Ok(()), |op| shared.handle.run(op)))
    }
}

impl<H: Fn(Turn) -> Result<(), BoxError> + Send + Sync + 'static> Shared<H> {
    fn start_worker(self: &Arc<Self>) -> Result<()> {
        let shared = self.clone();
        let work = move || {
            if let Err(error) = shared.work() {
                let _ = shared.messages.send(Message::ShutDown(Err(error)));
            }
            // The handler and the queue are let go of first, so that they are dropped when `run` returns.
            let last = shared.workers.left().then(|| shared.messages.clone());
            drop(shared);
            last.map(|messages| messages.send(Message::LastWorkerLeft));
        };
        thread::Builder::new().name("midturn-serve".into()).spawn(work).map(drop).map_err(Error::storage)
    }

    fn work(self: &Arc<Self>) -> Result<()> {
        loop {
            let between_turns = self.between_turns.read();
            let result = match self.next_turn() {
                Ok(None) if self.is_shutting_down() || self.workers.retires() => return Ok(()),
                Ok(None) => Ok(()),
                Ok(Some(turn)) => {
                    for _ in 0..self.workers.became_busy() {
                        self.start_worker().unwrap_or_else(|_| self.workers.did_not_start());
                    }
                    let result = self.run_turns(turn, between_turns);
                    self.workers.became_idle();
                    result
                }
                Err(error) => {
                    drop(between_turns);
                    thread::sleep(REST);
                    Err(error)
                }
            };
            result.or_else(|error| self.workers.outlive(error))?;
        }
    }

    fn is_shutting_down(&self) -> bool {
        lock(&self.state).is_shutting_down
    }

    fn next_turn(&self) -> Result<Option<Turn>> {
        let Settings { contexts, options, .. } = &self.workers.settings;
        let attempt = || match self.is_shutting_down() {
            true => Ok(Attempt::Ready(None)),
            false => Ok(self.handle.run(ops::next_turn(contexts.clone(), *options))?.map(Some)),
        };
        let begun =
            Wait::new(contexts.clone(), Want::Turn(*options), self.workers.patience()).block(&self.handle, attempt)?;
        Ok(begun.flatten().map(|begun| Turn::new(&self.handle, begun, Some(contexts.clone()), *options)))
    }

    /// Runs a turn, and those that finishing it gives.
    fn run_turns<'a>(&'a self, first: Turn, mut between_turns: LockResult<RwLockReadGuard<'a, ()>>) -> Result<()> {
        let (mut next, thread) = (Some(first), thread::current().id());
        while let Some(turn) = next {
            let mut state = lock(&self.state);
            if state.is_shutting_down {
                drop(state);
                return Ok(());
            }
            state.running.insert(thread, turn.clone());
            drop((state, between_turns));

            let ending = workers::ending(&turn, catch_unwind(AssertUnwindSafe(|| (self.handler)(turn.clone()))));
            between_turns = self.between_turns.read();
            let result = match ending {
                Ending::Finished if !self.is_shutting_down() && turn.end_on_drop(None) => turn.finish(),
                ending => turn.end_unless_ended(ending).map(|()| None),
            };
            let ended = lock(&self.state).running.remove(&thread);
            drop(ended);
            next = result?;
        }
        Ok(())
    }
}

impl fmt::Debug for Serve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("settings", &self.settings).finish_non_exhaustive()
    }
}
