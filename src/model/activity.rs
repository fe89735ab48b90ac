//! The events that any process can follow.

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Change, ContextId, Contexts, PauseEvent, TurnEvent};
use crate::error::{Error, Result};

/// A place in a queue's log of events; see [`follow`](crate::MessageQueueManager::follow).
///
/// It prints as, and parses from, a short text, so it can be saved or be the id of a server-sent event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventCursor {
    /// The id of the first entry that is still to be read, or any number between it and the one before.
    pub(crate) entry: i64,
    /// How many events of that entry have been read.
    pub(crate) read: usize,
}

impl EventCursor {
    /// The place before the oldest event that is still kept.
    pub const START: Self = Self { entry: 0, read: 0 };

    pub(crate) fn after(entry: i64) -> Self {
        Self { entry: entry.saturating_add(1), read: 0 }
    }
}

impl fmt::Display for EventCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.entry, self.read)
    }
}

impl FromStr for EventCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('-').and_then(|(entry, read)| entry.parse().ok().zip(read.parse().ok()));
        let cursor = parts.map(|(entry, read)| Self { entry, read });
        cursor.ok_or_else(|| Error::Invalid(format!("{text:.40?} is not an event cursor, which looks like 17-0")))
    }
}

super::as_text!(EventCursor);

/// One event in the log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LoggedEvent {
    /// The place just after it. Save this once you have dealt with the event.
    pub cursor: EventCursor,
    /// When it was committed.
    pub at: DateTime<Utc>,
    /// What happened.
    pub activity: Activity,
}

/// Something that happened in a queue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Activity {
    /// An input changed.
    Input(InputEvent),
    /// A turn changed.
    Turn(TurnEvent),
    /// Contexts were paused or resumed.
    Pause(PauseEvent),
}

impl Activity {
    /// The lower-case name used in SQL, JSON and the command line: `enqueued`, `drained`, `updated`,
    /// the state of a removed input, the name of a [`TurnChange`](super::TurnChange), `paused` or `resumed`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input(event) => event.change.logged_name(),
            Self::Turn(event) => event.change.name(),
            Self::Pause(event) => event.name(),
        }
    }

    /// Where it happened. Only a pause or its end can be about more than one context.
    pub fn contexts(&self) -> Contexts {
        match self {
            Self::Input(InputEvent { context, .. }) | Self::Turn(TurnEvent { context, .. }) => context.into(),
            Self::Pause(event) => event.contexts.clone(),
        }
    }
}

/// One committed change to one input, without its content. [`status`](crate::MessageQueueManager::status) has the rest.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InputEvent {
    /// The context that the input is in.
    pub context: ContextId,
    /// The input.
    pub uuid: Uuid,
    /// What happened to it.
    pub change: Change,
    /// Why it was removed.
    pub reason: Option<String>,
}
