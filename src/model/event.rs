use std::time::Duration;

use super::time::{self, Millis};
use super::{QueuedInput, State};

/// Hears what one manager and its reaper did. Any `Fn(&Event)` is one.
///
/// It is called after the commit, on the thread that acted, with no lock held, so it may call the
/// queue. A panic is logged at WARN and goes no further.
pub trait MessageQueueListener: Send + Sync + 'static {
    /// Called once for each event; a batch comes in drain order.
    fn on_event(&self, event: &Event);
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
    /// The input, with its content even if the change erased it.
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
