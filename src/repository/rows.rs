//! What a repository stores.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::Millis;
use crate::error::Result;
use crate::model::{ContextId, Policy, Priority, State, random};

/// One open repository. Ids are never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnerId(pub i64);

impl OwnerId {
    /// A new id.
    pub fn random() -> Result<Self> {
        random::number().map(Self)
    }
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
    /// Whether it is a command.
    pub is_command: bool,
    /// When it arrived.
    pub enqueued_at: Millis,
    /// Its own TTL, in whole milliseconds.
    pub ttl: Option<Duration>,
    /// How urgent it is.
    pub priority: Priority,
    /// Where it is in its life.
    pub state: State,
    /// When it entered that state.
    pub changed_at: Millis,
    /// When its TTL runs out.
    pub expires_at: Option<Millis>,
    /// Who has claimed it.
    pub owner: Option<OwnerId>,
    /// How often it was handed out. With `owner`, this identifies one hand-out.
    pub deliveries: u32,
    /// How many hand-outs failed.
    pub failures: u32,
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

/// A context: its counts, which the repository keeps in step with the rows, and its control fields.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ContextRow {
    /// Its id.
    pub id: ContextId,
    /// Its pending rows, less those that expire at or before the time asked for.
    pub pending: u64,
    /// Whether any pending row has a time of expiry, past or to come. In doubt, true.
    pub can_expire: bool,
    /// Its claimed rows.
    pub claimed: u64,
    /// What was last given to [`set_control`](super::WriteTx::set_control).
    pub control: Control,
}

impl ContextRow {
    /// A context of which nothing is stored.
    pub fn empty(id: &ContextId) -> Self {
        Self { id: id.clone(), pending: 0, can_expire: false, claimed: 0, control: Control::default() }
    }
}

/// Whether and when a context may run, and who is running it.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Control {
    /// Why it is paused.
    pub paused: Option<String>,
    /// The running turn.
    pub turn: Option<TurnRow>,
    /// Whether a turn began and has not finished.
    pub unfinished: bool,
    /// How many turns failed in a row.
    pub failures: u32,
    /// Why the last of them failed.
    pub last_error: Option<String>,
    /// When the back-off after a failed turn ends.
    pub retry_at: Option<Millis>,
    /// When the delay of a suspended turn ends.
    pub suspended_until: Option<Millis>,
    /// Its place among the contexts that wait for a worker.
    pub place: Option<Place>,
}

/// A running turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TurnRow {
    /// Who runs it.
    pub owner: OwnerId,
    /// Tells it from the owner's other turns.
    pub token: i64,
    /// When it began.
    pub since: Millis,
    /// The sequence of its command, if it runs one.
    pub command: Option<u64>,
    /// Set once Stop was pressed. Inputs up to this sequence are cancelled if they come back.
    pub stopped: Option<u64>,
}

/// A place in the line of contexts that wait for a worker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// The context has no pending row more urgent than this.
    pub priority: Priority,
    /// Lower tickets go first.
    pub ticket: u64,
}

/// What is stored once for the whole queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Settings {
    /// The policy, with spans in whole milliseconds.
    pub policy: Policy,
    /// Whether the reaper has yet to bring every context under the caps.
    pub trim_due: bool,
}
