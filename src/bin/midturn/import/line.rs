//! One line of an import, as an input.

use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use chrono::{DateTime, Utc};
use midturn::{ContextId, InputBuilder, QueuedInput};
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess};
use serde_json::value::RawValue;

const FIELDS: &[&str] = &[
    "context_id",
    "text",
    "priority",
    "uuid",
    "key",
    "source",
    "metadata",
    "attachments",
    "enqueued_at",
    "ttl",
    "command",
];

/// What `list --json` adds about an input's life in the queue that it came from.
const IGNORED: &[&str] = &["sequence", "state", "deliveries", "failures", "reason", "changed_at", "expires_at"];

/// An error may quote a field's name or a short value at several times its size, so longer ones are refused first.
const LONGEST_WORD: usize = 256;

/// `None` for a blank line.
pub fn parse(line: &str) -> Result<Option<QueuedInput>> {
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
    fields.build().map(Some)
}

#[derive(Default)]
struct Fields<'a> {
    context_id: Option<String>,
    text: Option<String>,
    priority: Option<String>,
    uuid: Option<String>,
    key: Option<String>,
    source: Option<String>,
    metadata: Option<&'a RawValue>,
    attachments: Option<&'a RawValue>,
    enqueued_at: Option<String>,
    ttl: Option<String>,
    command: Option<&'a RawValue>,
}

impl Fields<'_> {
    fn build(self) -> Result<QueuedInput> {
        let words = [
            ("priority", &self.priority),
            ("uuid", &self.uuid),
            ("enqueued_at", &self.enqueued_at),
            ("ttl", &self.ttl),
        ];
        for (name, value) in words {
            ensure!(value.as_ref().is_none_or(|value| value.len() <= LONGEST_WORD), "{name} is too long");
        }
        let is_command = match self.command.map(RawValue::get) {
            None | Some("false") => false,
            Some("true") => true,
            Some(other) => bail!("command must be true or false, not {other:.40}"),
        };
        let context = ContextId::new(self.context_id.context("context_id is missing")?)?;
        let mut input = QueuedInput::builder(&context, self.text.context("text is missing or null")?);
        if let Some(priority) = self.priority {
            input = input.priority(priority.parse()?);
        }
        input = match (self.uuid, self.key) {
            (Some(_), Some(_)) => bail!("it has both a uuid and a key"),
            (Some(uuid), None) => input.uuid(uuid.parse().with_context(|| format!("bad uuid {uuid:.40?}"))?),
            (None, Some(key)) => input.key(key),
            (None, None) => input,
        };
        if let Some(time) = self.enqueued_at {
            let expected = || format!("enqueued_at {time:.40?} is not an RFC 3339 time such as 2030-01-31T09:00:00Z");
            input = input.enqueued_at(time.parse::<DateTime<Utc>>().with_context(expected)?);
        }
        if let Some(ttl) = self.ttl {
            input = input.ttl(humantime::parse_duration(&ttl).with_context(|| format!("bad ttl {ttl:.40?}"))?);
        }
        if self.source.is_some() && is_command {
            bail!("an input with a source cannot be a command");
        }
        input = self.source.into_iter().fold(input, InputBuilder::source);
        input = self.metadata.into_iter().fold(input, InputBuilder::metadata_json);
        input = self.attachments.into_iter().fold(input, InputBuilder::attachments_json);
        Ok(input.command(is_command).build()?)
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
                name if IGNORED.contains(&name) => map.next_value::<IgnoredAny>().map(drop),
                // Passing over it would hide a misspelt priority or uuid.
                name => Err(de::Error::unknown_field(name, FIELDS)),
            }?;
        }
        Ok(self)
    }
}
