//! The right to answer in one context.

use std::fmt;
use std::time::Duration;

use crate::claim::Claim;
use crate::engine::{Wait, Want};
use crate::error::Result;
use crate::handle::Handle;
use crate::model::{ContextId, Contexts, Interrupt, Receipt, TurnOptions};
use crate::ops;
use crate::rules::Attempt;
use crate::rules::ending::Ending;
use crate::rules::select::Handed;
use crate::rules::turn::{Begun, TurnKey};

/// The answer to [`submit`](crate::MessageQueueManager::submit). Either way the input is stored.
#[derive(Debug)]
#[must_use = "an engaged turn must be run"]
pub enum Admission<T = Turn> {
    /// The context was idle and is now yours.
    Engaged(T),
    /// A turn is running and will get the input. Or none can start: the context is paused or
    /// suspended, the input is LATER, or it is a duplicate that has had its turn.
    Queued(Receipt),
}

/// One turn of one context. No other runs there, in any process, until it ends.
///
/// It is stored until [`finish`](Self::finish). If it is dropped or its process dies, it counts a
/// failure and is offered again as [resumed](Self::is_resumed).
#[must_use = "a turn that is dropped counts as failed; finish or suspend it"]
pub struct Turn {
    pub(crate) handle: Handle,
    pub(crate) key: TurnKey,
    pub(crate) options: TurnOptions,
    /// The contexts that its worker named, if it came from `next_turn`.
    pub(crate) serves: Option<Contexts>,
    /// How a drop ends it. `None` once it has ended.
    pub(crate) on_drop: Option<Ending>,
    is_resumed: bool,
    is_command: bool,
    seed: Option<Handed>,
}

impl Turn {
    pub(crate) fn new(handle: &Handle, begun: Begun, serves: Option<Contexts>, options: TurnOptions) -> Self {
        let Begun { key, is_resumed, is_command, seed } = begun;
        let on_drop = Some(Ending::Failed("the turn was dropped unfinished".into()));
        Self { handle: handle.clone(), key, options, serves, on_drop, is_resumed, is_command, seed }
    }

    /// The context that it runs in.
    pub fn context(&self) -> &ContextId {
        &self.key.context
    }

    /// Whether it takes up a turn that crashed, failed or was suspended. Its seed is then only what
    /// that turn had not acked, often nothing, and the person is still owed an answer.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Whether its seed is one command. Ack that before you run it, and it never runs twice.
    pub fn is_command(&self) -> bool {
        self.is_command
    }

    /// Takes the inputs that started the turn. Later calls give an empty claim.
    pub fn take_seed(&mut self) -> Claim {
        Claim::new(&self.handle, self.seed.take())
    }

    /// Claims what arrived since the last iteration boundary.
    ///
    /// It never takes a command. From behind a waiting command, and in a command's own turn, it
    /// takes only NOW input. After Stop it takes nothing.
    pub fn steer(&mut self) -> Result<Claim> {
        Ok(Claim::new(&self.handle, self.handle.run(ops::steer(self.key.clone(), self.options))?))
    }

    /// The turn's interrupt signal, which another thread may watch.
    pub fn signal(&self) -> Signal {
        Signal { handle: self.handle.clone(), key: self.key.clone() }
    }

    /// Ends the turn and, in the same step, begins the next one if input is waiting. Claims that
    /// are still unsettled are released first.
    ///
    /// A turn from `next_turn` also gives `None` when another of its worker's contexts has waited
    /// longer, or a debounce has not passed; call `next_turn` again. Any other turn waits here for
    /// the debounce.
    pub fn finish(mut self) -> Result<Option<Self>> {
        self.on_drop = None;
        let attempt = || self.handle.run(ops::finish(self.key.clone(), self.serves.clone(), self.options));
        let next = self.signal().waiting(Duration::MAX).block(&self.handle, attempt)?;
        Ok(self.followed_by(next.flatten()))
    }

    pub(crate) fn followed_by(&self, next: Option<Begun>) -> Option<Self> {
        next.map(|begun| Self::new(&self.handle, begun, self.serves.clone(), self.options))
    }

    /// Gives the turn up without a failure, for a shutdown or a rate limit. `next_turn` offers it
    /// again, as resumed, after `delay`.
    pub fn suspend(mut self, delay: Option<Duration>) -> Result<()> {
        self.end(Ending::Suspended(delay.unwrap_or_default()))
    }

    /// Gives the turn up as failed. It is offered again no sooner than 1 s after it began, which
    /// doubles with each failure in a row up to a minute. At the policy's `max_failures` the
    /// context is paused.
    pub fn fail(mut self, reason: impl AsRef<str>) -> Result<()> {
        self.end(Ending::failed(reason.as_ref()))
    }

    fn end(&mut self, ending: Ending) -> Result<()> {
        self.on_drop = None;
        self.handle.run(ops::end_turn(self.key.clone(), ending))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(ending) = self.on_drop.take() {
            self.handle.clean_up(ops::end_later(self.key.clone(), ending));
        }
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("context", self.context())
            .field("is_resumed", &self.is_resumed)
            .field("is_command", &self.is_command)
            .finish_non_exhaustive()
    }
}

/// Tells one turn that it should stop what it is doing.
///
/// It is up while a NOW input waits, and from Stop until the turn ends. Once the turn has ended,
/// both calls fail with [`Error::TurnLost`].
#[derive(Clone)]
pub struct Signal {
    pub(crate) handle: Handle,
    pub(crate) key: TurnKey,
}

impl Signal {
    /// Why the signal is up, if it is.
    pub fn check(&self) -> Result<Option<Interrupt>> {
        self.handle.read(|tx| self.key.signal(tx))
    }

    /// Blocks until the signal is up. `None` on time-out.
    pub fn wait(&self, timeout: Duration) -> Result<Option<Interrupt>> {
        self.waiting(timeout).block(&self.handle, || self.check().map(Attempt::from))
    }

    pub(crate) fn waiting(&self, timeout: Duration) -> Wait {
        Wait::new((&self.key.context).into(), Want::Own, timeout)
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal").field("context", &self.key.context).finish_non_exhaustive()
    }
}
