use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{QueuedInput, State, TurnId, WaitReason};

/// The answer to an enqueue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub(crate) uuid: Uuid,
    pub(crate) sequence: u64,
    pub(crate) state: State,
    pub(crate) is_duplicate: bool,
    pub(crate) depth: u64,
    pub(crate) is_turn_running: bool,
    pub(crate) turn: Option<TurnId>,
    pub(crate) wait_reason: Option<WaitReason>,
}

impl Receipt {
    /// The input's uuid.
    pub fn uuid(&self) -> Uuid {
        self.uuid
    }

    /// The input's place in commit order. Sequences are never reused.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// `Pending` for a new input; for a duplicate, the state of the first copy.
    pub fn state(&self) -> State {
        self.state
    }

    /// Whether the uuid was already stored, in which case the first copy stands.
    pub fn is_duplicate(&self) -> bool {
        self.is_duplicate
    }

    /// How many inputs wait in the context, with this one and those that are not due yet.
    pub fn depth(&self) -> u64 {
        self.depth
    }

    /// Whether a turn was running in the context.
    pub fn is_turn_running(&self) -> bool {
        self.is_turn_running
    }

    /// The turn that was running in the context, or was waiting to be resumed.
    pub fn turn(&self) -> Option<TurnId> {
        self.turn
    }

    /// Why the context's input has to wait, if it has to.
    pub fn wait_reason(&self) -> Option<WaitReason> {
        self.wait_reason
    }
}

/// A stored input and what has become of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The input. Its content is empty if it was [erased](State::keeps_content) or is unreadable.
    pub input: QueuedInput,
    /// Its place in commit order.
    pub sequence: u64,
    /// Its state. An input past `expires_at` stays `Pending` until the reaper sees it.
    pub state: State,
    /// When it entered this state, or was last held.
    pub changed_at: DateTime<Utc>,
    /// When its TTL runs out, if it has one.
    pub expires_at: Option<DateTime<Utc>>,
    /// When its [hold](crate::Edit::hold_for) or back-off ends, if it is in one.
    pub held_until: Option<DateTime<Utc>>,
    /// How many of its hand-outs failed.
    pub failures: u32,
    /// Why it last failed or was removed.
    pub reason: Option<String>,
}
