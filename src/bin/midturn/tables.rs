//! Output for people: aligned tables, with nothing in them that a terminal would obey.

use std::fmt::{self, Display};
use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use chrono::{DateTime, Utc};
use midturn::{LoggedEvent, Mode, Policy, QueuedInput, Record, State, Stats, WaitReason};
use tabwriter::TabWriter;

use crate::json::{self, EventLine};

/// Columns are aligned over this many rows at a time, so that memory stays flat.
const BLOCK: usize = 1000;
const PREVIEW_CHARS: usize = 60;

/// Shows control characters, and those that reorder text, as escapes.
pub fn escape(text: &str) -> impl Display {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    fmt::from_fn(move |f| {
        text.split_inclusive(is_unsafe).try_for_each(|piece| match piece.char_indices().next_back() {
            Some((at, c)) if is_unsafe(c) => write!(f, "{}{}", &piece[..at], c.escape_default()),
            _ => f.write_str(piece),
        })
    })
}

pub fn count(inputs: u64) -> String {
    format!("{inputs} input{}", if inputs == 1 { "" } else { "s" })
}

fn age(time: DateTime<Utc>) -> String {
    let now = Utc::now();
    let seconds = (now - time).num_seconds();
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds.abs() >= *length).unwrap_or((1, 's'));
    if time > now { format!("in {}{unit}", -seconds / length) } else { format!("{}{unit} ago", seconds / length) }
}

