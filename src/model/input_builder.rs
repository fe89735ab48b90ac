use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::de::DeserializeSeed;
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::Uuid;

use super::context::check_name;
use super::input::json::{Attachments, MAX_NESTING, Metadata, Nesting, append};
use super::{Body, ContextId, Mode, Priority, QueuedInput, command, random, time};
use crate::error::{Error, Result};

/// Builds a [`QueuedInput`]; see [`QueuedInput::builder`].
#[derive(Clone)]
#[must_use]
pub struct InputBuilder {
    context: ContextId,
    text: String,
    tags: BTreeMap<String, String>,
    /// JSON that `build` has yet to check, or blank.
    metadata: String,
    /// JSON that `build` has yet to check, or blank.
    attachments: String,
    /// Why `build` will refuse the input, if a setter already knows.
    refusal: Option<String>,
    uuid: Option<Result<Uuid>>,
    priority: Priority,
    source: Option<Arc<str>>,
    author: Option<Arc<str>>,
    mode: Mode,
    is_command: bool,
    detects_command: bool,
    due_at: Option<DateTime<Utc>>,
    delay: Option<Duration>,
    coalescing_key: Option<Arc<str>>,
    rejects_if_busy: bool,
    ttl: Option<Duration>,
    enqueued_at: Option<DateTime<Utc>>,
}

impl InputBuilder {
    pub(super) fn new(context: &ContextId, text: String) -> Self {
        Self {
            context: context.clone(),
            text,
            tags: BTreeMap::new(),
            metadata: String::new(),
            attachments: String::new(),
            refusal: None,
            uuid: None,
            priority: Priority::default(),
            source: None,
            author: None,
            mode: Mode::default(),
            is_command: false,
            detects_command: false,
            due_at: None,
            delay: None,
            coalescing_key: None,
            rejects_if_busy: false,
            ttl: None,
            enqueued_at: None,
        }
    }

    /// Sets the priority. The default is [`Priority::Next`].
    pub fn priority(mut self, priority: Priority) -> Self {
        self.priority = priority;
        self
    }

    /// Sets the uuid. The default is a new one.
    pub fn uuid(mut self, uuid: Uuid) -> Self {
        self.uuid = Some(Ok(uuid));
        self
    }

    /// Derives the uuid from the context and your own key, such as a chat platform's message id,
    /// so that a message that reaches you twice is stored once. The key may not be empty.
    pub fn key(mut self, key: impl AsRef<str>) -> Self {
        self.uuid = Some(self.context.uuid_of(key.as_ref()));
        self
    }

    /// Names the person who wrote this, as in a group chat. Prompts show the name.
    pub fn author(mut self, name: impl AsRef<str>) -> Self {
        self.author = Some(name.as_ref().into());
        self
    }

