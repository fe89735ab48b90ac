//! `midturn import`: read and check the whole file, and only then take the write lock.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use chrono::{DateTime, Utc};
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use midturn::{ContextId, Error, InputBuilder, MessageQueueManager, QueuedInput};
use serde::de::{self, Deserialize, Deserializer, IgnoredAny, MapAccess};
use serde_json::Value;

use crate::Out;
use crate::tables::count;

/// JSON can take six bytes for one, so the largest input fits.
const LONGEST_LINE: usize = 7 * QueuedInput::MAX_BYTES;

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

pub fn run(file: &Path, open: impl FnOnce() -> midturn::Result<MessageQueueManager>, out: &mut Out) -> Result<()> {
    let (source, length): (Box<dyn Read>, _) = if file == Path::new("-") {
        (Box::new(io::stdin()), None)
    } else {
        let opened = File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
        let length = opened.metadata()?.len();
        (Box::new(opened), Some(length))
    };
    // It draws only on a terminal.
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new).with_finish(ProgressFinish::AndClear);
    let template =
        if length.is_some() { "reading {wide_bar} {bytes}/{total_bytes}" } else { "reading {spinner} {bytes}" };
    bar.set_style(ProgressStyle::with_template(template)?);
    let (lines, inputs): (Vec<_>, Vec<_>) = read(bar.wrap_read(source))?.into_iter().unzip();

    bar.set_style(ProgressStyle::with_template("storing {msg} {spinner} {elapsed}")?);
    bar.set_message(count(inputs.len() as u64));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    let identities: Vec<_> = inputs.iter().map(|input| (input.uuid(), input.context().clone())).collect();
    let receipts = open()?.enqueue_all(inputs).map_err(|error| {
        let Error::UuidInUse { uuid, context } = &error else { return anyhow!(error) };
        let at = identities.iter().position(|(other, elsewhere)| other == uuid && elsewhere != context);
        anyhow!("line {}: {error}", at.map_or(0, |at| lines[at]))
    })?;
    bar.finish_and_clear();

    let duplicates = receipts.iter().filter(|receipt| receipt.is_duplicate()).count();
    write!(out, "imported {}", count((receipts.len() - duplicates) as u64))?;
    if duplicates > 0 {
        write!(out, "; {duplicates} already stored")?;
    }
    Ok(writeln!(out)?)
}

/// Each input, with the number of its line.
fn read(source: impl Read) -> Result<Vec<(u64, QueuedInput)>> {
    // Bytes that are not UTF-8 pass through to be refused, rather than being replaced.
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut reader = BufReader::with_capacity(1 << 16, decoded);
    let (mut inputs, mut line) = (Vec::new(), Vec::new());
    for number in 1.. {
        line.clear();
        if reader.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line).context("cannot read the file")?
            == 0
        {
            break;
        }
        inputs.extend(parse(&line).with_context(|| format!("line {number}"))?.map(|input| (number, input)));
    }
    Ok(inputs)
}

fn parse(line: &[u8]) -> Result<Option<QueuedInput>> {
    if line.len() > LONGEST_LINE {
        bail!(Error::TooLarge { what: "input", limit: QueuedInput::MAX_BYTES });
    }
    // Files that were joined have a byte order mark in the middle.
    let line = str::from_utf8(line).map_err(|_| anyhow!("it is not UTF-8; save the file as UTF-8"))?;
    let line = line.trim_start_matches('\u{feff}').trim_end();
    if line.is_empty() {
        return Ok(None);
    }
    let fields: Fields = serde_json::from_str(line).map_err(|error| {
        let message = error.to_string().replace(" at line 1 column 0", "").replace(" at line 1 column ", " at column ");
        let hint = if error.is_data() { "" } else { "; each line must be one JSON object" };
        anyhow!("{message:.400}{hint}")
    })?;
    fields.build().map(Some)
}

#[derive(Default)]
struct Fields {
    context_id: Option<String>,
    text: Option<String>,
    priority: Option<String>,
    uuid: Option<String>,
    key: Option<String>,
    source: Option<String>,
    metadata: Option<BTreeMap<String, String>>,
    attachments: Option<Vec<Value>>,
    enqueued_at: Option<String>,
    ttl: Option<String>,
    command: Option<bool>,
}

impl Fields {
    fn build(self) -> Result<QueuedInput> {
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
        if self.source.is_some() && self.command == Some(true) {
            bail!("an input with a source cannot be a command");
        }
        input = self.source.into_iter().fold(input, InputBuilder::source);
        input = self.metadata.into_iter().flatten().fold(input, |input, (key, value)| input.metadata(key, value));
        input = self.attachments.into_iter().flatten().fold(input, InputBuilder::attachment);
        Ok(input.command(self.command.unwrap_or_default()).build()?)
    }
}

/// By hand, so that names may be in any letter case and an error says which field is wrong.
impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Fields {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one JSON object on each line")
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
