//! What the calls of an operator give back.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};

use serde::{Deserialize, Serialize};

use super::{ContextId, State, TurnId, WaitReason};

/// A summary of the whole queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// How many inputs are in each state. One whose TTL has run out counts as expired.
    pub states: BTreeMap<State, u64>,
    /// Each context with live input, a turn, a delay or a pause, by id.
    pub contexts: Vec<ContextStats>,
}

/// A summary of one context.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ContextStats {
    /// The context.
    pub context: ContextId,
    /// How many inputs wait.
    pub pending: u64,
    /// How many inputs are in a consumer's hands.
    pub claimed: u64,
    /// When the input that has waited longest arrived, leaving out any that is not due or was moved back.
    pub oldest_enqueued_at: Option<DateTime<Utc>>,
    /// When the running turn began, if there is one.
    pub turn_since: Option<DateTime<Utc>>,
    /// The turn that is running, or waits to be resumed.
    pub turn: Option<TurnId>,
    /// When that turn first began.
    pub owed_since: Option<DateTime<Utc>>,
    /// Why its input has to wait, if it has to.
    pub wait_reason: Option<WaitReason>,
    /// Why the context is paused, if it is.
    pub pause_reason: Option<String>,
    /// Why its last turn failed, until one finishes.
    pub last_error: Option<String>,
}

/// What [`MessageQueueManager::import`](crate::MessageQueueManager::import) did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Imported {
    /// Inputs that were new.
    pub stored: u64,
    /// Inputs whose uuid was already stored.
    pub duplicates: u64,
}

/// What one pass of the reaper did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reaped {
    /// Inputs whose TTL had run out.
    pub expired: u64,
    /// Inputs trimmed to a lowered cap.
    pub evicted: u64,
    /// Inputs taken back from dead owners.
    pub recovered: u64,
    /// Inputs deleted from history at the end of their retention.
    pub pruned: u64,
}

/// What [`MessageQueueManager::release`](crate::MessageQueueManager::release) took back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Released {
    /// How many claimed inputs are pending again.
    pub inputs: u64,
    /// Whether a turn was taken away.
    pub turn: bool,
}
