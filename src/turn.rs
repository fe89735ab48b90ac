//! The right to answer in one context.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::claim::Claim;
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::model::{ContextId, Contexts, QueuedInput, Receipt, TurnId, TurnOptions, command, time};
use crate::ops::{self, Finish};
use crate::rules::begin::Engaged;
use crate::rules::ending::Ending;
use crate::rules::select::Handed;
use crate::rules::turn::{Begun, TurnKey};
use crate::signal::{self, Signal};
use crate::sync::lock;
use crate::transaction::Transaction;

/// The answer to [`submit`](crate::MessageQueueManager::submit). Either way the input is stored.
#[derive(Debug)]
#[must_use = "an engaged turn must be run"]
pub enum Admission<T = Turn> {
    /// The context was idle and is now yours.
    Engaged(T),
    /// A turn is running and will get the input. Or none can start: the receipt
    /// [says why](Receipt::wait_reason), or the input is LATER, passive, not due yet, or a duplicate
    /// that has had its turn.
    Queued(Receipt),
}

/// One turn of one context. No other runs there, in any process, until it ends.
///
/// Clones are the same turn, for other threads and a framework's hooks, and ending one ends them
/// all. If the last is dropped first, the turn [fails](Self::fail). If its process dies it is
/// offered again at once, as [resumed](Self::is_resumed).
#[derive(Clone)]
#[must_use = "a turn that is dropped counts as failed; finish or suspend it"]
pub struct Turn(Arc<Shared>);

struct Shared {
    signal: Signal,
    finish: Finish,
    owed_since: DateTime<Utc>,
    is_resumed: bool,
    is_command: bool,
    state: Mutex<State>,
}

struct State {
    seed: Option<Handed>,
    /// How a drop ends it. `None` once it has ended.
    on_drop: Option<Ending>,
    is_ended_by_transaction: bool,
}

impl Turn {
    /// A turn that counts no failure if it is dropped, until it is [used](Self::used).
    pub(crate) fn new(handle: &Handle, begun: Begun, serves: Option<Contexts>, options: TurnOptions) -> Self {
        let Begun { key, owed_since, is_resumed, is_command, seed } = begun;
        let on_drop = Some(Ending::Unused { was_resumed: is_resumed });
        Self(Arc::new(Shared {
            signal: Signal::new(handle, key.clone()),
            finish: Finish { key, serves, options },
            owed_since: time::date(owed_since),
            is_resumed,
            is_command,
            state: Mutex::new(State { seed, on_drop, is_ended_by_transaction: false }),
        }))
    }

    /// What a submit or a finish has led to. A context that is only held is a turn with nothing in
    /// it, which must be finished to get the real one.
    pub(crate) fn engaged(handle: &Handle, engaged: Engaged, options: TurnOptions) -> Option<(Self, bool)> {
        let holding = |key| Begun { key, owed_since: 0, is_resumed: false, is_command: false, seed: None };
        match engaged {
            Engaged::Turn(begun) => Some((Self::new(handle, begun, None, options), true)),
            Engaged::Holding(key) => Some((Self::new(handle, holding(key), None, options), false)),
            Engaged::No => None,
        }
    }

    /// The real turn of what [`Self::engaged`] gave, once any debounce has passed.
    pub(crate) fn settled(engaged: Option<(Self, bool)>) -> Result<Option<Self>> {
        engaged.map_or(Ok(None), |(turn, is_real)| if is_real { Ok(Some(turn)) } else { turn.finish() })
    }

    pub(crate) fn used(self) -> Self {
        drop(self.state_in_use());
        self
    }

