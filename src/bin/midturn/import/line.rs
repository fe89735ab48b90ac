//! One line of an import, as an input.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use chrono::{DateTime, Utc};
use midturn::{ContextId, InputBuilder, Mode, QueuedInput};
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess};
use serde_json::value::RawValue;

use super::numbers;
use crate::args;

const FIELDS: &[&str] = &[
    "context_id",
    "text",
    "priority",
    "mode",
    "uuid",
    "key",
    "coalescing_key",
    "author",
    "source",
    "metadata",
    "attachments",
    "enqueued_at",
    "due_at",
    "ttl",
    "command",
    "detect_command",
];

/// What `list --json` adds about an input's life in the queue that it came from.
const IGNORED: &[&str] = &["state", "deliveries", "failures", "reason", "changed_at", "expires_at"];

/// An error may quote a field's name or a short value at several times its size, so longer ones are refused first.
const LONGEST_WORD: usize = 256;

pub struct Line {
    pub input: QueuedInput,
    /// The input's sequence in the queue that it came from, if `list --json` wrote the line.
    pub sequence: Option<u64>,
}

/// `None` for a blank line.
pub fn parse(line: &str) -> Result<Option<Line>> {
    // Files that were joined have a byte order mark in the middle.
    let line = line.trim_start_matches('\u{feff}').trim_end();
    if line.is_empty() {
        return Ok(None);
    }
    let fields: Fields<'_> = serde_json::from_str(line).map_err(|error| {
        let message = error.to_string().replace(" at line 1 column 0", "").replace(" at line 1 column ", " at column ");
        let hint = if error.is_data() { "" } else { "; each line must be one JSON object" };
        anyhow!("{message:.400}{hint}")
    })?;
    let sequence = fields.sequence.and_then(|sequence| sequence.get().parse().ok());
    Ok(Some(Line { input: fields.build()?, sequence }))
}

#[derive(Default)]
struct Fields<'a> {
    context_id: Option<&'a RawValue>,
    text: Option<String>,
    priority: Option<String>,
    mode: Option<String>,
    uuid: Option<String>,
    key: Option<&'a RawValue>,
    coalescing_key: Option<&'a RawValue>,
    author: Option<&'a RawValue>,
    source: Option<String>,
    metadata: Option<&'a RawValue>,
    attachments: Option<&'a RawValue>,
    enqueued_at: Option<String>,
    due_at: Option<String>,
    ttl: Option<String>,
    command: Option<&'a RawValue>,
    detect_command: Option<&'a RawValue>,
    sequence: Option<&'a RawValue>,
}

fn flag(name: &str, value: Option<&RawValue>) -> Result<bool> {
    match value.map(RawValue::get) {
        None | Some("false") => Ok(false),
        Some("true") => Ok(true),
        Some(other) => bail!("{name} must be true or false, not {other:.40}"),
    }
}

fn time(name: &str, text: Option<String>) -> Result<Option<DateTime<Utc>>> {
    text.map(|text| args::time(&text).map_err(|expected| anyhow!("bad {name} {text:.40?}: {expected}"))).transpose()
}

