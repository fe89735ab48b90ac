//! The log of events, which other processes follow.
//!
//! A commit adds one entry, or several if it is large. An entry is a JSON array of events, and an event
//! is `[name, context, subject, reason]`. Its subject is an input's uuid, a turn's id, or for a pause
//! `"context"` or `"prefix"`.

use std::borrow::Cow;

use super::{Step, Tx};
use crate::error::Error;
use crate::model::{
    Activity, Change, ContextId, Contexts, EventCursor, InputEvent, LoggedEvent, PauseEvent, TurnEvent, time,
};
use crate::repository::{LogEntry, Mutation};

/// An entry is closed once it has this size.
const ENTRY_BYTES: usize = 16 << 10;

/// How many entries are read or pruned at a time.
const PAGE: usize = 256;

/// The entry that a transaction is writing.
#[derive(Default)]
pub struct OpenEntry(Vec<u8>);

impl OpenEntry {
    /// Adds an event, and says whether the entry is full.
    pub fn add(&mut self, name: &str, context: &str, subject: &str, reason: Option<&str>) -> bool {
        self.0.reserve(128);
        self.0.push(if self.0.is_empty() { b'[' } else { b',' });
        serde_json::to_writer(&mut self.0, &(name, context, subject, reason)).expect("strings always make JSON");
        self.0.len() >= ENTRY_BYTES
    }

    /// Gives its text, unless it is empty, and starts the next.
    pub fn close(&mut self) -> Option<String> {
        let bytes = Some(std::mem::take(&mut self.0)).filter(|bytes| !bytes.is_empty())?;
        String::from_utf8(bytes).ok().map(|text| text + "]")
    }
}

/// The subject of a pause in the log.
pub fn scope(contexts: &Contexts) -> &'static str {
    if let Contexts::One(_) = contexts { "context" } else { "prefix" }
}

/// What one read of the log gives.
pub struct Page {
    pub events: Vec<LoggedEvent>,
    pub cursor: EventCursor,
    pub is_last: bool,
}

/// The place after every event so far.
pub fn end(tx: &mut Tx) -> Step<EventCursor> {
    Ok(EventCursor::after(tx.read().log(0, 0)?.last))
}

pub fn read(tx: &mut Tx, contexts: &Contexts, from: EventCursor) -> Step<Page> {
    let page = tx.read().log(from.entry, PAGE)?;
    if from != EventCursor::START && from.entry <= page.pruned {
        return Err(Error::CursorTooOld.into());
    }
    // After a power cut or a restore a cursor can be past the end, but new entries still come after it.
    if from.entry > page.last.saturating_add(1).max(time::system_micros()) {
        return Err(Error::Invalid(format!("the event cursor {from} is not one that this queue gave")).into());
    }
    let unread =
        page.entries.iter().flat_map(|entry| decode(entry, contexts).into_iter().filter(|event| event.cursor > from));
    let cursor = EventCursor::after(page.entries.last().map_or(page.last, |entry| entry.id)).max(from);
    Ok(Page { events: unread.collect(), cursor, is_last: page.entries.len() < PAGE })
}

/// An event as it is stored.
#[derive(serde::Deserialize)]
struct Stored<'a>(&'a str, #[serde(borrow)] Cow<'a, str>, &'a str, Option<String>);

/// The events of an entry that concern `contexts`.
fn decode(entry: &LogEntry, contexts: &Contexts) -> Vec<LoggedEvent> {
    let Ok(events) = serde_json::from_str::<Vec<Stored<'_>>>(&entry.events) else {
        tracing::warn!(id = entry.id, "an entry in the log of events cannot be read, and is passed over");
        return Vec::new();
    };
    let count = events.len();
    let wanted = (1..).zip(events).filter(|(_, Stored(_, id, subject, _))| match contexts {
        _ if *subject == "prefix" && contexts.stem().starts_with(&**id) => true,
        Contexts::One(own) => own.as_str() == id,
        _ => id.starts_with(contexts.stem()),
    });
    let logged = |(read, stored)| {
        let cursor = if read == count { EventCursor::after(entry.id) } else { EventCursor { entry: entry.id, read } };
        Some(LoggedEvent { cursor, at: time::date(entry.at), activity: activity(stored)? })
    };
    wanted.filter_map(logged).collect()
}

fn activity(Stored(name, id, subject, reason): Stored<'_>) -> Option<Activity> {
    let context = ContextId::stored(&id).ok();
    if let Some(change) = Change::ALL.into_iter().find(|change| change.logged_name() == name) {
        return Some(Activity::Input(InputEvent { context: context?, uuid: subject.parse().ok()?, change, reason }));
    }
    let contexts = match subject {
        "context" => Contexts::One(context?),
        "prefix" => context.map_or(Contexts::All, Contexts::Prefix),
        turn => {
            let (turn, change) = (turn.parse().ok()?, name.parse().ok()?);
            return Some(Activity::Turn(TurnEvent { context: context?, turn, change, reason }));
        }
    };
    Some(Activity::Pause(PauseEvent { contexts, is_paused: name == "paused" }))
}

/// One step of the reaper, which counts the entries that were past their retention.
pub fn prune(tx: &mut Tx) -> Step<u64> {
    let (before, limit) =
        (tx.now.saturating_sub(time::millis(tx.policy()?.retention)), if tx.is_writable() { PAGE } else { 1 });
    let old = Vec::from_iter(tx.read().log(0, limit)?.entries.into_iter().take_while(|entry| entry.at <= before));
    if let Some(last) = old.last() {
        tx.write()?.apply(Mutation::PruneLog(last.id))?;
    }
    Ok(old.len() as u64)
}
