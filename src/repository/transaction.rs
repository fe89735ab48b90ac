//! What the queue asks of a transaction.

use std::any::Any;

use uuid::Uuid;

use super::{Content, ContextRow, Control, Counts, LogPage, Millis, OwnerId, Rank, Row, Settings};
use crate::error::{Error, Result};
use crate::model::{ContextId, Contexts, Priority, State};

/// The reads of a transaction.
pub trait ReadTx {
    /// Says what is about to be read, so that a repository on a network can lock it in a fixed
    /// order and load it in one round trip.
    fn prefetch(&mut self, needs: &[&Needs]) -> Result<()> {
        let _ = needs;
        Ok(())
    }

    /// The stored settings. Fails with [`Error::NewerSchema`] once a later release has migrated the store.
    fn settings(&mut self) -> Result<Settings>;

    /// The first `limit` rows of a search.
    fn rows(&mut self, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>>;

    /// The content of a row, or `None` if it is erased, missing or not valid UTF-8.
    fn content(&mut self, row: &Row) -> Result<Option<Content<'static>>>;

    /// The contexts of a search.
    fn contexts(&mut self, scan: ContextScan<'_>) -> Result<Vec<ContextRow>>;

    /// Counts rows.
    fn count(&mut self, count: Count<'_>) -> Result<u64>;

    /// The first `limit` entries of the log whose id is `from` or higher.
    fn log(&mut self, from: i64, limit: usize) -> Result<LogPage>;

    /// Everyone who was [registered](WriteTx::owner) and not yet [dismissed](Mutation::Dismiss).
    fn owners(&mut self) -> Result<Vec<OwnerId>>;

    /// Whether an owner still holds its lock. Once false, always false. In doubt, say true.
    fn is_alive(&mut self, owner: OwnerId) -> Result<bool>;
}

/// The writes of a transaction. Its reads see them at once.
pub trait WriteTx: ReadTx {
    /// Registers this repository as an owner, under a new id if its last one has died. Gives the
    /// id, and whether it was not registered before.
    fn owner(&mut self) -> Result<(OwnerId, bool)>;

    /// Stores a pending row and gives its sequence, which is above every one that was committed
    /// before this transaction read the row's context. The row's own is ignored. If the uuid is
    /// taken, changes nothing and gives `None`.
    fn insert(&mut self, row: &Row, content: &Content<'_>) -> Result<Option<u64>>;

    /// Uses up a sequence as an insert would, and gives it.
    fn skip_sequence(&mut self) -> Result<u64>;

    /// Makes any other change. Its context has been read in this transaction.
    fn apply(&mut self, mutation: Mutation<'_>) -> Result<()>;

    /// Calls `work` with the native connection, for the caller's own SQL. Fails if `work` tried to
    /// end the transaction, and keeps it from committing anything by itself. `work` never unwinds.
    fn lend(&mut self, work: &mut dyn FnMut(&mut dyn Any)) -> Result<()> {
        let _ = work;
        Err(Error::Unsupported("the caller's own SQL"))
    }
}

/// A type that some repository [lends](WriteTx::lend) for the caller's own SQL.
#[diagnostic::on_unimplemented(
    message = "no repository lends a `{Self}`",
    note = "take `&mut midturn::rusqlite::Connection` or `&mut midturn::postgres::Client`"
)]
pub trait LentConnection: Any {}

impl LentConnection for rusqlite::Connection {}

#[cfg(feature = "postgres")]
impl LentConnection for postgres::Client {}

/// What one call is expected to read; see [`ReadTx::prefetch`].
#[derive(Debug, Clone, Default)]
pub struct Needs {
    /// The contexts.
    pub contexts: Vec<ContextId>,
    /// Whether it reads their live rows too.
    pub rows: bool,
    /// The uuids of the rows that it inserts.
    pub inserts: Vec<Uuid>,
    /// Whether it may change the policy or the pauses.
    pub policy: bool,
    /// Whether its searches must wait for a context that another writer has locked, and not pass over it.
    pub every_context: bool,
}

/// A search for rows.
#[derive(Debug, Clone, Copy)]
pub enum Scan<'a> {
    /// The rows with these sequences, in this order.
    Sequences(&'a [u64]),
    /// The row with this uuid.
    Uuid(Uuid),
    /// The rows of one state and priority, by [rank](Row::rank).
    Tier {
        /// Where to look.
        contexts: &'a Contexts,
        /// The state.
        state: State,
        /// The priority.
        priority: Priority,
        /// Only ranks above this one.
        after: Rank,
        /// Only positions up to and including this one.
        up_to: i64,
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
    /// The pending rows of one context or of all that expire at or before this time, by that time
    /// and then by sequence.
    Expiring(Option<&'a ContextId>, Millis),
    /// The live rows of one context or of all that are [scheduled for](Row::scheduled_for) this time
    /// or a later one, by that time and then by sequence.
    Scheduled(Option<&'a ContextId>, Millis),
    /// The pending rows of a context that have this coalescing key, in any order.
    Coalescing(&'a ContextId, &'a str),
    /// The [prunable](State::is_prunable) rows that changed at or before this time, in any order.
    Prunable(Millis),
}

/// A search for contexts.
#[derive(Debug, Clone, Copy)]
pub enum ContextScan<'a> {
    /// This one, if anything of it is stored.
    One(&'a ContextId),
    /// The front of the ready queue, in any order: in each [lane](super::Lane) that is asked for,
    /// at least the `limit` lowest tickets. Contexts outside `contexts` should cost nothing.
    Ready {
        /// Where to look.
        contexts: &'a Contexts,
        /// The lanes are those [up to](super::Lane::up_to) this priority.
        max_priority: Priority,
        /// How many of each lane.
        limit: usize,
    },
    /// Those whose delay was set after this time, which shows that the clock has stepped back.
    DelayedAfter(Millis),
    /// Those with a claimed row or a running turn, of one owner or of any. Finding more does no harm.
    Held(Option<OwnerId>),
    /// Those with a pending row and too many live rows.
    Deeper {
        /// Only with more live rows than this.
        depth: u64,
        /// At most this many.
        limit: usize,
    },
    /// Those of `contexts` with a live row, an owed turn, a delay or a pause, by id.
    Active(&'a Contexts),
}

/// What to count.
#[derive(Debug, Clone, Copy)]
pub enum Count<'a> {
    /// The rows in one state.
    State(State),
    /// The pending rows of one context or of all that expire at or before this time.
    Overdue(Option<&'a ContextId>, Millis),
}

/// A change to the store.
#[derive(Debug, Clone, Copy)]
pub enum Mutation<'a> {
    /// Stores the fields of a row that can change, and erases its content unless its state
    /// [keeps it](State::keeps_content).
    Update(&'a Row),
    /// Replaces the content of a row.
    SetContent(&'a Row, &'a Content<'a>),
    /// Deletes a row that is not live, and its content.
    Delete(&'a Row),
    /// Stores the counts of a context.
    SetCounts(&'a ContextId, Counts),
    /// Stores the control fields of a context.
    SetControl(&'a ContextId, &'a Control),
    /// Forgets a context, unless a row in any state still belongs to it.
    Forget(&'a ContextId),
    /// Has other owners' [subscriptions](super::MessageQueueRepository::subscribe) hear of a context.
    Notify(&'a ContextId),
    /// Adds an [entry](super::LogEntry) with this time and these events to the log.
    Log(Millis, &'a str),
    /// Deletes the entries of the log up to and including this id.
    PruneLog(i64),
    /// Stores the settings.
    SetSettings(&'a Settings),
    /// Sets the counts of every context from its rows, and offers each to the workers.
    Recount,
    /// Forgets a dead owner that holds nothing any more.
    Dismiss(OwnerId),
}
