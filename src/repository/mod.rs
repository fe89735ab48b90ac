//! The storage traits, for those who write a repository of their own.
//!
//! A repository stores rows and finds them again. It holds no queue rule: order, caps, claims and
//! turns are decided above it, the same way for every backend.
//!
//! A new feature of the queue often needs a new field or search here. Such a release gets a new minor
//! version, and the changelog has the step to take.

mod rows;

use std::any::Any;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use uuid::Uuid;

pub use self::rows::{Content, ContextRow, Control, OwnerId, Place, Row, Settings, TurnRow};
use crate::error::{Error, Result};
pub use crate::model::time::Millis;
use crate::model::{ContextId, Contexts, Priority, State};

/// Storage for a queue. Each open repository is one *owner* of claims and turns.
pub trait MessageQueueRepository: Send + Sync + 'static {
    /// Calls `work` once, on this thread, with a consistent view of what is committed.
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTx)) -> Result<()>;

    /// Calls `work` once, on this thread, in a transaction that excludes every other writer in
    /// every process. Commits if it returns `true`, and rolls back if not. `work` never unwinds.
    fn write(&self, plan: &WritePlan<'_>, work: &mut dyn FnMut(&mut dyn WriteTx) -> bool) -> Result<()>;

    /// How long a call may wait, and how many writes may run at once.
    fn limits(&self) -> Limits {
        Limits::default()
    }

    /// Starts reporting the contexts in which other owners [insert](WriteTx::insert) or
    /// [announce](WriteTx::announce), after they commit. Reporting more does no harm. Without
    /// this, waiters notice other owners' changes by looking about once a second.
    fn subscribe(&self, on_change: Waker) -> Result<()> {
        let _ = on_change;
        Ok(())
    }

    /// Does one short step of returning space and scrubbing erased content, and says whether there
    /// is more. Unless `now` is set, it may leave the work for a quieter moment.
    fn compact(&self, now: bool) -> Result<bool> {
        let _ = now;
        Ok(false)
    }

    /// Describes whatever is wrong with the storage itself.
    fn check(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Writes a consistent copy to a new file.
    fn backup(&self, to: &Path) -> Result<()> {
        let _ = to;
        Err(Error::Unsupported("backup"))
    }
}

/// Takes a context that changed, or `None` if any may have.
pub type Waker = Arc<dyn Fn(Option<&ContextId>) + Send + Sync>;

/// See [`MessageQueueRepository::limits`].
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// How long one call may wait for other writers, in all.
    pub timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(10) }
    }
}

/// What is known of a write before it begins.
#[derive(Debug, Clone, Copy)]
pub struct WritePlan<'a> {
    /// What its commit must survive.
    pub commit: Commit,
    /// When to stop waiting for other writers, and fail with [`Error::Busy`].
    pub deadline: Instant,
    /// The contexts that it is expected to touch.
    pub contexts: &'a [ContextId],
}

/// What a commit must survive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Commit {
    /// The death of the process. A power cut may undo it, together with all that followed.
    Lazy,
    /// A power cut. This covers all that the transaction saw, even if it wrote nothing.
    Durable,
}

/// A search for rows.
#[derive(Debug, Clone, Copy)]
pub enum Scan<'a> {
    /// The rows of one state and priority, by sequence.
    Tier {
        /// Where to look.
        contexts: &'a Contexts,
        /// The state.
        state: State,
        /// The priority.
        priority: Priority,
        /// Only sequences above this one.
        after: u64,
        /// Whether to leave paused contexts out.
        skip_paused: bool,
    },
    /// The rows that are not [live](State::is_live), by sequence.
    History {
        /// Where to look.
        contexts: &'a Contexts,
        /// Only sequences above this one.
        after: u64,
    },
    /// The pending rows that expire at or before this time, by that time and then by sequence.
    Overdue(Millis),
    /// The [prunable](State::is_prunable) rows that changed at or before this time, in any order.
    Prunable(Millis),
}

/// A search for contexts.
#[derive(Debug, Clone, Copy)]
pub enum ContextScan<'a> {
    /// Those with a [`Place`], by ticket.
    Line {
        /// Where to look.
        contexts: &'a Contexts,
        /// Only places of this priority or a more urgent one.
        max_priority: Priority,
        /// Only tickets above this one.
        after: u64,
        /// At most this many.
        limit: usize,
    },
    /// Those with a claimed row or a running turn.
    Held,
    /// Those with a pending row and too many live rows, overdue ones included.
    Deeper {
        /// Only with more live rows than this.
        depth: u64,
        /// At most this many.
        limit: usize,
    },
    /// Those with a live row, a running or unfinished turn, or a pause, by id.
    Active,
}

