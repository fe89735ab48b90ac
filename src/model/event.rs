use std::time::Duration;

use super::time::{self, Millis};
use super::{ContextId, QueuedInput, State, TurnId};

/// Hears what one manager and its reaper did. Any `Fn(&Event)` is one.
///
/// It is called after the commit, on the thread that acted, with no lock held, so it may call the
/// queue. A panic is logged at WARN and goes no further.
pub trait MessageQueueListener: Send + Sync + 'static {
    /// Called once for each event; a batch comes in drain order.
    fn on_event(&self, event: &Event);

    /// Called for each event of a turn. [`on_turn`] makes a listener of a closure for these.
    fn on_turn(&self, event: &TurnEvent) {
        let _ = event;
    }
}

/// A listener that hears only of turns.
pub fn on_turn(listener: impl Fn(&TurnEvent) + Send + Sync + 'static) -> impl MessageQueueListener {
    struct OnTurn<F>(F);

    impl<F: Fn(&TurnEvent) + Send + Sync + 'static> MessageQueueListener for OnTurn<F> {
        fn on_event(&self, _: &Event) {}

        fn on_turn(&self, event: &TurnEvent) {
            self.0(event);
        }
    }

    OnTurn(listener)
}

/// One committed change to one turn.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TurnEvent {
    /// The context that the turn is in.
    pub context: ContextId,
    /// The turn.
    pub turn: TurnId,
    /// What happened to it.
    pub change: TurnChange,
    /// Why it failed or was given up.
    pub reason: Option<String>,
}

/// What happened to a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TurnChange {
    /// It began, or was resumed.
    Begun,
    /// It is over, with nothing owed.
    Finished,
    /// It failed or crashed, and will be tried again.
    Failed,
    /// It was put aside without a failure.
    Suspended,
    /// Someone pressed Stop. It is then finished if it was running, and given up if not.
    Stopped,
    /// It will not be tried again, and what it had not acked is dead.
    GivenUp,
}

impl<F: Fn(&Event) + Send + Sync + 'static> MessageQueueListener for F {
    fn on_event(&self, event: &Event) {
        self(event);
    }
}

/// One committed change to one input.
#[derive(Debug, Clone)]
pub struct Event {
    pub(crate) input: QueuedInput,
    pub(crate) change: Change,
    pub(crate) at: Millis,
}

impl Event {
    /// The input, with its content even if the change erased it. If one call removes more than
    /// 64 MiB, as `clear` can, the events past that have no content.
    pub fn input(&self) -> &QueuedInput {
        &self.input
    }

    /// What happened to it.
    pub fn change(&self) -> Change {
        self.change
    }

    /// How long after `enqueued_at` it happened.
    pub fn age(&self) -> Duration {
        time::span(self.at.saturating_sub(self.input.enqueued_at))
    }
}

/// What happened to an input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Change {
    /// It was stored, or requeued from history.
    Enqueued,
    /// It was drained or acked.
    Drained,
    /// It was edited.
    Updated,
    /// It left the queue undelivered.
    Removed(Removal),
}

impl Change {
    /// The upper-case name used in logs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Enqueued => "ENQUEUED",
            Self::Drained => "DRAINED",
            Self::Updated => "UPDATED",
            Self::Removed(_) => "REMOVED",
        }
    }
}

/// Why an input left the queue undelivered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Removal {
    /// Someone cancelled, recalled, cleared or discarded it.
    Cancelled,
    /// Its TTL ran out.
    Expired,
    /// A cap pushed it out.
    Evicted,
    /// It failed too often or cannot be read.
    Dead,
}

impl Removal {
    /// The state that the input is in now.
    pub fn state(self) -> State {
        match self {
            Self::Cancelled => State::Cancelled,
            Self::Expired => State::Expired,
            Self::Evicted => State::Evicted,
            Self::Dead => State::Dead,
        }
    }
}
