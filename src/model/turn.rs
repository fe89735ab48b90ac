use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use chrono::{DateTime, Utc};

use serde::{Deserialize, Serialize};

use super::{Priority, QueuedInput};
use crate::error::{Error, Result};

/// Names one turn, through all the attempts at it. It prints as, and parses from, 16 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TurnId(pub(crate) i64);

impl fmt::Display for TurnId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for TurnId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = i64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
        id.map(Self)
            .ok_or_else(|| Error::Invalid(format!("{text:.40?} is not the id of a turn, which has 16 hex digits")))
    }
}

super::as_text!(TurnId);

/// Why the input of a context waits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum WaitReason {
    /// A turn is running.
    Running,
    /// Someone has paused the context.
    Paused,
    /// Its turn was suspended with a delay.
    Suspended {
        /// When the turn is offered again.
        until: DateTime<Utc>,
    },
    /// Its turn or an input has failed.
    BackingOff {
        /// When that is tried again.
        until: DateTime<Utc>,
    },
}

impl WaitReason {
    /// The lower-case name used in SQL, JSON and the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Suspended { .. } => "suspended",
            Self::BackingOff { .. } => "backing-off",
        }
    }

    /// When the wait ends, if that is known.
    pub fn until(self) -> Option<DateTime<Utc>> {
        match self {
            Self::Suspended { until } | Self::BackingOff { until } => Some(until),
            Self::Running | Self::Paused => None,
        }
    }
}

/// How turns take their input.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct TurnOptions {
    pub(crate) leftovers: Leftovers,
    pub(crate) debounce: Option<Debounce>,
    pub(crate) seed_up_to: Priority,
    pub(crate) steer_up_to: Priority,
    pub(crate) max_batch_bytes: usize,
}

impl Default for TurnOptions {
    fn default() -> Self {
        Self {
            leftovers: Leftovers::Batch,
            debounce: None,
            seed_up_to: Priority::Next,
            steer_up_to: Priority::Next,
            max_batch_bytes: QueuedInput::MAX_BYTES,
        }
    }
}

impl TurnOptions {
    /// Sets how waiting inputs become turns. The default is [`Leftovers::Batch`].
    pub fn leftovers(mut self, leftovers: Leftovers) -> Self {
        self.leftovers = leftovers;
        self
    }

    /// Holds a seed back until nothing has arrived for `quiet`, but for no longer
    /// than `at_most` after its first input. NOW input and commands end the wait.
    pub fn debounce(mut self, quiet: Duration, at_most: Duration) -> Self {
        self.debounce = Some(Debounce { quiet, at_most });
        self
    }

    /// Lowers the most content that a seed or a steering batch holds from 16 MiB, as for a model's
    /// context window. A batch always has at least one input, and the rest follows in order.
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.max_batch_bytes = bytes;
        self
    }

    /// Sets the least urgent priority that starts a turn. The default is [`Priority::Next`].
    pub fn seed_up_to(mut self, max_priority: Priority) -> Self {
        self.seed_up_to = max_priority;
        self
    }

    /// Sets the least urgent priority that steers a turn. The default is [`Priority::Next`].
    pub fn steer_up_to(mut self, max_priority: Priority) -> Self {
        self.steer_up_to = max_priority;
        self
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Debounce {
    pub quiet: Duration,
    pub at_most: Duration,
}

/// How the inputs that wait for a turn become turns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Leftovers {
    /// Together, as one seed.
    #[default]
    Batch,
    /// One turn each.
    Sequential,
}

/// What Stop does with the input that is still waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Stop {
    /// Run it as the next turn.
    Keep,
    /// Keep it, and pause the context until `resume`.
    Pause,
    /// Cancel it, unless it is not due yet.
    Discard,
}

/// Why a turn's signal is up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Interrupt {
    /// A NOW input is waiting. Steer to take it; if that gives nothing it is a command or a
    /// follow-up, which runs once you finish.
    Urgent,
    /// Someone pressed Stop. Finish the turn.
    Stopped,
}
