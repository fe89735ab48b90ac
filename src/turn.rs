//! The right to answer in one context.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::claim::{Claim, verdict_on_drop};
use crate::engine::{Wait, Want};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::model::{ContextId, Contexts, Interrupt, Receipt};
use crate::repository::Commit;
use crate::rules::Attempt;
use crate::rules::ending::Ending;
use crate::rules::select::Handed;
use crate::rules::settle::{Token, Verdict};
use crate::rules::turn::{self as rule, Begun, TurnId};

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

impl<T> Admission<T> {
    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Admission<U> {
        match self {
            Self::Engaged(turn) => Admission::Engaged(change(turn)),
            Self::Queued(receipt) => Admission::Queued(receipt),
        }
    }
}

/// One turn of one context. No other runs there, in any process, until it ends.
///
/// It is stored until [`finish`](Self::finish). If it is dropped or its process dies, it counts a
/// failure and is offered again as [resumed](Self::is_resumed).
#[must_use = "a turn that is dropped counts as failed; finish or suspend it"]
pub struct Turn {
    pub(crate) handle: Handle,
    id: TurnId,
    is_resumed: bool,
    is_command: bool,
    seed: Option<Handed>,
    /// Everything handed out in this turn, so that its end can take back what is unsettled.
    claims: Vec<Token>,
    /// The contexts that its worker named, if it came from `next_turn`.
    serves: Option<Contexts>,
    /// How a drop ends it. `None` once it has ended.
    on_drop: Option<Ending>,
}

impl Turn {
    pub(crate) fn new(handle: &Handle, begun: Begun, serves: Option<Contexts>) -> Self {
        let Begun { id, is_resumed, is_command, seed } = begun;
        let claims = seed.iter().flat_map(|seed| Token::each(seed.owner, &seed.inputs)).collect();
        // Until its caller has it, nothing has run, so a drop must leave things as they were.
        let on_drop = Some(if is_resumed { Ending::Suspended(Duration::ZERO) } else { Ending::Finished });
        Self { handle: handle.clone(), id, is_resumed, is_command, seed, claims, serves, on_drop }
    }

    /// Marks the turn as being in its caller's hands.
    pub(crate) fn delivered(mut self) -> Self {
        self.on_drop = Some(Ending::Failed("the turn was dropped unfinished".into()));
        self
    }

    /// The context that it runs in.
    pub fn context(&self) -> &ContextId {
        &self.id.context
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
        self.handle.chores.run(&self.handle)?;
        let (id, options) = (self.id.clone(), self.handle.turns);
        let handed = self.handle.write_if_needed(Commit::Lazy, move |tx| rule::steer(tx, &id, &options))?;
        let claim = Claim::new(&self.handle, handed);
        self.claims.extend(claim.tokens());
        Ok(claim)
    }

    /// The turn's interrupt signal, which another thread may watch.
    pub fn signal(&self) -> Signal {
        Signal { handle: self.handle.clone(), id: self.id.clone() }
    }

    /// Ends the turn and, in the same step, begins the next one if input is waiting. Claims that
    /// are still unsettled are released first.
    ///
    /// A turn from `next_turn` also gives `None` when another of its worker's contexts has waited
    /// longer, or a debounce has not passed; call `next_turn` again. Any other turn waits here for
    /// the debounce.
    pub fn finish(mut self) -> Result<Option<Self>> {
        let handle = self.handle.clone();
        let next = self.signal().waiting(Duration::MAX).block(&handle, || self.try_finish())?;
        Ok(next.flatten().map(Self::delivered))
    }

    pub(crate) fn try_finish(&mut self) -> Result<Attempt<Option<Self>>> {
        // The answer is complete, whatever happens from here on.
        self.on_drop = Some(Ending::Finished);
        self.handle.chores.run(&self.handle)?;
        let (id, claims, serves, options) =
            (self.id.clone(), self.claims.clone(), self.serves.clone(), self.handle.turns);
        let attempt =
            self.handle.write(Commit::Lazy, move |tx| rule::finish(tx, &id, &claims, serves.as_ref(), &options))?;
        Ok(attempt.map(|next| {
            self.on_drop = None;
            next.map(|begun| Self::new(&self.handle, begun, self.serves.clone()))
        }))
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

    pub(crate) fn end(&mut self, ending: Ending) -> Result<()> {
        self.on_drop = Some(ending.clone());
        let (id, claims) = (self.id.clone(), self.claims.clone());
        let was_held =
            self.handle.write(Commit::Lazy, move |tx| rule::end(tx, &id, &claims, &Verdict::Release, &ending))?;
        self.on_drop = None;
        if was_held { Ok(()) } else { Err(Error::TurnLost) }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(mut ending) = self.on_drop.take() else { return };
        let verdict = verdict_on_drop();
        if let (Ending::Failed(why), Verdict::Fail(panicked)) = (&mut ending, &verdict) {
            why.clone_from(panicked);
        }
        let (id, claims) = (self.id.clone(), std::mem::take(&mut self.claims));
        self.handle.clean_up(Arc::new(move |tx| rule::end(tx, &id, &claims, &verdict, &ending).map(drop)));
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
    pub(crate) id: TurnId,
}

impl Signal {
    /// Why the signal is up, if it is.
    pub fn check(&self) -> Result<Option<Interrupt>> {
        self.handle.read(|tx| rule::signal(tx, &self.id))
    }

    /// Blocks until the signal is up. `None` on time-out.
    pub fn wait(&self, timeout: Duration) -> Result<Option<Interrupt>> {
        self.waiting(timeout).block(&self.handle, || self.attempt())
    }

    pub(crate) fn waiting(&self, timeout: Duration) -> Wait {
        Wait::new((&self.id.context).into(), Want::Own, timeout)
    }

    pub(crate) fn attempt(&self) -> Result<Attempt<Interrupt>> {
        Ok(self.check()?.map_or(Attempt::NotYet(None), Attempt::Ready))
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal").field("context", &self.id.context).finish_non_exhaustive()
    }
}