/// The reads of a transaction.
pub trait ReadTx {
    /// The stored settings.
    fn settings(&mut self) -> Result<Settings>;

    /// The row with this sequence.
    fn row(&mut self, sequence: u64) -> Result<Option<Row>>;

    /// The row with this uuid.
    fn find(&mut self, uuid: Uuid) -> Result<Option<Row>>;

    /// The content of a row, or `None` if it is erased, missing or not valid UTF-8.
    fn content(&mut self, sequence: u64) -> Result<Option<Content<'static>>>;

    /// The first `limit` rows of a search.
    fn scan(&mut self, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>>;

    /// A context as of `now`; an unknown one is empty. This must not slow down with its depth.
    fn context(&mut self, id: &ContextId, now: Millis) -> Result<ContextRow>;

    /// The contexts of a search, as of `now`.
    fn contexts(&mut self, scan: ContextScan<'_>, now: Millis) -> Result<Vec<ContextRow>>;

    /// The highest ticket of any [`Place`], or 0.
    fn last_ticket(&mut self) -> Result<u64>;

    /// How many rows are live. It is asked only while a total cap is set, and must then be quick.
    fn live(&mut self) -> Result<u64>;

    /// How many pending rows expire at or before `now`.
    fn overdue(&mut self, now: Millis) -> Result<u64>;

    /// How many rows are in each state.
    fn census(&mut self) -> Result<BTreeMap<State, u64>>;

    /// Everyone who was [registered](WriteTx::owner) and not yet [dismissed](WriteTx::dismiss).
    fn owners(&mut self) -> Result<Vec<OwnerId>>;

    /// Whether an owner still holds its lock. Once false, always false. In doubt, say true.
    fn is_alive(&mut self, owner: OwnerId) -> Result<bool>;
}

/// The writes of a transaction. Its reads see them at once.
pub trait WriteTx: ReadTx {
    /// Whether the store is known to be just as this repository's last transaction committed it,
    /// so that what that one read need not be read again. In doubt, say false.
    fn is_undisturbed(&self) -> bool {
        false
    }

    /// Registers this repository as an owner, under a new id if its last one has died. Gives the
    /// id, and whether it was not registered before.
    fn owner(&mut self) -> Result<(OwnerId, bool)>;

    /// Forgets a dead owner.
    fn dismiss(&mut self, owner: OwnerId) -> Result<()>;

    /// Stores a pending row and gives its sequence, which is above every one ever committed; the
    /// row's own is ignored. If the uuid is taken, changes nothing and gives `None`.
    fn insert(&mut self, row: &Row, content: &Content<'_>) -> Result<Option<u64>>;

    /// Stores the fields that can change of a row that `was` in some state, and erases its content unless the state
    /// [keeps it](State::keeps_content).
    fn update(&mut self, was: State, row: &Row) -> Result<()>;

    /// Replaces the content of a row.
    fn set_content(&mut self, sequence: u64, content: &Content<'_>) -> Result<()>;

    /// Deletes a row that is not live, and its content.
    fn delete(&mut self, sequence: u64) -> Result<()>;

    /// Stores the control fields of a context.
    fn set_control(&mut self, id: &ContextId, control: &Control) -> Result<()>;

    /// Forgets a context, unless a row in any state still belongs to it.
    fn forget(&mut self, id: &ContextId) -> Result<()>;

    /// Stores the settings.
    fn set_settings(&mut self, settings: &Settings) -> Result<()>;

    /// Has other owners' [subscriptions](MessageQueueRepository::subscribe) hear of this context
    /// if the transaction commits.
    fn announce(&mut self, id: &ContextId) -> Result<()>;

    /// Calls `work` with the native connection, for `ack_with`. Fails if `work` tried to end the
    /// transaction, and keeps it from committing anything by itself. `work` never unwinds.
    fn lend(&mut self, work: &mut dyn FnMut(&mut dyn Any)) -> Result<()> {
        let _ = work;
        Err(Error::Unsupported("ack_with"))
    }
}
