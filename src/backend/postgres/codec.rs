//! Rows, contexts and the settings in and out of PostgreSQL's records. A trigger refuses edits that
//! could not be read, so only content may turn out to be unreadable.

use super::record::{NewRecord, Record, record};
use crate::error::{Error, Result};
use crate::model::{ContextId, Mode, Policy, Priority, time};
use crate::repository::{
    Content, ContextRow, Control, Counts, Delay, Holder, Lane, OwedTurn, OwnerId, Pauses, Place, Row, RunningTurn,
    Settings,
};

fn holder(record: &Record<'_>) -> Option<Holder> {
    Some(Holder { owner: OwnerId(record.get("owner")?), token: record.get("token").unwrap_or_default() })
}

fn unsigned(record: &Record<'_>, name: &str) -> Option<u64> {
    record.get::<i64>(name).and_then(|number| number.try_into().ok())
}

fn small(record: &Record<'_>, name: &str) -> u32 {
    unsigned(record, name).unwrap_or_default() as u32
}

fn text<'a>(record: &Record<'a>, name: &str) -> &'a str {
    record.get(name).unwrap_or_default()
}

pub fn content(
    text: Option<Vec<u8>>,
    metadata: Option<String>,
    attachments: Option<String>,
) -> Option<Content<'static>> {
    Some(Content { text: String::from_utf8(text?).ok()?.into(), metadata, attachments })
}

/// A record of `midturn_input_rows`, with its content if that came along.
pub fn row(record: &Record<'_>) -> Result<(Row, Option<Content<'static>>)> {
    let row = Row {
        sequence: unsigned(record, "sequence").unwrap_or_default(),
        uuid: record.get("uuid").unwrap_or_default(),
        context: ContextId::stored(text(record, "context_id"))?,
        source: record.get::<&str>("source").map(Into::into),
        author: record.get::<&str>("author").map(Into::into),
        coalescing_key: record.get::<&str>("coalescing_key").map(Into::into),
        detects_command: record.get("detects_command").unwrap_or_default(),
        enqueued_at: record.get("enqueued_at").unwrap_or_default(),
        ttl: record.get("ttl_ms").map(time::span),
        priority: Priority::ALL[small(record, "priority").min(2) as usize],
        mode: Mode::ALL.get(small(record, "mode") as usize).copied().unwrap_or_default(),
        is_command: record.get("is_command").unwrap_or_default(),
        due_at: record.get("due_at"),
        position: record.get("position"),
        state: text(record, "state").parse()?,
        changed_at: record.get("changed_at").unwrap_or_default(),
        expires_at: record.get("expires_at"),
        holder: holder(record),
        turn: record.get("turn_id"),
        deliveries: small(record, "deliveries"),
        failures: small(record, "failures"),
        crashes: small(record, "crashes"),
        failing_since: record.get("failing_since"),
        retry_at: record.get("retry_at"),
        size: small(record, "bytes"),
        reason: record.get("reason"),
        damaged: false,
    };
    Ok((row, content(record.get("text"), record.get("metadata"), record.get("attachments"))))
}

pub fn new_row<'a>(row: &'a Row, content: Option<&'a Content<'_>>) -> NewRecord<'a> {
    record! {
        sequence: row.sequence as i64,
        uuid: row.uuid,
        context_id: row.context.as_str(),
        source: row.source.as_deref(),
        author: row.author.as_deref(),
        coalescing_key: row.coalescing_key.as_deref(),
        detects_command: row.detects_command,
        mode: row.mode as i64,
        is_command: row.is_command,
        due_at: row.due_at,
        position: row.position,
        enqueued_at: row.enqueued_at,
        ttl_ms: row.ttl.map(time::millis),
        priority: row.priority as i64,
        state: row.state.name(),
        changed_at: row.changed_at,
        expires_at: row.expires_at,
        owner: row.holder.map(|holder| holder.owner.0),
        token: row.holder.map(|holder| holder.token),
        turn_id: row.turn,
        deliveries: i64::from(row.deliveries),
        failures: i64::from(row.failures),
        crashes: i64::from(row.crashes),
        failing_since: row.failing_since,
        retry_at: row.retry_at,
        bytes: i64::from(row.size),
        reason: row.reason.as_deref(),
        text: content.map(|content| content.text.as_bytes()),
        metadata: content.and_then(|content| content.metadata.as_deref()),
        attachments: content.and_then(|content| content.attachments.as_deref()),
    }
}