    /// Sets how turns take it. The default is [`Mode::Steer`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.mode = mode;
        self
    }

    /// Holds it back until this time. It then joins the end of its priority, and its TTL starts.
    /// Until then it is pending all the same: it is listed, counts for caps, and can be edited or cancelled.
    pub fn due_at(mut self, time: DateTime<Utc>) -> Self {
        (self.due_at, self.delay) = (Some(time), None);
        self
    }

    /// Makes it [due](Self::due_at) this long after it is stored.
    pub fn delay(mut self, delay: Duration) -> Self {
        (self.due_at, self.delay) = (Some(time::date_after(Utc::now(), delay)), Some(delay));
        self
    }

    /// Has it replace any pending input with the same coalescing key in its context, so that
    /// heartbeats do not pile up. It joins the end of the queue, and the other is cancelled.
    pub fn coalescing_key(mut self, key: impl AsRef<str>) -> Self {
        self.coalescing_key = Some(key.as_ref().into());
        self
    }

    /// Has the queue refuse it with [`Error::ContextBusy`], and store nothing, unless its context is
    /// idle: not paused, with no unfinished turn and no input that waits for one.
    pub fn reject_if_busy(mut self) -> Self {
        self.rejects_if_busy = true;
        self
    }

    /// Names the agent that sends this. Such an input is labelled in prompts and is never a command.
    pub fn source(mut self, agent: impl AsRef<str>) -> Self {
        self.source = Some(agent.as_ref().into());
        self
    }

    /// Adds one tag.
    pub fn metadata(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.insert(key.into(), value.into());
        self
    }

    /// Adds the tags in a JSON object of strings, without building a map of them. A tag from
    /// [`metadata`](Self::metadata) overrides one with the same key.
    pub fn metadata_json(mut self, object: &RawValue) -> Self {
        if object.get().starts_with('{') {
            append(&mut self.metadata, object.get());
        } else {
            self.refusal = Some("metadata must be a JSON object of strings".into());
        }
        self
    }

    /// Adds one attachment.
    pub fn attachment(mut self, attachment: Value) -> Self {
        // The depth is checked first, because writing a very deep value overflows the stack.
        match Nesting(MAX_NESTING).deserialize(&attachment) {
            Ok(()) => append(&mut self.attachments, &format!("[{attachment}]")),
            Err(error) => self.refusal = Some(error.to_string()),
        }
        self
    }

    /// Adds the attachments in a JSON array, without building a [`Value`] of them.
    pub fn attachments_json(mut self, array: &RawValue) -> Self {
        if array.get().starts_with('[') {
            append(&mut self.attachments, array.get());
        } else {
            self.refusal = Some("attachments must be a JSON array".into());
        }
        self
    }

    /// Limits how long the input may wait once stored, in place of the policy's TTL.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl);
        self
    }

    /// Records when it was said, in place of the time at which it is stored. Order and the TTL
    /// ignore this.
    pub fn enqueued_at(mut self, time: DateTime<Utc>) -> Self {
        self.enqueued_at = Some(time);
        self
    }

    /// Marks the input as a command or as ordinary text.
    pub fn command(mut self, is_command: bool) -> Self {
        (self.is_command, self.detects_command) = (is_command, false);
        self
    }

    /// Marks the input as a command if its first word is a slash and a name: `/clear`,
    /// `/clear@my_bot` and `/model fast` are commands, `/usr/bin/cc fails` is not. An edit of the
    /// text decides again.
    pub fn detect_command(mut self) -> Self {
        (self.is_command, self.detects_command) = (command::name(&self.text).is_some(), true);
        self
    }

    /// Checks the input. Text may be empty only if there are attachments, and the whole may not
    /// pass [`QueuedInput::MAX_BYTES`].
    pub fn build(mut self) -> Result<QueuedInput> {
        if let Some(refusal) = self.refusal {
            return Err(Error::Invalid(refusal));
        }
        let bad = |part, error| Error::Invalid(format!("{part}: {error} of its JSON"));
        if !self.tags.is_empty() {
            append(&mut self.metadata, &serde_json::to_string(&self.tags).map_err(|error| bad("metadata", error))?);
        }
        // JSON that is too large even without its whitespace is refused before the slower check of its syntax.
        let mut solid =
            self.metadata.bytes().chain(self.attachments.bytes()).filter(|byte| !byte.is_ascii_whitespace());
        if solid.nth(QueuedInput::MAX_BYTES + "{}[]".len()).is_some() {
            return Err(Error::TooLarge { what: "input", limit: QueuedInput::MAX_BYTES });
        }
        let mut body = Body { text: self.text, ..Body::default() };
        if !self.metadata.is_empty() {
            body.metadata = Metadata::new(self.metadata).map_err(|error| bad("metadata", error))?;
        }
        if !self.attachments.is_empty() {
            body.attachments =
                Attachments::new(self.attachments, MAX_NESTING).map_err(|error| bad("attachments", error))?;
        }
        body.check()?;
        for (what, name) in
            [("source", &self.source), ("author", &self.author), ("coalescing key", &self.coalescing_key)]
        {
            name.iter().try_for_each(|name| check_name(what, name))?;
        }
        if self.ttl == Some(Duration::ZERO) {
            return Err(Error::Invalid("the TTL is zero, so the input could never be delivered".into()));
        }
        let enqueued_at = self.enqueued_at.unwrap_or_else(Utc::now).timestamp_millis();
        if !(0..=time::END).contains(&enqueued_at) {
            return Err(Error::Invalid("enqueued_at is outside the years 1970 to 9999".into()));
        }
        Ok(QueuedInput {
            uuid: self.uuid.unwrap_or_else(random::uuid)?,
            context: self.context,
            priority: self.priority,
            is_command: self.is_command && command::is_allowed(self.source.as_deref(), self.mode),
            detects_command: self.detects_command,
            source: self.source,
            author: self.author,
            mode: self.mode,
            due_at: self.due_at.map(time::storable_due).transpose()?,
            delay: self.delay,
            coalescing_key: self.coalescing_key,
            rejects_if_busy: self.rejects_if_busy,
            ttl: self.ttl.map(|ttl| time::span(time::millis(ttl))),
            enqueued_at,
            dated: self.enqueued_at.is_some(),
            rank: None,
            deliveries: 0,
            body: Arc::new(body),
        })
    }
}

impl fmt::Debug for InputBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InputBuilder").field("context", &self.context).finish_non_exhaustive()
    }
}
