use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::time::{self, Millis};
use super::{ContextId, Contexts, QueuedInput, State, TurnId};

/// Hears what one manager and its reaper did. Any `Fn(&Event)` is one.
///
/// It is called after the commit, on the thread that acted, with no lock held, so it may call the
/// queue. The events of one input or turn come in order: if an earlier one is still with the
/// listeners, its thread brings the next too. A panic is logged at WARN and goes no further.
pub trait MessageQueueListener: Send + Sync + 'static {
    /// Called once for each event; a batch comes in drain order.
    fn on_event(&self, event: &Event);

    /// Called for each event of a turn. [`on_turn`] makes a listener of a closure for these.
    fn on_turn(&self, event: &TurnEvent) {
        let _ = event;
    }

    /// Called for each pause and its end. [`on_pause`] makes a listener of a closure for these.
    fn on_pause(&self, event: &PauseEvent) {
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

/// A listener that hears only of pauses.
pub fn on_pause(listener: impl Fn(&PauseEvent) + Send + Sync + 'static) -> impl MessageQueueListener {
    struct OnPause<F>(F);

    impl<F: Fn(&PauseEvent) + Send + Sync + 'static> MessageQueueListener for OnPause<F> {
        fn on_event(&self, _: &Event) {}

        fn on_pause(&self, event: &PauseEvent) {
            self.0(event);
        }
    }

    OnPause(listener)
}

/// A pause, or a `resume` that has ended one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PauseEvent {
    /// The contexts that the call named.
    pub contexts: Contexts,
    /// Whether they are paused now.
    pub is_paused: bool,
}

impl PauseEvent {
    pub(crate) fn name(&self) -> &'static str {
        if self.is_paused { "paused" } else { "resumed" }
    }
}

/// One committed change to one turn.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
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

impl TurnChange {
    const ALL: [Self; 6] = [Self::Begun, Self::Finished, Self::Failed, Self::Suspended, Self::Stopped, Self::GivenUp];

    /// The lower-case name used in SQL, JSON and the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Begun => "begun",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Suspended => "suspended",
            Self::Stopped => "stopped",
            Self::GivenUp => "given-up",
        }
    }
}

super::named!(TurnChange, "change of a turn");

impl<F: Fn(&Event) + Send + Sync + 'static> MessageQueueListener for F {
    fn on_event(&self, event: &Event) {
        self(event);
    }
}

/// One committed change to one input.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub(crate) input: QueuedInput,
    pub(crate) change: Change,
    pub(crate) at: Millis,
    pub(crate) reason: Option<String>,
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

    /// Why it was removed, if it was.
    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// How long after `enqueued_at` it happened.
    pub fn age(&self) -> Duration {
        time::span(self.at.saturating_sub(self.input.enqueued_at))
    }
}

/// What happened to an input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Change {
    /// It was stored, or requeued from history.
    Enqueued,
    /// It was delivered: acked, or drained in one step.
    #[doc(alias = "Acked")]
    Drained,
    /// It was edited or moved.
    Updated,
    /// It left the queue undelivered.
    Removed(Removal),
}

impl Change {
    pub(crate) const ALL: [Self; 7] = [
        Self::Enqueued,
        Self::Drained,
        Self::Updated,
        Self::Removed(Removal::Cancelled),
        Self::Removed(Removal::Expired),
        Self::Removed(Removal::Evicted),
        Self::Removed(Removal::Dead),
    ];

    /// Its name in the log of events.
    pub(crate) fn logged_name(self) -> &'static str {
        match self {
            Self::Enqueued => "enqueued",
            Self::Drained => "drained",
            Self::Updated => "updated",
            Self::Removed(removal) => removal.state().name(),
        }
    }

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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Removal {
    /// Someone cancelled, recalled, cleared or discarded it, or a newer input replaced it.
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
