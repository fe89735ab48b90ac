//! What a repository stores.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::Millis;
use crate::error::Result;
use crate::model::{ContextId, Mode, Policy, Priority, State, random};

/// One open repository. Ids are never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnerId(pub i64);

impl OwnerId {
    /// A new id.
    pub fn random() -> Result<Self> {
        random::number().map(Self)
    }
}

/// One hand-out of inputs or of a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Holder {
    /// Who was given it.
    pub owner: OwnerId,
    /// Tells it from that owner's other hand-outs.
    pub token: i64,
}

/// An input without its content. The fields from `priority` to `reason` can change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Row {
    /// Its place in commit order, from 1.
    pub sequence: u64,
    /// Its identity.
    pub uuid: Uuid,
    /// The context that it belongs to.
    pub context: ContextId,
    /// The agent that sent it.
    pub source: Option<Arc<str>>,
    /// The person who wrote it.
    pub author: Option<Arc<str>>,
    /// The key by which a newer input replaces it.
    pub coalescing_key: Option<Arc<str>>,
    /// Whether its text decides if it is a command.
    pub detects_command: bool,
    /// When it arrived.
    pub enqueued_at: Millis,
    /// Its own TTL, in whole milliseconds.
    pub ttl: Option<Duration>,
    /// How urgent it is.
    pub priority: Priority,
    /// How turns take it.
    pub mode: Mode,
    /// Whether it is a command.
    pub is_command: bool,
    /// When it is due. In history, only a row that left before then has this.
    pub due_at: Option<Millis>,
    /// Its [position](super::Rank), if it was moved or has become due. In history it is that of its sequence.
    pub position: Option<i64>,
    /// Where it is in its life.
    pub state: State,
    /// When it entered that state.
    pub changed_at: Millis,
    /// When its TTL runs out.
    pub expires_at: Option<Millis>,
    /// Who has claimed it.
    pub holder: Option<Holder>,
    /// The [turn](OwedTurn::id) that it was last handed to.
    pub turn: Option<i64>,
    /// How often it was handed out.
    pub deliveries: u32,
    /// How many hand-outs failed, by an error or a crash.
    pub failures: u32,
    /// How many of those failures were crashes.
    pub crashes: u32,
    /// When its first error was.
    pub failing_since: Option<Millis>,
    /// When its back-off ends.
    pub retry_at: Option<Millis>,
    /// The bytes of its content.
    pub size: u32,
    /// Why it last failed or was removed.
    pub reason: Option<String>,
    /// Not stored: set when a field could not be read and holds a stand-in. A damaged row must not
    /// fail the search that finds it.
    pub damaged: bool,
}

/// The part of an input that is erased when it is acked or cancelled.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Content<'a> {
    /// The text, byte for byte. It may contain NUL.
    pub text: Cow<'a, str>,
    /// A JSON object.
    pub metadata: Option<String>,
    /// A JSON array.
    pub attachments: Option<String>,
}

impl Content<'_> {
    /// The bytes of all three parts.
    pub fn size(&self) -> usize {
        self.text.len() + self.metadata.iter().chain(&self.attachments).map(String::len).sum::<usize>()
    }
}

/// What is stored of a context, apart from its rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContextRow {
    /// Its id.
    pub id: ContextId,
    /// A summary of its live rows.
    pub counts: Counts,
    /// Whether and when it may run.
    pub control: Control,
}

impl ContextRow {
    /// A context of which nothing is stored.
    pub fn empty(id: &ContextId) -> Self {
        Self { id: id.clone(), counts: Counts::default(), control: Control::default() }
    }
}

/// A summary of a context's live rows. The queue keeps it in step with them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Counts {
    /// The pending rows, with those whose TTL has run out.
    pub pending: u64,
    /// The claimed rows.
    pub claimed: u64,
    /// No pending row expires before this time. `None` if none expires at all.
    pub next_expiry: Option<Millis>,
    /// No row is [scheduled for](Row::scheduled_for) an earlier time. `None` if none is scheduled at all.
    pub next_due: Option<Millis>,
}

