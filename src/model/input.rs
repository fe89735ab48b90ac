pub(super) mod json;

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use self::json::{Attachments, Metadata};
use super::time::{self, Millis};
use super::{ContextId, InputBuilder, Mode, Priority, command};
use crate::error::{Error, Result};
use crate::repository::Rank;

/// One thing that a person or a sub-agent said. Immutable, cheap to clone, and equal by uuid.
#[derive(Clone)]
pub struct QueuedInput {
    pub(crate) uuid: Uuid,
    pub(crate) context: ContextId,
    pub(crate) priority: Priority,
    pub(crate) source: Option<Arc<str>>,
    pub(crate) author: Option<Arc<str>>,
    pub(crate) mode: Mode,
    pub(crate) is_command: bool,
    pub(crate) detects_command: bool,
    pub(crate) due_at: Option<Millis>,
    /// If this is set, the queue sets `due_at` from its own clock.
    pub(crate) delay: Option<Duration>,
    pub(crate) coalescing_key: Option<Arc<str>>,
    pub(crate) rejects_if_busy: bool,
    pub(crate) ttl: Option<Duration>,
    pub(crate) enqueued_at: Millis,
    /// Whether `enqueued_at` is final. If not, the queue sets it from its own clock.
    pub(crate) dated: bool,
    /// Its place in the order of arrival, or as moved, if this copy came out of a queue.
    pub(crate) rank: Option<Rank>,
    pub(crate) deliveries: u32,
    pub(crate) body: Arc<Body>,
}

/// The part of an input that is erased when it is acked or cancelled.
#[derive(Debug, Clone, Default)]
pub(crate) struct Body {
    pub text: String,
    pub metadata: Metadata,
    pub attachments: Attachments,
}

impl QueuedInput {
    /// The most bytes that text, metadata and attachments may take together: 16 MiB.
    pub const MAX_BYTES: usize = 16 << 20;

    /// Starts an input for `context`. The text is kept byte for byte.
    pub fn builder(context: &ContextId, text: impl Into<String>) -> InputBuilder {
        InputBuilder::new(context, text.into())
    }

    /// The identity of the input. Storing one uuid twice stores it once.
    pub fn uuid(&self) -> Uuid {
        self.uuid
    }

    /// The context that is to consume it.
    pub fn context(&self) -> &ContextId {
        &self.context
    }

    /// What was said.
    pub fn text(&self) -> &str {
        &self.body.text
    }

    /// How urgent it is.
    pub fn priority(&self) -> Priority {
        self.priority
    }

    /// The agent that sent it, or `None` for the person.
    pub fn source(&self) -> Option<&str> {
        self.source.as_deref()
    }

    /// The name of the person who wrote it, if it has one.
    pub fn author(&self) -> Option<&str> {
        self.author.as_deref()
    }

    /// How turns take it.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The time that it is held back until, if it is. That is forgotten once it has passed and the input
    /// has left the queue.
    pub fn due_at(&self) -> Option<DateTime<Utc>> {
        self.due_at.map(time::date)
    }

    /// The key by which a newer input replaces it, if it has one.
    pub fn coalescing_key(&self) -> Option<&str> {
        self.coalescing_key.as_deref()
    }

    /// When the queue stored it, to the millisecond. Until then, when it was built.
    pub fn enqueued_at(&self) -> DateTime<Utc> {
        time::date(self.enqueued_at)
    }

    /// The producer's tags. The first call parses them; [`metadata_json`](Self::metadata_json) does not.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        self.body.metadata.parsed()
    }

    /// The tags as the JSON object that is stored, or `None` if there are none.
    pub fn metadata_json(&self) -> Option<&RawValue> {
        self.body.metadata.raw()
    }

    /// The producer's attachments, such as references to images.
    ///
    /// The first call parses them, and many small values then take up to a hundred times their
    /// stored size. To pass them on, or to read them into a type of your own, use
    /// [`attachments_json`](Self::attachments_json).
    pub fn attachments(&self) -> &[Value] {
        self.body.attachments.parsed()
    }

    /// The attachments as the JSON array that is stored, or `None` if there are none.
    pub fn attachments_json(&self) -> Option<&RawValue> {
        self.body.attachments.raw()
    }

    /// How long it may wait, if it has a limit of its own.
    pub fn ttl(&self) -> Option<Duration> {
        self.ttl
    }

    /// Whether it is a command, which runs as a turn of its own.
    pub fn is_command(&self) -> bool {
        self.is_command
    }

    /// The name of its command: `model` for `/model fast` and for `/model@my_bot`.
    pub fn command_name(&self) -> Option<&str> {
        command::name(self.text()).filter(|_| self.is_command)
    }

    /// Whether its text decides if it is a command; see [`InputBuilder::detect_command`].
    pub fn detects_command(&self) -> bool {
        self.detects_command
    }

    /// Its place in commit order, if this copy came out of a queue.
    pub fn sequence(&self) -> Option<u64> {
        self.rank.map(|rank| rank.sequence)
    }

    /// How often it had been handed out when this copy was read, counting this hand-out.
    pub fn deliveries(&self) -> u32 {
        self.deliveries
    }

    /// Whether it was handed out before. A power cut can lose this mark, but never the uuid.
    pub fn is_repeat(&self) -> bool {
        self.deliveries > 1
    }
}

impl Body {
    /// Takes the parts as they are stored. `None` if the JSON could not be read back.
    pub fn stored(text: String, metadata: Option<String>, attachments: Option<String>) -> Option<Self> {
        // A row that was edited by hand may nest as deep as serde_json reads.
        let attachments = attachments.map(|json| Attachments::new(json, 128));
        Some(Self {
            text,
            metadata: metadata.map(Metadata::new).transpose().ok()?.unwrap_or_default(),
            attachments: attachments.transpose().ok()?.unwrap_or_default(),
        })
    }

    /// Whether it has neither text nor attachments.
    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.attachments.raw().is_none()
    }

    /// The bytes that it takes in the store.
    pub fn size(&self) -> usize {
        self.text.len() + self.metadata.text().into_iter().chain(self.attachments.text()).map(str::len).sum::<usize>()
    }

    /// Refuses a body that is empty or too large.
    pub fn check(&self) -> Result<()> {
        if self.is_empty() {
            return Err(Error::Invalid("the text is empty and there are no attachments".into()));
        }
        if self.size() > QueuedInput::MAX_BYTES {
            return Err(Error::TooLarge { what: "input", limit: QueuedInput::MAX_BYTES });
        }
        Ok(())
    }
}

impl PartialEq for QueuedInput {
    fn eq(&self, other: &Self) -> bool {
        self.uuid == other.uuid
    }
}

impl Eq for QueuedInput {}

impl Hash for QueuedInput {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.uuid.hash(state);
    }
}

impl fmt::Debug for QueuedInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text: String = self.text().chars().take(24).collect();
        if text.len() < self.text().len() {
            text.push('…');
        }
        f.debug_struct("QueuedInput")
            .field("uuid", &self.uuid)
            .field("context", &self.context)
            .field("priority", &self.priority)
            .field("text", &text)
            .finish_non_exhaustive()
    }
}
