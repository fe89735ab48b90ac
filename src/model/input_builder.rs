use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::de::DeserializeSeed;
use serde_json::Value;
use serde_json::value::RawValue;
use uuid::{Uuid, uuid};

use super::context::check_name;
use super::input::json::{Attachments, MAX_NESTING, Metadata, Nesting, append};
use super::{Body, ContextId, Priority, QueuedInput, random, time};
use crate::error::{Error, Result};

/// Stored uuids depend on this value, so it can never change.
const KEY_NAMESPACE: Uuid = uuid!("6d1d7c0e-3b5a-4f0e-9a57-6d6964747572");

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
    uuid: Option<Uuid>,
    empty_key: bool,
    priority: Priority,
    source: Option<Arc<str>>,
    is_command: bool,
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
            empty_key: false,
            priority: Priority::default(),
            source: None,
            is_command: false,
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
        self.uuid = Some(uuid);
        self
    }

    /// Derives the uuid from the context and your own key, such as a chat platform's message id,
    /// so that a message that reaches you twice is stored once. The key may not be empty.
    pub fn key(mut self, key: impl AsRef<str>) -> Self {
        self.empty_key = key.as_ref().is_empty();
        // A context id has no NUL, so no two pairs give the same name.
        let name = format!("{}\0{}", self.context, key.as_ref());
        self.uuid(Uuid::new_v5(&KEY_NAMESPACE, name.as_bytes()))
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
        self.is_command = is_command;
        self
    }

    /// Marks the input as a command if its first word is a slash and a name: `/clear` and
    /// `/model fast` are commands, `/usr/bin/cc fails` is not.
    pub fn detect_command(self) -> Self {
        let name = self.text.strip_prefix('/').and_then(|rest| rest.split(char::is_whitespace).next());
        let is_command = name.is_some_and(|name| {
            name.starts_with(char::is_alphabetic)
                && name.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | ':'))
        });
        self.command(is_command)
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
        if let Some(source) = &self.source {
            check_name("source", source)?;
        }
        if self.empty_key {
            return Err(Error::Invalid("the key is empty".into()));
        }
        if self.ttl == Some(Duration::ZERO) {
            return Err(Error::Invalid("the TTL is zero, so the input could never be delivered".into()));
        }
        let enqueued_at = self.enqueued_at.unwrap_or_else(Utc::now).timestamp_millis();
        if !(0..=time::END).contains(&enqueued_at) {
            return Err(Error::Invalid("enqueued_at is outside the years 1970 to 9999".into()));
        }
        Ok(QueuedInput {
            uuid: self.uuid.map_or_else(random::uuid, Ok)?,
            context: self.context,
            priority: self.priority,
            is_command: self.is_command && self.source.is_none(),
            source: self.source,
            ttl: self.ttl.map(|ttl| time::span(time::millis(ttl))),
            enqueued_at,
            dated: self.enqueued_at.is_some(),
            sequence: None,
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