/// A record of `midturn_context_rows`. `count` is asked if an edit by hand has left its counts unknown.
pub fn context(record: &Record<'_>, count: impl FnOnce(&ContextId) -> Result<(u64, u64)>) -> Result<ContextRow> {
    let (id, number) = (ContextId::stored(text(record, "context_id"))?, |name| record.get(name).unwrap_or_default());
    let (pending, claimed) =
        unsigned(record, "pending").zip(unsigned(record, "claimed")).map_or_else(|| count(&id), Ok)?;
    let control = Control {
        paused: record.get("paused"),
        owed: record.get("turn_id").map(|id| OwedTurn {
            id,
            since: number("owed_since"),
            command: unsigned(record, "command"),
            errors: small(record, "errors"),
            crashes: small(record, "crashes"),
            failing_since: record.get("failing_since"),
            last_error: record.get("last_error"),
            needs_seed: record.get("needs_seed").unwrap_or_default(),
        }),
        running: holder(record).map(|holder| RunningTurn {
            holder,
            since: number("running_since"),
            stopped: unsigned(record, "stopped"),
        }),
        delay: record.get("delayed_since").map(|since| Delay {
            since,
            until: number("delayed_until"),
            is_back_off: record.get("is_back_off").unwrap_or_default(),
        }),
        input_retry_at: record.get("input_retry_at"),
        place: unsigned(record, "lane")
            .map(|lane| Place { lane: Lane::ALL[lane.min(4) as usize], ticket: number("ticket") }),
    };
    let counts = Counts { pending, claimed, next_expiry: record.get("next_expiry"), next_due: record.get("next_due") };
    Ok(ContextRow { id, counts, control })
}

pub fn new_context(ContextRow { id, counts, control }: &ContextRow, version: i64) -> NewRecord<'_> {
    let (Control { running, delay, place, .. }, owed) = (control, control.owed.as_ref());
    record! {
        context_id: id.as_str(),
        version: version,
        pending: counts.pending as i64,
        claimed: counts.claimed as i64,
        next_expiry: counts.next_expiry,
        next_due: counts.next_due,
        paused: control.paused.as_deref(),
        turn_id: owed.map(|owed| owed.id),
        owed_since: owed.map(|owed| owed.since),
        command: owed.and_then(|owed| owed.command).map(|sequence| sequence as i64),
        errors: owed.map(|owed| i64::from(owed.errors)),
        crashes: owed.map(|owed| i64::from(owed.crashes)),
        failing_since: owed.and_then(|owed| owed.failing_since),
        last_error: owed.and_then(|owed| owed.last_error.as_deref()),
        needs_seed: owed.map(|owed| owed.needs_seed),
        owner: running.map(|running| running.holder.owner.0),
        token: running.map(|running| running.holder.token),
        running_since: running.map(|running| running.since),
        stopped: running.and_then(|running| running.stopped).map(|sequence| sequence as i64),
        delayed_since: delay.map(|delay| delay.since),
        delayed_until: delay.map(|delay| delay.until),
        is_back_off: delay.map(|delay| delay.is_back_off),
        input_retry_at: control.input_retry_at,
        lane: place.map(|place| i64::from(place.lane.number())),
        ticket: place.map(|place| place.ticket),
    }
}

/// The record of `midturn_policy`, and its revision.
pub fn settings(record: Option<Record<'_>>) -> Result<(Settings, i64)> {
    let record = &record.ok_or_else(|| Error::Corrupt("the row of midturn_policy is missing".into()))?;
    let policy = Policy {
        ttl: record.get("ttl_ms").map(time::span),
        cap: unsigned(record, "cap"),
        total_cap: unsigned(record, "total_cap"),
        overflow: text(record, "overflow").parse()?,
        max_failures: small(record, "max_failures"),
        retention: record.get("retention_ms").map(time::span).unwrap_or_default(),
        retry_for: record.get("retry_for_ms").map(time::span).unwrap_or_default(),
    };
    let (trim_due, live) = (record.get("trim_due").unwrap_or_default(), policy.total_cap.and(unsigned(record, "live")));
    let pauses = Pauses::from_text(record.get("pauses"))?;
    Ok((Settings { policy, trim_due, live, pauses }, record.get("revision").unwrap_or_default()))
}

pub fn new_settings(Settings { policy, trim_due, live, pauses }: &Settings) -> NewRecord<'_> {
    record! {
        id: 1,
        ttl_ms: policy.ttl.map(time::millis),
        cap: policy.cap.map(|cap| cap as i64),
        total_cap: policy.total_cap.map(|cap| cap as i64),
        overflow: policy.overflow.name(),
        max_failures: i64::from(policy.max_failures),
        retention_ms: time::millis(policy.retention),
        retry_for_ms: time::millis(policy.retry_for),
        trim_due: trim_due,
        pauses: pauses.to_text(),
        live: live.map_or(-1, |live| live as i64),
    }
}
