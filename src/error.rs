//! The one error type.

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use uuid::Uuid;

use crate::model::{ContextId, State};

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Any error, as a handler or the caller's own SQL may give it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed. An empty queue is never an error.
///
/// Each message includes its cause. Errors are `Clone` because one failed commit is reported to
/// every caller that shared it.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A value was refused before anything was stored.
    #[error("{0}")]
    Invalid(String),

    /// A value is past a fixed size limit.
    #[error("the {what} is larger than the limit of {} ({limit} bytes)", in_units(*limit))]
    TooLarge {
        /// What was too large.
        what: &'static str,
        /// The limit in bytes.
        limit: usize,
    },

    /// The uuid already names an input of another context.
    #[error("uuid {uuid} already belongs to an input of context {context:?}; use a new uuid")]
    UuidInUse {
        /// The uuid that was offered.
        uuid: Uuid,
        /// The context of the first copy.
        context: ContextId,
    },

    /// A cap refused the input.
    #[error("{} at its cap of {cap}; drain it or raise the cap", match context {
        Some(context) => format!("queue full: context {context:?} is"),
        None => "queue full: the queue as a whole is".to_owned(),
    })]
    QueueFull {
        /// The full context, or `None` for the total cap.
        context: Option<ContextId>,
        /// The cap that was reached.
        cap: u64,
    },

    /// The input was to be [rejected if its context is busy](crate::InputBuilder::reject_if_busy), and was not stored.
    #[error("context {0:?} is busy, so the input was not stored; send it again when the turn is over")]
    ContextBusy(ContextId),

    /// No input has this uuid.
    #[error("no input has uuid {0}; it was never stored, or its retention is over")]
    NotFound(Uuid),

    /// Events after the cursor have been pruned, so following from it would miss them.
    #[error(
        "the event cursor is older than the retention period, so events were missed; read the queue's state again, and follow from a new cursor"
    )]
    CursorTooOld,

    /// The input's state rules the call out, as when an edit loses to a claim.
    #[error("cannot {action} input {uuid}: it is {state}")]
    WrongState {
        /// What was tried.
        action: &'static str,
        /// The input.
        uuid: Uuid,
        /// The state it is in.
        state: State,
    },

    /// The claim was taken away, and settling it changed nothing.
    #[error(
        "the claim is no longer held: its turn ended, it was released by hand, or its owner lost \
         its lock file or connection; claim again"
    )]
    ClaimLost,

    /// The turn was taken away, and the call changed nothing.
    #[error(
        "the turn is no longer held: it ended, it was released by hand, or its owner lost its \
         lock file or connection"
    )]
    TurnLost,

    /// A predicate or an `ack_with` closure called a queue.
    #[error("a predicate or an ack_with closure may not call a queue: it runs inside a transaction")]
    Reentrant,

    /// The queue, claim or turn was inherited through `fork`, and the call changed nothing.
    #[error("this queue was opened before a fork and belongs to the parent process; open it again in the child")]
    Forked,

    /// The closure given to `ack_with` or `commit_with` failed, and the whole commit was rolled back.
    #[error("the caller's SQL failed, so its commit was rolled back: {0}")]
    AckWith(#[source] Cause),

    /// The database could not be opened.
    #[error("cannot open {location}: {reason}")]
    Open {
        /// The file or server.
        location: String,
        /// What is wrong with it.
        reason: String,
        /// The error behind that, if there is one.
        source: Option<Cause>,
    },

    /// A newer release wrote this database. It was left unchanged.
    #[error("the database has schema version {found}, newer than this midturn's {supported}; upgrade midturn")]
    NewerSchema {
        /// The version in the database.
        found: u32,
        /// The newest version that this release reads.
        supported: u32,
    },

    /// Someone else held the database past the busy timeout. Nothing changed.
    #[error("the database is busy: another connection held its lock past the timeout; try again")]
    Busy,

    /// The disk is full. Calls succeed again once there is space.
    #[error("the disk is full; free some space and try again")]
    DiskFull,

    /// A sync failed, so what the disk holds is unknown. Writes are refused until a reopen.
    #[error("the disk failed to sync, so writes are refused; check the disk and reopen the queue")]
    SyncFailed,

    /// A file of the open database was deleted, moved or replaced.
    #[error("{} was deleted, moved or replaced while in use; close the queue in every process, and open the file where it is now", .0.display())]
    FileMoved(PathBuf),

    /// The database is damaged.
    #[error("the database is damaged ({0}); close it everywhere, and restore a backup with `midturn restore`")]
    Corrupt(String),

    /// This repository does not offer the call.
    #[error("this repository does not support {0}")]
    Unsupported(&'static str),

    /// A test has killed this queue's owner, through the `testing` feature.
    #[error("simulated crash")]
    SimulatedCrash,

    /// Any other failure of the storage. A write that failed so may still have been stored; retry
    /// an enqueue with the same uuid.
    #[error("storage failed: {0}")]
    Storage(#[source] Cause),
}

/// An error from outside this crate, which `downcast_ref` gives back.
#[derive(Debug, Clone)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Cause {
    /// Wraps an error, or a message.
    pub fn new(cause: impl Into<BoxError>) -> Self {
        Self(cause.into().into())
    }
}

impl Deref for Cause {
    type Target = dyn std::error::Error + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl Error {
    /// Wraps a repository's own error as [`Error::Storage`].
    pub fn storage(cause: impl Into<BoxError>) -> Self {
        Self::Storage(Cause::new(cause))
    }

    /// Whether no later call can work either, until the queue is opened again.
    pub(crate) fn is_permanent(&self) -> bool {
        use Error::*;
        matches!(
            self,
            Forked | Reentrant | NewerSchema { .. } | SyncFailed | FileMoved(_) | Corrupt(_) | SimulatedCrash
        )
    }

    /// Whether a rule said no, which leaves the transaction sound, rather than the storage failing.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(
            self,
            Self::Invalid(_)
                | Self::TooLarge { .. }
                | Self::UuidInUse { .. }
                | Self::QueueFull { .. }
                | Self::ContextBusy(_)
                | Self::NotFound(_)
                | Self::WrongState { .. }
                | Self::ClaimLost
                | Self::TurnLost
        )
    }
}

fn in_units(bytes: usize) -> String {
    match bytes >> 20 {
        0 => format!("{} KiB", bytes >> 10),
        mebibytes => format!("{mebibytes} MiB"),
    }
}
