//! The writing connection: committing so that it counts, or saying why it cannot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::errors::translate;
use super::files::{Files, Lengths};
use super::notify::Bell;
use super::owners::Owners;
use super::sql::{roll_back, run};
use super::tables::{self, Fence, Written};
use super::turnstile::Turnstile;
use super::wal::{self, Wal};
use super::{SqliteOptions, maintain};
use crate::error::{Error, Result};
use crate::repository::{Topic, WriteTx};

pub struct Writer {
    pub connection: Connection,
    pub files: Arc<Files>,
    pub wal: Wal,
    pub options: SqliteOptions,
    fence: Fence,
    bell: Bell,
    log_bell: Bell,
    turnstile: Arc<Turnstile>,
    /// How long the files were at the last write.
    pub lengths: Lengths,
    /// Why no write can be trusted until the file is reopened.
    broken: Option<Error>,
}

impl Writer {
    pub fn new(connection: Connection, files: Arc<Files>, options: SqliteOptions) -> Result<Self> {
        connection.busy_timeout(Duration::ZERO).map_err(translate)?;
        // In WAL mode, NORMAL still syncs around checkpoints, so a power cut damages nothing.
        connection.execute_batch("PRAGMA cache_size = -2048; PRAGMA synchronous = NORMAL").map_err(translate)?;
        Ok(Self {
            wal: Wal::take_over(&connection, &files)?,
            fence: Fence::default(),
            bell: Bell::open(&files, Topic::Contexts)?,
            log_bell: Bell::open(&files, Topic::Log)?,
            turnstile: Arc::new(Turnstile::open(&files)?),
            lengths: files.check()?,
            broken: None,
            connection,
            files,
            options,
        })
    }

    /// Says whether it committed. The commit is not yet synced.
    pub fn transact(
        &mut self,
        deadline: Instant,
        owners: &Owners,
        work: &mut dyn FnMut(&mut dyn WriteTx) -> bool,
    ) -> Result<bool> {
        let mut written = Written::RollBack;
        self.locked(deadline, |writer| {
            written = tables::write(&mut writer.connection, &mut writer.fence, owners, work)?;
            Ok(written != Written::RollBack)
        })?;
        match written {
            Written::Commit(Some(Topic::Contexts)) => self.bell.ring(),
            Written::Commit(Some(Topic::Log)) => self.log_bell.ring(),
            Written::Commit(None) | Written::RollBack => {}
        }
        self.tend_wal(deadline);
        Ok(written != Written::RollBack)
    }

    /// Runs `work` under the write lock, if it comes by `deadline`, and commits if it says so.
    pub fn locked(&mut self, deadline: Instant, work: impl FnOnce(&mut Self) -> Result<bool>) -> Result<()> {
        let begun = self.turnstile.clone().pass(deadline, || self.try_begin(deadline));
        let result = begun.and_then(|()| if work(self)? { self.wal.commit(&self.connection) } else { Ok(()) });
        let rolled_back = roll_back(&self.connection);
        self.remember(result.and(rolled_back))
    }

    /// Checkpoints if that is due. The commit before it is in the WAL, so a failure here is not its
    /// caller's, unless it was a sync that failed. Then the caller's own sync fails too.
    pub fn tend_wal(&mut self, deadline: Instant) {
        if self.wal.is_due() {
            let deadline = deadline.min(Instant::now() + wal::PATIENCE);
            let result = self.files.check().and_then(|_| self.wal.restart(&mut self.connection, deadline));
            if let Err(error) = self.remember(result.and_then(|()| self.files.mark_wal())) {
                tracing::warn!(%error, "a checkpoint failed");
            }
        }
    }

    /// Notes a failure that retrying would only hide.
    pub fn remember<T>(&mut self, result: Result<T>) -> Result<T> {
        if let Err(error @ (Error::SyncFailed | Error::FileMoved(_) | Error::Corrupt(_))) = &result {
            self.broken.get_or_insert_with(|| error.clone());
        }
        result
    }

    /// Fails unless the files are fit to be written.
    fn check_files(&mut self, deadline: Instant) -> Result<()> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        let checked = self.wal.sync.check().and_then(|()| self.files.check_before_write()).and_then(|now| {
            if now.database < self.lengths.database || now.wal < self.lengths.wal {
                maintain::explain_shrinking(&self.connection, &self.files, deadline)?;
                self.wal.needs_stamp = true;
            }
            self.lengths = now;
            Ok(())
        });
        self.remember(checked)
    }

    fn try_begin(&mut self, deadline: Instant) -> Result<()> {
        self.check_files(deadline)?;
        if self.wal.needs_stamp {
            // SQLite raises the change counter only from a page 1 that it has read afresh.
            self.connection.execute_batch("PRAGMA shrink_memory").map_err(translate)?;
        }
        run(&self.connection, "BEGIN IMMEDIATE -- midturn", ()).map(drop)
    }
}

impl Drop for Writer {
    /// SQLite's closing checkpoint goes by the file's name, so it would write into a file that was
    /// overwritten, and it skips one that was renamed. After a failed sync the WAL may have a hole on
    /// the disk, and a power cut could replay what is before that over the newer database.
    fn drop(&mut self) {
        let has_failed_sync = self.wal.sync.check().is_err() || matches!(self.broken, Some(Error::SyncFailed));
        if has_failed_sync || !self.files.has_same_contents() {
            let _ = self.connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
        } else if self.files.was_renamed() && !matches!(self.broken, Some(Error::Corrupt(_))) {
            let deadline = Instant::now() + self.options.busy_timeout.min(Duration::from_secs(1));
            if !matches!(self.wal.truncate(&mut self.connection, deadline), Ok(true)) {
                tracing::warn!(wal = %self.files.wal.display(), "the database was renamed, and still needs this WAL");
            }
        }
    }
}
