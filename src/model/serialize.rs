//! How inputs are serialized, and the types that serialize as their text.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;
use uuid::Uuid;

use super::{ContextId, Mode, Priority, QueuedInput};
use crate::error::Result;
use crate::repository::Rank;

/// Serializes a type with its `Display`, and deserializes it with its `FromStr`.
macro_rules! as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                <String as serde::Deserialize>::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use as_text;

/// An input. Only its context is required, and its text unless it has attachments.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename = "QueuedInput")]
struct Fields<'a> {
    uuid: Option<Uuid>,
    context_id: Option<ContextId>,
    text: Cow<'a, str>,
    priority: Priority,
    mode: Mode,
    source: Option<Cow<'a, str>>,
    author: Option<Cow<'a, str>>,
    metadata: Cow<'a, BTreeMap<String, String>>,
    attachments: Cow<'a, [Value]>,
    command: bool,
    detect_command: bool,
    ttl: Option<Duration>,
    due_at: Option<DateTime<Utc>>,
    coalescing_key: Option<Cow<'a, str>>,
    reject_if_busy: bool,
    enqueued_at: Option<DateTime<Utc>>,
    sequence: Option<u64>,
    position: Option<i64>,
    deliveries: u32,
}

impl Serialize for QueuedInput {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let fields = Fields {
            uuid: Some(self.uuid),
            context_id: Some(self.context.clone()),
            text: self.text().into(),
            priority: self.priority,
            mode: self.mode,
            source: self.source().map(Into::into),
            author: self.author().map(Into::into),
            metadata: Cow::Borrowed(self.metadata()),
            attachments: self.attachments().into(),
            command: self.is_command,
            detect_command: self.detects_command,
            ttl: self.ttl,
            due_at: self.due_at(),
            coalescing_key: self.coalescing_key().map(Into::into),
            reject_if_busy: self.rejects_if_busy,
            enqueued_at: Some(self.enqueued_at()),
            sequence: self.sequence(),
            position: self.rank.map(|rank| rank.position),
            deliveries: self.deliveries,
        };
        fields.serialize(serializer)
    }
}

/// It is checked as [`InputBuilder::build`](super::InputBuilder::build) checks it.
impl<'de> Deserialize<'de> for QueuedInput {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = Fields::deserialize(deserializer)?;
        let context = fields.context_id.take().ok_or_else(|| de::Error::missing_field("context_id"))?;
        fields.build(&context).map_err(de::Error::custom)
    }
}

impl Fields<'_> {
    fn build(self, context: &ContextId) -> Result<QueuedInput> {
        // An input from history may have had its content erased.
        let is_erased = self.sequence.is_some() && self.text.is_empty() && self.attachments.is_empty();
        let mut input = QueuedInput::builder(context, if is_erased { "-".into() } else { self.text });
        input = input.priority(self.priority).mode(self.mode).command(self.command);
        input = if self.detect_command && !is_erased { input.detect_command() } else { input };
        input = self.uuid.into_iter().fold(input, |input, uuid| input.uuid(uuid));
        input = self.source.into_iter().fold(input, |input, source| input.source(source));
        input = self.author.into_iter().fold(input, |input, author| input.author(author));
        input = self.metadata.iter().fold(input, |input, (key, value)| input.metadata(key, value));
        input = self.attachments.into_owned().into_iter().fold(input, |input, value| input.attachment(value));
        input = self.ttl.into_iter().fold(input, |input, ttl| input.ttl(ttl));
        input = self.due_at.into_iter().fold(input, |input, time| input.due_at(time));
        input = self.coalescing_key.into_iter().fold(input, |input, key| input.coalescing_key(key));
        let input = self.enqueued_at.into_iter().fold(input, |input, time| input.enqueued_at(time)).build()?;
        let rank = |sequence| Rank { position: self.position.unwrap_or(Rank::position_of(sequence)), sequence };
        Ok(QueuedInput {
            body: if is_erased { Default::default() } else { input.body },
            detects_command: self.detect_command,
            rejects_if_busy: self.reject_if_busy,
            rank: self.sequence.map(rank),
            deliveries: self.deliveries,
            ..input
        })
    }
}
