//! Output for programs: one JSON object on each line.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use chrono::{DateTime, SecondsFormat, Utc};
use midturn::prompt::Attachments;
use midturn::{
    Activity, Change, Contexts, Event, EventCursor, LoggedEvent, QueuedInput, Receipt, Record, State, Stats, TurnId,
    Uuid, WaitReason,
};
use serde::Serialize;
use serde_json::json;
use serde_json::value::RawValue;

#[derive(Serialize)]
struct Line<'a> {
    uuid: Uuid,
    sequence: Option<u64>,
    context_id: &'a str,
    priority: &'static str,
    mode: &'static str,
    /// `None` once it is erased.
    text: Option<&'a str>,
    author: Option<&'a str>,
    source: Option<&'a str>,
    metadata: &'a RawValue,
    attachments: &'a RawValue,
    enqueued_at: String,
    due_at: Option<String>,
    coalescing_key: Option<&'a str>,
    state: &'static str,
    deliveries: u32,
    command: bool,
    detect_command: bool,
    ttl: Option<String>,
    #[serde(flatten)]
    life: Option<Life<'a>>,
}

#[derive(Serialize)]
struct Life<'a> {
    failures: u32,
    reason: Option<&'a str>,
    changed_at: String,
    expires_at: Option<String>,
}

/// A message for a model, with what its text cannot carry.
#[derive(Serialize)]
struct Message<'a> {
    text: &'a str,
    uuids: &'a [Uuid],
    attachments: &'a RawValue,
}

/// An event, under the names of the SQL view `midturn_events`.
#[derive(Serialize)]
pub struct EventLine<'a> {
    pub cursor: EventCursor,
    pub at: String,
    pub change: &'static str,
    /// Empty for a pause of every context.
    pub context_id: String,
    pub uuid: Option<Uuid>,
    pub turn_id: Option<TurnId>,
    pub reason: Option<&'a str>,
    pub is_prefix: bool,
}

impl<'a> EventLine<'a> {
    pub fn new(LoggedEvent { cursor, at, activity, .. }: &'a LoggedEvent) -> Self {
        let (context_id, is_prefix) = match activity.contexts() {
            Contexts::One(id) => (id.to_string(), false),
            Contexts::Prefix(prefix) => (prefix.to_string(), true),
            Contexts::All => (String::new(), true),
        };
        let (uuid, turn_id, reason) = match activity {
            Activity::Input(event) => (Some(event.uuid), None, event.reason.as_deref()),
            Activity::Turn(event) => (None, Some(event.turn), event.reason.as_deref()),
            _ => (None, None, None),
        };
        Self { cursor: *cursor, at: time(*at), change: activity.name(), context_id, uuid, turn_id, reason, is_prefix }
    }
}

pub fn time(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::Millis, true)
}

fn line(out: &mut impl Write, input: &QueuedInput, state: State, life: Option<Life<'_>>) -> Result<()> {
    let line = Line {
        uuid: input.uuid(),
        sequence: input.sequence(),
        context_id: input.context().as_str(),
        priority: input.priority().name(),
        mode: input.mode().name(),
        text: state.keeps_content().then(|| input.text()),
        author: input.author(),
        source: input.source(),
        metadata: input.metadata_json().map_or_else(|| serde_json::from_str("{}"), Ok)?,
        attachments: input.attachments_json().map_or_else(|| serde_json::from_str("[]"), Ok)?,
        enqueued_at: time(input.enqueued_at()),
        due_at: input.due_at().map(time),
        coalescing_key: input.coalescing_key(),
        state: state.name(),
        deliveries: input.deliveries(),
        command: input.is_command(),
        detect_command: input.detects_command(),
        ttl: input.ttl().map(|ttl| humantime::format_duration(ttl).to_string()),
        life,
    };
    write(out, &line)
}

fn write(out: &mut impl Write, value: &impl Serialize) -> Result<()> {
    serde_json::to_writer(&mut *out, value).map_err(std::io::Error::from)?;
    Ok(out.write_all(b"\n")?)
}

pub fn claimed(out: &mut impl Write, input: &QueuedInput) -> Result<()> {
    line(out, input, State::Claimed, None)
}

pub fn message(out: &mut impl Write, text: &str, uuids: &[Uuid], attachments: &Attachments) -> Result<()> {
    write(out, &Message { text, uuids, attachments: &RawValue::from_string(attachments.to_json())? })
}

pub fn record(out: &mut impl Write, record: &Record) -> Result<()> {
    let life = Life {
        failures: record.failures,
        reason: record.reason.as_deref(),
        changed_at: time(record.changed_at),
        expires_at: record.expires_at.map(time),
    };
    line(out, &record.input, record.state, Some(life))
}

pub fn removal(out: &mut impl Write, event: &Event) -> Result<()> {
    match event.change() {
        Change::Removed(removal) => line(out, event.input(), removal.state(), None),
        _ => Ok(()),
    }
}

pub fn event(out: &mut impl Write, event: &LoggedEvent) -> Result<()> {
    write(out, &EventLine::new(event))
}

pub fn receipt(out: &mut impl Write, receipt: &Receipt) -> Result<()> {
    let line = json!({
        "uuid": receipt.uuid(),
        "sequence": receipt.sequence(),
        "state": receipt.state().name(),
        "duplicate": receipt.is_duplicate(),
        "depth": receipt.depth(),
        "turn_running": receipt.is_turn_running(),
        "turn_id": receipt.turn(),
        "wait_reason": receipt.wait_reason().map(WaitReason::name),
        "waits_until": receipt.wait_reason().and_then(WaitReason::until).map(time),
    });
    write(out, &line)
}

pub fn stats(out: &mut impl Write, stats: &Stats) -> Result<()> {
    let mut summary: BTreeMap<_, _> = stats.states.iter().map(|(state, count)| (state.name(), json!(count))).collect();
    let contexts = stats.contexts.iter().map(|context| {
        json!({
            "context_id": context.context.as_str(),
            "pending": context.pending,
            "claimed": context.claimed,
            "oldest_enqueued_at": context.oldest_enqueued_at.map(time),
            "turn_since": context.turn_since.map(time),
            "turn_id": context.turn.map(|turn| turn.to_string()),
            "owed_since": context.owed_since.map(time),
            "wait_reason": context.wait_reason.map(WaitReason::name),
            "waits_until": context.wait_reason.and_then(WaitReason::until).map(time),
            "paused": context.pause_reason.is_some(),
            "pause_reason": context.pause_reason,
            "last_error": context.last_error,
        })
    });
    summary.insert("contexts", contexts.collect());
    write(out, &summary)
}
