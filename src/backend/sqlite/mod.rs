//! The SQLite repository: one writing connection, a pool of readers, and a folder of lock files.

mod connect;
mod errors;
mod files;
mod maintain;
mod notify;
mod owners;
mod sql;
mod stat;
mod tables;
mod turnstile;
mod wal;
mod writer;

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::connect::Readers;
use self::files::Files;
use self::notify::Subscription;
use self::owners::Owners;
use self::sql::{roll_back, run};
use self::writer::Writer;
use crate::error::Result;
use crate::repository::{Limits, MessageQueueRepository, ReadTx, Waker, WritePlan, WriteTx};
use crate::sync::lock;

/// What a confirmed write survives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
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

    /// Sets how long to wait for another connection's write lock before [`Error::Busy`](crate::Error::Busy).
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
        let (connection, path) = connect::open(path.as_ref(), &self)?;
        let files = Arc::new(Files::note(path)?);
        Ok(SqliteRepository {
            subscription: Mutex::new(None),
            readers: connect::readers(&files.database, self.busy_timeout),
            writer: Mutex::new(Writer::new(connection, files.clone(), self)?),
            owners: Owners::new(files.clone()),
            files,
            busy_timeout: self.busy_timeout,
        })
    }
}

/// A queue in a SQLite file, which any number of processes on one machine may share with each
/// other and with tables of their own.
///
/// Beside `agent.db` it keeps SQLite's `-wal` and `-shm` files and a folder `agent.db-midturn` of
/// lock files. Do not open any of them as plain files from the same process: closing one drops
/// SQLite's locks.
pub struct SqliteRepository {
    // Dropped in this order, so that the writer closes last and checkpoints.
    subscription: Mutex<Option<Subscription>>,
    readers: Readers,
    writer: Mutex<Writer>,
    owners: Owners,
    files: Arc<Files>,
    busy_timeout: Duration,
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
}

impl MessageQueueRepository for SqliteRepository {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTx)) -> Result<()> {
        self.files.check_lately()?;
        let connection = self.readers.get()?;
        run(&connection, "BEGIN", ())?;
        tables::read(&connection, &self.owners, work);
        roll_back(&connection)
    }

    fn write(&self, plan: &WritePlan<'_>, work: &mut dyn FnMut(&mut dyn WriteTx) -> bool) -> Result<()> {
        lock(&self.writer).transact(plan, &self.owners, work)
    }

    fn limits(&self) -> Limits {
        Limits { timeout: self.busy_timeout, ..Limits::default() }
    }

    fn subscribe(&self, on_change: Waker) -> Result<()> {
        *lock(&self.subscription) = Some(Subscription::start(&self.files.folder, self.readers.clone(), on_change)?);
        Ok(())
    }

    fn compact(&self, now: bool) -> Result<bool> {
        maintain::compact(&mut lock(&self.writer), &self.owners, now)
    }

    fn check(&self) -> Result<Vec<String>> {
        tables::check(&self.fresh_reader()?)
    }

    fn backup(&self, to: &Path) -> Result<()> {
        maintain::backup(&self.fresh_reader()?, to)
    }
}

impl SqliteRepository {
    /// A connection with nothing cached, which therefore sees what is really in the file.
    fn fresh_reader(&self) -> Result<rusqlite::Connection> {
        self.files.check()?;
        connect::connection(&self.files.database, self.busy_timeout).map_err(errors::translate)
    }
}

impl fmt::Debug for SqliteRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteRepository").field("path", &self.files.database).finish_non_exhaustive()
    }
}
