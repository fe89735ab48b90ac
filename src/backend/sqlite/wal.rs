//! Keeping the WAL short. SQLite's own checkpoints never wait for readers, so readers that always
//! overlap would let it grow for ever.

use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::connect::pragma;
use super::errors::translate;
use super::sql::query;
use crate::error::Result;

/// The WAL is checkpointed at this size. From four times that, the checkpoint waits for readers,
/// and a file that grew larger is cut back.
const CHECKPOINT_BYTES: i32 = 2 << 20;

/// How long a checkpoint may hold writers up while it waits for readers.
const PATIENCE: Duration = Duration::from_millis(10);

pub struct Wal {
    /// Its length in pages after this connection's last commit.
    pages: Arc<AtomicI32>,
    step: i32,
    /// The length at which to wait for readers next.
    insist_at: i32,
    pub truncated: Instant,
}

impl Wal {
    /// Replaces the connection's automatic checkpoints.
    pub fn take_over(connection: &mut Connection) -> Result<Self> {
        pragma::<i64>(connection, &format!("journal_size_limit = {}", 4 * CHECKPOINT_BYTES))?;
        let step = CHECKPOINT_BYTES / pragma::<i32>(connection, "page_size")?;
        let pages = Arc::new(AtomicI32::new(0));
        let seen = pages.clone();
        let hook = move |_: &mut _, length| {
            seen.store(length, Ordering::Relaxed);
            Ok(())
        };
        connection.wal_hook(Some(hook)).map_err(translate)?;
        Ok(Self { pages, step, insist_at: 4 * step, truncated: Instant::now() })
    }

    pub fn keep_short(&mut self, connection: &Connection) -> Result<()> {
        let pages = self.pages.swap(0, Ordering::Relaxed);
        if pages >= self.insist_at {
            // A reader that outlasts this is tried again later, not at every commit.
            // After a huge transaction, its own caller pays for giving the space back, not the next.
            let restarted = insist(connection, if pages > 8 * self.step { "TRUNCATE" } else { "RESTART" })?;
            self.insist_at = if restarted { 4 * self.step } else { pages.saturating_add(self.step) };
        } else if pages >= self.step {
            checkpoint(connection, "PASSIVE")?;
        } else if pages > 0 {
            self.insist_at = 4 * self.step;
        }
        Ok(())
    }

    /// Empties the WAL, and with it the last copy of erased text. False if a reader was in the way.
    pub fn truncate(&mut self, connection: &Connection) -> Result<bool> {
        let truncated = insist(connection, "TRUNCATE")?;
        if truncated {
            self.truncated = Instant::now();
        }
        Ok(truncated)
    }
}

/// Copies what it can while others write, and only then waits for them.
fn insist(connection: &Connection, mode: &str) -> Result<bool> {
    checkpoint(connection, "PASSIVE")?;
    connection.busy_timeout(PATIENCE).map_err(translate)?;
    let result = checkpoint(connection, mode);
    connection.busy_timeout(Duration::ZERO).map_err(translate)?;
    Ok(result?.0)
}

/// Whether the checkpoint got its way, and how many pages the WAL has.
pub fn checkpoint(connection: &Connection, mode: &str) -> Result<(bool, i64)> {
    let read = |row: &rusqlite::Row<'_>| row.get(0).ok().map(|busy: bool| !busy).zip(row.get(1).ok());
    Ok(query(connection, &format!("PRAGMA wal_checkpoint({mode})"), (), |row| Ok(read(row)))?.pop().unwrap_or_default())
}
