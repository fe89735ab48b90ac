//! The storage traits, for those who write a repository of their own.
//!
//! A repository stores rows and finds them again. It holds no queue rule: order, caps, claims and
//! turns are decided above it, the same way for every backend.
//!
//! A new feature of the queue often needs a new field or search here. Such a release gets a new minor
//! version, and the changelog has the step to take.

mod pauses;
mod rank;
mod rows;
mod transaction;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::pauses::Pauses;
pub use self::rank::Rank;
pub use self::rows::{
    Content, ContextRow, Control, Counts, Delay, Holder, Lane, LogEntry, LogPage, OwedTurn, OwnerId, Place, Row,
    RunningTurn, Settings,
};
pub use self::transaction::{ContextScan, Count, LentConnection, Mutation, Needs, ReadTx, Scan, WriteTx};
use crate::error::{Error, Result};
use crate::model::ContextId;
pub use crate::model::time::Millis;

/// Storage for a queue. Each open repository is one *owner* of claims and turns.
pub trait MessageQueueRepository: Send + Sync + 'static {
    /// Calls `work` once, on this thread, with a consistent view of what is committed.
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTx)) -> Result<()>;

    /// Calls `work` once, on this thread, in a transaction. Commits if it returns `true`, and rolls
    /// back if not. `work` never unwinds.
    ///
    /// The commit may succeed only if no other writer has changed the settings, or any context that
    /// this one changes, since this one first read them. One lock over everything does that, and so
    /// does a lock or a version for each context. If it cannot, fail with [`Error::Busy`]; the work
    /// is tried again with a stricter [`Access`].
    fn write(&self, plan: &WritePlan, work: &mut dyn FnMut(&mut dyn WriteTx) -> bool) -> Result<()>;

    /// Gives a way to make [lazy](Commit::Lazy) commits durable afterwards, if there is one. The manager
    /// then asks only for lazy commits, and the next write can begin while it syncs the last.
    fn syncer(&self) -> Option<Syncer> {
        None
    }

    /// How long a call may wait, and how many writes may run at once.
    fn limits(&self) -> Limits {
        Limits::default()
    }

    /// Starts reporting other owners' changes, after they commit. It is called at most once for each
    /// topic. Reporting more does no harm. Without this, waiters look about once a second.
    fn subscribe(&self, topic: Topic, on_change: Waker) -> Result<()> {
        let _ = (topic, on_change);
        Ok(())
    }

    /// Gives [ids](LogEntry::id) to the committed entries of the log that have none yet. A repository
    /// with one writer at a time gives them as it writes, and needs nothing here.
    fn publish_log(&self) -> Result<()> {
        Ok(())
    }

    /// Does one short step of returning space and scrubbing erased content, and says whether there
    /// is more. Without a deadline to wait until, it may leave the work for a quieter moment.
    fn compact(&self, deadline: Option<Instant>) -> Result<bool> {
        let _ = deadline;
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

/// What a [subscription](MessageQueueRepository::subscribe) reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Topic {
    /// Each context in which an owner [inserts](WriteTx::insert) or [notifies](Mutation::Notify).
    Contexts,
    /// That an owner has added to the [log](Mutation::Log). It names no context.
    Log,
}

/// Takes a context that changed, or `None` if any may have.
pub type Waker = Arc<dyn Fn(Option<&ContextId>) + Send + Sync>;

/// Makes durable all that was committed before it is called. Once it has failed, so must every write.
pub type Syncer = Box<dyn Fn() -> Result<()> + Send + Sync>;

/// See [`MessageQueueRepository::limits`].
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// How long one call may wait for other writers, in all.
    pub timeout: Duration,
    /// How many writes may run at once. With more than one, a write must lock nothing until it
    /// has something to change, because it is also used to find out whether it has.
    pub writers: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(10), writers: 1 }
    }
}

/// What is known of a write before it begins.
#[derive(Debug, Clone, Copy)]
pub struct WritePlan {
    /// What its commit must survive.
    pub commit: Commit,
    /// When to stop waiting for other writers, and fail with [`Error::Busy`].
    pub deadline: Instant,
    /// How to meet other writers. A repository with one writer at a time ignores it.
    pub access: Access,
}

/// How a write meets other writers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// It may read without locks, and find out at its commit whether that was right.
    Optimistic,
    /// It locks what it reads. Several callers share it, so it waits only a moment for a lock.
    Locking,
    /// It locks what it reads, and waits until its deadline.
    Alone,
}

/// What a commit must survive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Commit {
    /// The death of the process. A power cut may undo it, together with all that followed.
    Lazy,
    /// A power cut. This covers all that the transaction saw, even if it wrote nothing.
    Durable,
}
