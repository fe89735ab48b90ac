//! The SQLite repository: one writing connection, a pool of readers, and a folder of lock files.

mod backup;
mod connect;
mod disk;
mod errors;
mod files;
mod header;
mod maintain;
mod notify;
mod owners;
mod recovery;
mod sql;
mod stat;
mod tables;
mod turnstile;
mod wal;
mod wal_sync;
mod writer;
mod xattr;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use self::connect::Readers;
use self::files::Files;
use self::notify::Subscription;
use self::owners::Owners;
use self::sql::{roll_back, run};
use self::wal_sync::WalSync;
use self::writer::Writer;
use crate::error::{Error, Result};
use crate::repository::{Commit, Limits, MessageQueueRepository, ReadTx, Syncer, Topic, Waker, WritePlan, WriteTx};
use crate::sync::lock;
use crate::sys::fork::Process;

/// What a confirmed write survives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Durability {
    /// A kill, a crash of the operating system and a power cut.
    #[default]
    PowerSafe,
    /// A kill only. A power cut can undo the latest enqueues and acks, but damages nothing.
    Relaxed,
}

/// How to open a [`SqliteRepository`].
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct SqliteOptions {
    durability: Durability,
    busy_timeout: Duration,
    create: bool,
}

impl Default for SqliteOptions {
    fn default() -> Self {
        Self { durability: Durability::default(), busy_timeout: Duration::from_secs(10), create: true }
    }
}

impl SqliteOptions {
    /// Sets what a confirmed write survives. The default is [`Durability::PowerSafe`].
    pub fn durability(mut self, durability: Durability) -> Self {
        self.durability = durability;
        self
    }

    /// Sets how long to wait for another connection's write lock before [`Error::Busy`].
    /// The default is 10 s, and the most is a day.
    pub fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.busy_timeout = timeout.min(Duration::from_secs(24 * 60 * 60));
        self
    }

    /// Sets whether a missing file, or missing tables in an existing one, are created. The default
    /// is yes.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// Opens the file.
    pub fn open(self, path: impl AsRef<Path>) -> Result<SqliteRepository> {
        let writer = connect::open(path.as_ref(), &self)?;
        let files = writer.files.clone();
        let open = Open {
            subscriptions: Mutex::default(),
            readers: Readers::new(&files.database, self.busy_timeout)?,
            sync: (self.durability == Durability::PowerSafe).then(|| writer.wal.sync.clone()),
            writer: Mutex::new(writer),
            owners: Owners::new(files.clone()),
            files,
        };
        Ok(SqliteRepository { open: Some(open), process: Process::current(), busy_timeout: self.busy_timeout })
    }
}

/// A queue in a SQLite file, which any number of processes on one machine may share with each
/// other and with tables of their own.
///
/// Beside `agent.db` it keeps SQLite's `-wal` and `-shm` files and a folder `agent.db-midturn` of
/// lock files. In a child that inherits it through `fork`, every call fails with [`Error::Forked`];
/// open the file again there.
pub struct SqliteRepository {
    /// `None` only while it is dropped.
    open: Option<Open>,
    process: Process,
    busy_timeout: Duration,
}

/// What belongs to the process that opened the file.
struct Open {
    // Dropped in this order, so that the writer closes last and checkpoints.
    subscriptions: Mutex<Vec<Subscription>>,
    readers: Readers,
    /// `None` if commits need no sync.
    sync: Option<Arc<WalSync>>,
    writer: Mutex<Writer>,
    owners: Owners,
    files: Arc<Files>,
}

impl SqliteRepository {
    /// Opens a file, or creates it with mode 0600. Its folder must exist.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(path)
    }

    /// Sets the durability, the busy timeout or creation before opening.
    pub fn options() -> SqliteOptions {
        SqliteOptions::default()
    }

    /// Replaces the database at `to` with a copy of `backup`, in one step. `to` need not exist.
    ///
    /// What was there is kept beside it, with its WAL, as `agent.db.replaced-…`. The backup is only read.
    ///
    /// # Errors
    ///
    /// [`Error::Open`] if the backup is damaged or holds no queue, or if any process has either
    /// file open. Nothing has changed then.
    pub fn restore(backup: impl AsRef<Path>, to: impl AsRef<Path>) -> Result<()> {
        backup::restore(backup.as_ref(), to.as_ref())
    }

    fn opened_here(&self) -> Result<&Open> {
        self.open.as_ref().filter(|_| !self.process.is_parent()).ok_or(Error::Forked)
    }

    /// A connection with nothing cached, which therefore sees what is really in the file.
    fn fresh_reader(&self) -> Result<rusqlite::Connection> {
        let files = &self.opened_here()?.files;
        files.check()?;
        connect::reader(&files.database, self.busy_timeout).map_err(errors::translate)
    }
}

impl Open {
    /// A manager lines its writes up, so only those who use a repository without one ever wait here.
    fn writer(&self, deadline: Instant) -> Result<MutexGuard<'_, Writer>> {
        loop {
            match self.writer.try_lock() {
                Ok(writer) => return Ok(writer),
                Err(TryLockError::Poisoned(writer)) => return Ok(writer.into_inner()),
                Err(TryLockError::WouldBlock) if Instant::now() >= deadline => return Err(Error::Busy),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(100)),
            }
        }
    }
}

impl MessageQueueRepository for SqliteRepository {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTx)) -> Result<()> {
        let open = self.opened_here()?;
        open.files.check_lately()?;
        open.readers.with(|connection| {
            run(connection, "BEGIN", ())?;
            tables::read(connection, &open.owners, work);
            roll_back(connection)
        })
    }

    fn write(&self, plan: &WritePlan, work: &mut dyn FnMut(&mut dyn WriteTx) -> bool) -> Result<()> {
        let open = self.opened_here()?;
        let has_committed = open.writer(plan.deadline)?.transact(plan.deadline, &open.owners, work)?;
        open.sync.iter().filter(|_| has_committed && plan.commit == Commit::Durable).try_for_each(|wal| wal.sync())
    }

    fn syncer(&self) -> Option<Syncer> {
        let wal = self.opened_here().ok()?.sync.clone()?;
        Some(Box::new(move || wal.sync()))
    }

    fn limits(&self) -> Limits {
        Limits { timeout: self.busy_timeout, ..Limits::default() }
    }

    fn subscribe(&self, topic: Topic, on_change: Waker) -> Result<()> {
        let open = self.opened_here()?;
        lock(&open.subscriptions).push(Subscription::start(&open.files, open.readers.clone(), topic, on_change)?);
        Ok(())
    }

    fn compact(&self, deadline: Option<Instant>) -> Result<bool> {
        let open = self.opened_here()?;
        maintain::compact(&mut lock(&open.writer), &open.owners, deadline)
    }

    fn check(&self) -> Result<Vec<String>> {
        tables::check(&self.fresh_reader()?)
    }

    fn backup(&self, to: &Path) -> Result<()> {
        backup::backup(&self.fresh_reader()?, self.opened_here()?.files.change_counter(), to)
    }
}

impl Drop for SqliteRepository {
    fn drop(&mut self) {
        if self.process.is_parent() {
            // Closing would checkpoint, and delete files that the parent still uses.
            std::mem::forget(self.open.take());
        }
    }
}

impl fmt::Debug for SqliteRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SqliteRepository");
        self.open.iter().fold(&mut fields, |fields, open| fields.field("path", &open.files.database));
        fields.finish_non_exhaustive()
    }
}