impl Fields<'_> {
    fn build(self) -> Result<QueuedInput> {
        let words = [
            ("priority", &self.priority),
            ("uuid", &self.uuid),
            ("enqueued_at", &self.enqueued_at),
            ("due_at", &self.due_at),
            ("mode", &self.mode),
            ("ttl", &self.ttl),
        ];
        for (name, value) in words {
            ensure!(value.as_ref().is_none_or(|value| value.len() <= LONGEST_WORD), "{name} is too long");
        }
        let is_command = flag("command", self.command)?;
        let context = ContextId::new(numbers::id("context_id", self.context_id)?.context("context_id is missing")?)?;
        let mut input = QueuedInput::builder(&context, self.text.context("text is missing or null")?);
        if let Some(priority) = self.priority {
            input = input.priority(priority.parse()?);
        }
        input = match (self.uuid, numbers::id("key", self.key)?) {
            (Some(_), Some(_)) => bail!("it has both a uuid and a key"),
            (Some(uuid), None) => input.uuid(uuid.parse().with_context(|| format!("bad uuid {uuid:.40?}"))?),
            (None, Some(key)) => input.key(key),
            (None, None) => input,
        };
        input = time("enqueued_at", self.enqueued_at)?.into_iter().fold(input, InputBuilder::enqueued_at);
        input = time("due_at", self.due_at)?.into_iter().fold(input, InputBuilder::due_at);
        if let Some(ttl) = self.ttl {
            input = input.ttl(humantime::parse_duration(&ttl).with_context(|| format!("bad ttl {ttl:.40?}"))?);
        }
        let mode = self.mode.map_or(Ok(Mode::default()), |mode| mode.parse())?;
        ensure!(!is_command || self.source.is_none(), "an input with a source cannot be a command");
        ensure!(!is_command || mode != Mode::Passive, "a passive input cannot be a command");
        input = self.source.into_iter().fold(input, InputBuilder::source);
        input = numbers::id("author", self.author)?.into_iter().fold(input, InputBuilder::author);
        input =
            numbers::id("coalescing_key", self.coalescing_key)?.into_iter().fold(input, InputBuilder::coalescing_key);
        if let Some(metadata) = self.metadata {
            input = input.metadata_json(&numbers::quote_values(metadata)?);
        }
        input = self.attachments.into_iter().fold(input, InputBuilder::attachments_json);
        let detects_command = flag("detect_command", self.detect_command)?;
        input = if detects_command { input.detect_command() } else { input.command(is_command) };
        Ok(input.mode(mode).build()?)
    }
}

/// By hand, so that names may be in any letter case and an error says which field is wrong.
impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one JSON object on each line")
    }

    /// The default would quote the whole string.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<Self, E> {
        Err(E::invalid_type(de::Unexpected::Other("string"), &self))
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        fn fill<'de, M: MapAccess<'de>, T: Deserialize<'de>>(
            map: &mut M,
            name: &str,
            field: &mut Option<T>,
        ) -> Result<(), M::Error> {
            if field.is_some() {
                return Err(de::Error::custom(format_args!("{name} is given twice")));
            }
            *field = map.next_value().map_err(|error| de::Error::custom(format_args!("{name}: {error}")))?;
            Ok(())
        }

        while let Some(mut name) = map.next_key::<String>()? {
            if name.len() > LONGEST_WORD {
                return Err(de::Error::custom("a field's name is too long"));
            }
            name.make_ascii_lowercase();
            match name.trim() {
                "context_id" => fill(&mut map, &name, &mut self.context_id),
                "text" => fill(&mut map, &name, &mut self.text),
                "priority" => fill(&mut map, &name, &mut self.priority),
                "uuid" => fill(&mut map, &name, &mut self.uuid),
                "key" => fill(&mut map, &name, &mut self.key),
                "source" => fill(&mut map, &name, &mut self.source),
                "metadata" => fill(&mut map, &name, &mut self.metadata),
                "attachments" => fill(&mut map, &name, &mut self.attachments),
                "enqueued_at" => fill(&mut map, &name, &mut self.enqueued_at),
                "ttl" => fill(&mut map, &name, &mut self.ttl),
                "command" => fill(&mut map, &name, &mut self.command),
                "detect_command" => fill(&mut map, &name, &mut self.detect_command),
                "mode" => fill(&mut map, &name, &mut self.mode),
                "author" => fill(&mut map, &name, &mut self.author),
                "coalescing_key" => fill(&mut map, &name, &mut self.coalescing_key),
                "due_at" => fill(&mut map, &name, &mut self.due_at),
                "sequence" => fill(&mut map, &name, &mut self.sequence),
                name if IGNORED.contains(&name) => map.next_value::<IgnoredAny>().map(drop),
                // Passing over it would hide a misspelt priority or uuid.
                name => Err(de::Error::unknown_field(name, FIELDS)),
            }?;
        }
        Ok(self)
    }
}