/// Whether and when a context may run, and who is running it.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Control {
    /// Why it is paused.
    pub paused: Option<String>,
    /// The turn that has begun and has not finished.
    pub owed: Option<OwedTurn>,
    /// The attempt at that turn which is running now.
    pub running: Option<RunningTurn>,
    /// What keeps the next turn from beginning.
    pub delay: Option<Delay>,
    /// When the back-off of the input that failed last, or the longest hold, ends.
    pub input_retry_at: Option<Millis>,
    /// Its place among the contexts that wait for a worker.
    pub place: Option<Place>,
}

/// A turn that has begun and has not finished.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct OwedTurn {
    /// Its id, which every attempt at it shares.
    pub id: i64,
    /// When it first began.
    pub since: Millis,
    /// The sequence of its command, if it runs one.
    pub command: Option<u64>,
    /// How many attempts ended in an error since it last made progress.
    pub errors: u32,
    /// How many ended in a crash.
    pub crashes: u32,
    /// When the first of those errors was.
    pub failing_since: Option<Millis>,
    /// Why the last attempt failed.
    pub last_error: Option<String>,
    /// Whether it began with a seed of which nothing can have been saved, so that without that seed it has
    /// nothing to answer.
    pub needs_seed: bool,
}

/// One attempt at a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RunningTurn {
    /// Who runs it.
    pub holder: Holder,
    /// When it began.
    pub since: Millis,
    /// Set once Stop was pressed. Inputs up to this sequence are cancelled if they come back.
    pub stopped: Option<u64>,
}

/// A wait before the next turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Delay {
    /// When it was set.
    pub since: Millis,
    /// When it ends.
    pub until: Millis,
    /// Whether it follows a failure, rather than a request to suspend.
    pub is_back_off: bool,
}

/// A place in the ready queue, which holds the contexts that wait for a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The part of the queue.
    pub lane: Lane,
    /// The order within the lane: when it became or becomes ready, in microseconds.
    pub ticket: i64,
}

/// A part of the ready queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Contexts that have no pending row more urgent than this.
    Ready(Priority),
    /// Contexts that wait for a time.
    Timer,
    /// Contexts in which only LATER input can start a turn, although a more urgent row is pending. They
    /// are ready for a worker that takes LATER input, and for any other they wait for a time.
    LaterOrTimer,
}

impl Lane {
    /// Every lane, in the order of their numbers.
    pub const ALL: [Self; 5] = [
        Self::Ready(Priority::Now),
        Self::Ready(Priority::Next),
        Self::Ready(Priority::Later),
        Self::Timer,
        Self::LaterOrTimer,
    ];

    /// The lanes of this priority and the more urgent ones, and those of the timers.
    pub fn up_to(max_priority: Priority) -> impl Iterator<Item = Self> {
        max_priority.and_above().iter().copied().map(Self::Ready).chain([Self::Timer, Self::LaterOrTimer])
    }

    /// The lane's index in [`Self::ALL`].
    pub fn number(self) -> u8 {
        match self {
            Self::Ready(priority) => priority as u8,
            Self::Timer => 3,
            Self::LaterOrTimer => 4,
        }
    }
}

/// What is stored once for the whole queue.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Settings {
    /// The policy, with spans in whole milliseconds.
    pub policy: Policy,
    /// Whether the reaper has yet to bring every context under the caps.
    pub trim_due: bool,
    /// How many rows are live. It is kept only under a total cap; where `None` was stored under
    /// one, the repository counts them.
    pub live: Option<u64>,
    /// The paused prefixes. A change of them must wait for the writes that have read the old ones.
    pub pauses: super::Pauses,
}

/// Some of the events of one commit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogEntry {
    /// It is above the id of every entry that could be read before this one, and of every earlier entry
    /// about the same context. It is also no less than the system's time in microseconds, so that no
    /// cursor from before a crash or a restore is ahead of a new entry.
    pub id: i64,
    /// When it was committed.
    pub at: Millis,
    /// The events, as the queue encodes them.
    pub events: String,
}

/// A part of the log of events.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct LogPage {
    /// The id of the last entry that was pruned, or 0.
    pub pruned: i64,
    /// The highest id that was given, or 0.
    pub last: i64,
    /// The entries that were asked for, by id.
    pub entries: Vec<LogEntry>,
}