fn preview(text: &str) -> String {
    match text.char_indices().nth(PREVIEW_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// Prints nothing, not even the header, for no rows. An optional column is left out until a block has a value for
/// it, and the header is then printed again.
fn table(out: &mut impl Write, header: &[&str], mut rows: impl Iterator<Item = Result<Vec<String>>>) -> Result<()> {
    let mut hidden = Vec::from_iter((0..header.len()).filter(|&at| OPTIONAL_COLUMNS.contains(&header[at])));
    let mut hidden_in_header = None;
    loop {
        let mut block = rows.by_ref().take(BLOCK).collect::<Result<Vec<_>>>()?;
        if block.is_empty() {
            return Ok(());
        }
        hidden.retain(|&at| block.iter().all(|row| row[at].is_empty()));
        if !header.is_empty() && hidden_in_header.replace(hidden.len()) != Some(hidden.len()) {
            block.insert(0, header.iter().map(ToString::to_string).collect());
        }
        align(out, &block, &hidden)?;
    }
}

fn align(out: &mut impl Write, rows: &[Vec<String>], hidden: &[usize]) -> Result<()> {
    // The last column needs no alignment and can hold a whole input, so it bypasses the aligner's buffer.
    let (mut aligned, mut last_cells) = (TabWriter::new(Vec::new()), Vec::new());
    for row in rows {
        let shown = row.iter().enumerate().filter(|(at, _)| !hidden.contains(at));
        let mut cells = shown.map(|(_, cell)| escape(if cell.is_empty() { "-" } else { cell }));
        last_cells.extend(cells.next_back());
        cells.try_for_each(|cell| write!(aligned, "{cell}\t"))?;
        writeln!(aligned)?;
    }
    for (start, last) in String::from_utf8(aligned.into_inner()?)?.lines().zip(last_cells) {
        writeln!(out, "{start}{last}")?;
    }
    Ok(())
}

fn fields(out: &mut impl Write, fields: impl IntoIterator<Item = (&'static str, Option<String>)>) -> Result<()> {
    table(out, &[], fields.into_iter().filter_map(|(name, value)| Some(Ok(vec![name.into(), value?]))))
}

const INPUT_COLUMNS: [&str; 9] =
    ["UUID", "CONTEXT", "PRIORITY", "MODE", "ENQUEUED", "DUE", "COALESCING KEY", "SOURCE", "AUTHOR"];
const OPTIONAL_COLUMNS: [&str; 4] = ["MODE", "DUE", "COALESCING KEY", "AUTHOR"];

/// The mode, unless it is the default.
fn mode(input: &QueuedInput) -> Option<String> {
    (input.mode() != Mode::default()).then(|| input.mode().to_string())
}

fn input_cells(input: &QueuedInput, more: impl IntoIterator<Item = String>) -> Vec<String> {
    let cells = [
        input.uuid().to_string(),
        input.context().to_string(),
        input.priority().to_string(),
        mode(input).unwrap_or_default(),
        age(input.enqueued_at()),
        input.due_at().map(age).unwrap_or_default(),
        input.coalescing_key().unwrap_or_default().into(),
        input.source().unwrap_or_default().into(),
        input.author().unwrap_or_default().into(),
    ];
    cells.into_iter().chain(more).collect()
}

pub fn list(out: &mut impl Write, state: State, records: impl Iterator<Item = midturn::Result<Record>>) -> Result<()> {
    let last: &[&str] = if state.is_live() { &["TEXT"] } else { &["REASON", "TEXT"] };
    let cells = |record: Record| {
        let reason = (!state.is_live()).then(|| preview(record.reason.as_deref().unwrap_or_default()));
        input_cells(&record.input, reason.into_iter().chain([preview(record.input.text())]))
    };
    table(out, &[&INPUT_COLUMNS, last].concat(), records.map(|record| Ok(cells(record?))))
}

/// Nothing is shortened, left out or ambiguous, since the ack that follows erases it.
pub fn batch(out: &mut impl Write, inputs: &[QueuedInput]) -> Result<()> {
    let cells = |input: &QueuedInput| {
        let extras = [metadata(input), attachments(input)].into_iter().flatten();
        Ok(input_cells(
            input,
            [extras.fold(input.text().replace('\\', "\\\\"), |text, extra| format!("{text}  {extra}"))],
        ))
    };
    table(out, &[&INPUT_COLUMNS[..], &["TEXT"]].concat(), inputs.iter().map(cells))
}

fn metadata(input: &QueuedInput) -> Option<String> {
    input.metadata_json().map(ToString::to_string)
}

fn attachments(input: &QueuedInput) -> Option<String> {
    input.attachments_json().map(ToString::to_string)
}

pub fn status(out: &mut impl Write, record: &Record) -> Result<()> {
    let (input, when) = (&record.input, |time| format!("{} ({})", json::time(time), age(time)));
    let text = if record.state.keeps_content() { input.text() } else { "(erased)" };
    fields(
        out,
        [
            ("uuid", Some(input.uuid().to_string())),
            ("sequence", Some(record.sequence.to_string())),
            ("context", Some(input.context().to_string())),
            ("priority", Some(input.priority().to_string())),
            ("mode", mode(input)),
            ("state", Some(record.state.to_string())),
            ("reason", record.reason.clone()),
            ("enqueued", Some(when(input.enqueued_at()))),
            ("due", input.due_at().map(when)),
            ("changed", Some(when(record.changed_at))),
            ("expires", record.expires_at.filter(|_| record.state.is_live()).map(when)),
            ("deliveries", Some(input.deliveries().to_string())),
            ("failures", Some(record.failures.to_string())),
            ("coalescing key", input.coalescing_key().map(Into::into)),
            ("author", input.author().map(Into::into)),
            ("source", input.source().map(Into::into)),
            ("command", input.is_command().then(|| if input.detects_command() { "detected" } else { "yes" }.into())),
            ("metadata", metadata(input)),
            ("attachments", attachments(input)),
            ("text", Some(text.into())),
        ],
    )
}

/// Events come one by one, so only the columns of a known width are aligned.
pub fn event(out: &mut impl Write, event: &LoggedEvent) -> Result<()> {
    let EventLine { at, change, context_id, uuid, turn_id, reason, is_prefix, .. } = EventLine::new(event);
    write!(out, "{at}  {change:9}  {}{}", escape(&context_id), if is_prefix { "*" } else { "" })?;
    uuid.iter().try_for_each(|uuid| write!(out, "  {uuid}"))?;
    turn_id.iter().try_for_each(|turn| write!(out, "  turn {turn}"))?;
    reason.iter().filter(|reason| **reason != change).try_for_each(|reason| write!(out, "  {}", escape(reason)))?;
    Ok(writeln!(out)?)
}

pub fn policy(out: &mut impl Write, policy: &Policy) -> Result<()> {
    let span = |span: Duration| humantime::format_duration(span).to_string();
    let or_off = |value: Option<String>| value.or_else(|| Some("off".into()));
    fields(
        out,
        [
            ("ttl", or_off(policy.ttl.map(span))),
            ("cap", or_off(policy.cap.map(|cap| cap.to_string()))),
            ("total-cap", or_off(policy.total_cap.map(|cap| cap.to_string()))),
            ("overflow", Some(policy.overflow.to_string())),
            ("max-failures", Some(policy.max_failures.to_string())),
            ("retry-for", Some(span(policy.retry_for))),
            ("retention", Some(span(policy.retention))),
        ],
    )
}

fn waiting(reason: WaitReason) -> String {
    let until = reason.until().map(|until| format!(" until {}", json::time(until)));
    format!("{}{}", reason.name(), until.unwrap_or_default())
}

pub fn stats(out: &mut impl Write, stats: &Stats) -> Result<()> {
    fields(out, stats.states.iter().map(|(state, count)| (state.name(), Some(count.to_string()))))?;
    if !stats.contexts.is_empty() {
        writeln!(out)?;
    }
    let rows = stats.contexts.iter().map(|context| {
        Ok(vec![
            context.context.to_string(),
            context.pending.to_string(),
            context.claimed.to_string(),
            context.oldest_enqueued_at.map(age).unwrap_or_default(),
            context.turn_since.map(age).unwrap_or_default(),
            context.turn.map(|turn| turn.to_string()).unwrap_or_default(),
            context.wait_reason.map(waiting).unwrap_or_default(),
            preview(context.pause_reason.as_deref().unwrap_or_default()),
            preview(context.last_error.as_deref().unwrap_or_default()),
        ])
    });
    table(
        out,
        &["CONTEXT", "PENDING", "CLAIMED", "OLDEST", "TURN BEGAN", "TURN", "STATUS", "PAUSED", "LAST ERROR"],
        rows,
    )
}
