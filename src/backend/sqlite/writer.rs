//! The writing connection: committing so that it counts, or saying why it cannot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::errors::translate;
use super::files::{Files, Lengths};
use super::notify::Bell;
use super::owners::Owners;
use super::sql::{roll_back, run};
use super::tables::{self, Fence, Written};
use super::turnstile::Turnstile;
use super::wal::Wal;
use super::{Durability, SqliteOptions, maintain};
use crate::error::{Error, Result};
use crate::repository::{Commit, WritePlan, WriteTx};

pub struct Writer {
    pub connection: Connection,
    pub files: Arc<Files>,
    pub wal: Wal,
    pub options: SqliteOptions,
    fence: Fence,
    bell: Bell,
    turnstile: Arc<Turnstile>,
    /// Whether the connection is set to sync its commits.
    syncs: bool,
    /// How long the files were at the last write.
    pub lengths: Lengths,
    /// Why no write can be trusted until the file is reopened.
    broken: Option<Error>,
}

impl Writer {
    pub fn new(mut connection: Connection, files: Arc<Files>, options: SqliteOptions) -> Result<Self> {
        connection.busy_timeout(Duration::ZERO).map_err(translate)?;
        connection.execute_batch("PRAGMA cache_size = -2048").map_err(translate)?;
        Ok(Self {
            wal: Wal::take_over(&mut connection)?,
            fence: Fence::new(&connection)?,
            bell: Bell::open(&files)?,
            turnstile: Arc::new(Turnstile::open(&files)?),
            lengths: files.check()?,
            syncs: true,
            broken: None,
            connection,
            files,
            options,
        })
    }

    pub fn transact(
        &mut self,
        plan: &WritePlan<'_>,
        owners: &Owners,
        work: &mut dyn FnMut(&mut dyn WriteTx) -> bool,
    ) -> Result<()> {
        let syncs = plan.commit == Commit::Durable && self.options.durability == Durability::PowerSafe;
        let mut written = Written::RollBack;
        self.locked(syncs, plan.deadline, |writer| {
            written = tables::write(&mut writer.connection, &mut writer.fence, owners, syncs, work)?;
            Ok(written != Written::RollBack)
        })?;
        if written == Written::CommitAndNotify {
            self.bell.ring();
        }
        self.tend_wal();
        Ok(())
    }

    /// Runs `work` under the write lock, if it comes by `deadline`, and commits if it says so.
    pub fn locked(
        &mut self,
        syncs: bool,
        deadline: Instant,
        work: impl FnOnce(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let begun = self.turnstile.clone().pass(deadline, || self.try_begin(syncs));
        let result = begun.and_then(|()| match work(self)? {
            // The comment keeps a lender's `prepare_cached("COMMIT")` from finding this statement.
            true => run(&self.connection, "COMMIT -- midturn", ()).map(drop),
            false => Ok(()),
        });
        let rolled_back = roll_back(&self.connection);
        self.remember(result.and(rolled_back))
    }

    /// The commit before this is safe in the WAL, so a failure here is not its caller's.
    pub fn tend_wal(&mut self) {
        let result = self.wal.keep_short(&self.connection);
        if let Err(error) = self.remember(result) {
            tracing::warn!(%error, "a checkpoint failed");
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
    fn check_files(&mut self) -> Result<()> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        let checked = self.files.check_before_write().and_then(|now| {
            if now.database < self.lengths.database || now.wal < self.lengths.wal {
                maintain::explain_shrinking(&self.connection, &self.files)?;
            }
            self.lengths = now;
            Ok(())
        });
        self.remember(checked)
    }

    fn try_begin(&mut self, syncs: bool) -> Result<()> {
        self.check_files()?;
        if self.syncs != syncs {
            // In WAL mode, NORMAL still syncs around checkpoints, so a power cut damages nothing.
            let sql = if syncs { "PRAGMA synchronous = FULL" } else { "PRAGMA synchronous = NORMAL" };
            self.connection.execute_batch(sql).map_err(translate)?;
            self.syncs = syncs;
        }
        run(&self.connection, "BEGIN IMMEDIATE -- midturn", ()).map(drop)
    }
}