    fn state_in_use(&self) -> std::sync::MutexGuard<'_, State> {
        let mut state = lock(&self.0.state);
        if let Some(unused @ Ending::Unused { .. }) = &mut state.on_drop {
            *unused = Ending::failed("the turn was dropped unfinished");
        }
        state
    }

    /// Sets how a drop ends the turn, unless it has ended. False if it has.
    pub(crate) fn end_on_drop(&self, ending: Option<Ending>) -> bool {
        let on_drop = &mut lock(&self.0.state).on_drop;
        on_drop.take().inspect(|_| *on_drop = ending).is_some()
    }

    /// Ends the turn as a drop would, although a clone may live on.
    #[cfg(feature = "tokio")]
    pub(crate) fn end_as_if_dropped(&self) {
        self.0.end_if_owed();
    }

    pub(crate) fn note_ended_by_transaction(&self) {
        let mut state = lock(&self.0.state);
        (state.on_drop, state.is_ended_by_transaction) = (None, true);
    }

    /// True once for a turn that a transaction has ended.
    pub(crate) fn take_ended_by_transaction(&self) -> bool {
        std::mem::take(&mut lock(&self.0.state).is_ended_by_transaction)
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.0.signal.handle
    }

    pub(crate) fn key(&self) -> &TurnKey {
        &self.0.finish.key
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn how_to_finish(&self) -> &Finish {
        &self.0.finish
    }

    /// The context that it runs in.
    pub fn context(&self) -> &ContextId {
        &self.key().context
    }

    /// Its id, which it keeps when it is resumed. Stop can [name it](crate::MessageQueueManager::interrupt_turn).
    pub fn id(&self) -> TurnId {
        TurnId(self.key().id)
    }

    /// When it first began, which is earlier than now if it is resumed.
    pub fn owed_since(&self) -> DateTime<Utc> {
        self.0.owed_since
    }

    /// Whether it takes up a turn that crashed, failed or was suspended. Its seed is then only what
    /// that turn had not acked, often nothing, and the person is still owed an answer.
    pub fn is_resumed(&self) -> bool {
        self.0.is_resumed
    }

    /// Whether its seed is one command. Ack that before you run it, and it never runs twice.
    pub fn is_command(&self) -> bool {
        self.0.is_command
    }

    /// Takes the inputs that started the turn. Later calls give an empty claim.
    pub fn take_seed(&self) -> Claim {
        let seed = self.state_in_use().seed.take();
        self.claim(seed)
    }

    pub(crate) fn claim(&self, handed: Option<Handed>) -> Claim {
        drop(self.state_in_use());
        Claim::new(self.handle(), handed, Some(self.key().clone()))
    }

    /// Claims what arrived since the last iteration boundary.
    ///
    /// It never takes a command or a follow-up. From behind a waiting command, and in a command's own
    /// turn, it takes only NOW input. After Stop it takes nothing.
    pub fn steer(&self) -> Result<Claim> {
        let op = ops::steer(self.key().clone(), self.0.finish.options, ops::EVERYTHING);
        Ok(self.claim(self.handle().run(op)?.into_ready()))
    }

    /// As [`steer`](Self::steer), but it leaves the inputs for which `predicate` is false to a later
    /// turn. The predicate runs as that of a [filter](crate::Filter::matching) does.
    pub fn steer_matching(&self, predicate: impl Fn(&QueuedInput) -> bool) -> Result<Claim> {
        let op = ops::steer(self.key().clone(), self.0.finish.options, Some(predicate));
        Ok(self.claim(self.handle().run_here(op)?.into_ready()))
    }

    /// Blocks until one of these commands waits, such as `["/approve", "/deny"]` in any letter case,
    /// and claims it for this turn. It passes whatever else waits. The claim is empty on time-out or Stop.
    pub fn wait_for_command(&self, names: &[impl AsRef<str>], timeout: Duration) -> Result<Claim> {
        let (handle, names) = (self.handle(), command::names(names)?);
        let attempt = || handle.run(ops::take_command(self.key().clone(), names.clone()));
        Ok(self.claim(signal::waiting(self.key(), timeout).block(handle, attempt)?.flatten()))
    }

    /// The turn's interrupt signal.
    pub fn signal(&self) -> Signal {
        drop(self.state_in_use());
        self.0.signal.clone()
    }

    /// Starts a commit that is refused once this turn is lost, and that can end it.
    pub fn transaction(&self) -> Transaction<Self> {
        drop(self.state_in_use());
        Transaction::in_turn(self)
    }

    /// Ends the turn and, in the same step, begins the next one if input is waiting. Claims that
    /// are still unsettled are released first. If none of the seed was acked, the turn
    /// [fails](Self::fail) instead.
    ///
    /// A turn from `next_turn` also gives `None` when another of its worker's contexts has waited
    /// longer, or a debounce has not passed; call `next_turn` again. Any other turn waits here for
    /// the debounce. Dropping the turn that it gives, unused, counts no failure.
    pub fn finish(self) -> Result<Option<Self>> {
        let (handle, finish) = (self.handle(), &self.0.finish);
        if self.take_ended_by_transaction() {
            return Self::settled(Self::engaged(handle, handle.run(ops::follow(finish.clone()))?, finish.options));
        }
        self.end_on_drop(None);
        let next =
            signal::waiting(self.key(), Duration::MAX).block(handle, || handle.run(ops::finish(finish.clone())))?;
        Ok(self.followed_by(next.flatten()))
    }

    pub(crate) fn followed_by(&self, next: Option<Begun>) -> Option<Self> {
        next.map(|begun| Self::new(self.handle(), begun, self.0.finish.serves.clone(), self.0.finish.options))
    }

    /// Puts the turn aside without a failure, for a shutdown or a rate limit. It is offered again,
    /// as resumed, after `delay`.
    pub fn suspend(self, delay: Option<Duration>) -> Result<()> {
        self.end(Ending::Suspended(delay.unwrap_or_default()))
    }

    /// Ends the turn with an error. It is offered again a second after it began, which doubles up
    /// to a minute, or as soon as new input arrives. It is given up once it has failed
    /// `max_failures` times and for `retry_for`, or if a command waits.
    pub fn fail(self, reason: impl AsRef<str>) -> Result<()> {
        self.end(Ending::failed(reason.as_ref()))
    }

    /// Gives the turn up at once, because it will never work. What it has not acked is dead.
    pub fn abandon(self, reason: impl AsRef<str>) -> Result<()> {
        self.end(Ending::abandoned(reason.as_ref()))
    }

    /// Ends the turn for whoever ran it, who may have ended it already or have lost it.
    pub(crate) fn end_unless_ended(&self, ending: Ending) -> Result<()> {
        if self.end_on_drop(None) { unless_lost(self.end(ending)) } else { Ok(()) }
    }

    fn end(&self, ending: Ending) -> Result<()> {
        self.end_on_drop(None);
        self.handle().run(ops::end_turn(self.key().clone(), ending))
    }
}

pub(crate) fn unless_lost(result: Result<()>) -> Result<()> {
    if let Err(Error::TurnLost) = result { Ok(()) } else { result }
}

impl Shared {
    fn end_if_owed(&self) {
        let Some(ending) = lock(&self.state).on_drop.take() else { return };
        self.signal.handle.clean_up(ops::end_later(self.finish.key.clone(), ending));
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.end_if_owed();
    }
}

impl fmt::Debug for Turn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Turn")
            .field("context", self.context())
            .field("id", &format_args!("{}", self.id()))
            .field("is_resumed", &self.is_resumed())
            .field("is_command", &self.is_command())
            .finish_non_exhaustive()
    }
}
