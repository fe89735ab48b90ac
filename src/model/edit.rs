use std::fmt;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Mode, Priority};

/// A change to a pending input; see [`MessageQueueManager::edit`](crate::MessageQueueManager::edit).
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct Edit {
    pub(crate) text: Option<String>,
    pub(crate) priority: Option<Priority>,
    pub(crate) mode: Option<Mode>,
    pub(crate) due_at: Option<DateTime<Utc>>,
    pub(crate) delay: Option<Duration>,
    pub(crate) position: Option<Position>,
    pub(crate) hold_for: Option<Duration>,
}

impl Edit {
    /// An edit that changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the text. If the input was built with
    /// [`detect_command`](crate::InputBuilder::detect_command), the new text decides whether it is one.
    pub fn text(mut self, text: impl Into<String>) -> Self {
        self.text = Some(text.into());
        self
    }

    /// Replaces the priority.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = Some(priority);
        self
    }

    /// Replaces the mode.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = Some(mode);
        self
    }

    /// Replaces the due time, at which its TTL starts again. One that has passed makes it due now,
    /// and changes nothing if it is due already.
    pub fn due_at(mut self, time: DateTime<Utc>) -> Self {
        (self.due_at, self.delay) = (Some(time), None);
        self
    }

    /// Makes it [due](Self::due_at) this long after the edit. Zero makes it due now.
    pub fn delay(mut self, delay: Duration) -> Self {
        (self.due_at, self.delay) = (None, Some(delay));
        self
    }

    /// Moves it among the waiting inputs of its context and priority, after any other change.
    pub fn move_to(mut self, position: Position) -> Self {
        self.position = Some(position);
        self
    }

    /// Holds it back for this long, as while a person edits it. Zero ends a hold, and so does `resume`.
    ///
    /// Unlike with a due time, it keeps its place, and what is behind it waits too, except NOW input.
    /// A hold takes the place of any earlier hold or back-off, and its context is reported as backing off.
    pub fn hold_for(mut self, span: Duration) -> Self {
        self.hold_for = Some(span);
        self
    }
}

impl fmt::Debug for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { text: _, priority, mode, due_at, delay, position, hold_for } = self;
        let mut fields = f.debug_struct("Edit");
        fields.field("priority", priority).field("mode", mode).field("due_at", due_at).field("delay", delay);
        fields.field("position", position).field("hold_for", hold_for).finish_non_exhaustive()
    }
}

/// Where an input is [moved to](Edit::move_to), among the waiting inputs of its context and priority.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Position {
    /// Ahead of them all.
    Front,
    /// Behind all that are due.
    Back,
    /// Just ahead of this one.
    Before(Uuid),
    /// Just behind this one.
    After(Uuid),
}
