//! Checkpoints, which keep the WAL short.
//!
//! SQLite's own never wait for readers, so readers that always overlap would let the WAL grow for
//! ever. They also run beside other connections' commits, which before SQLite 3.51.3 can corrupt
//! the file. Those here copy pages only under the write lock, and the one that SQLite makes at the
//! last close excludes every other connection.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, InterruptHandle};

use super::connect::pragma;
use super::errors::translate;
use super::files::Files;
use super::wal_sync::WalSync;
use crate::error::{Cause, Error, Result};
use crate::sys::wal_hook;

/// The WAL is checkpointed at this size. A file that grew to four times that is cut back.
const CHECKPOINT_BYTES: i32 = 2 << 20;

/// How long a checkpoint may hold writers up while it waits for readers.
pub const PATIENCE: Duration = Duration::from_millis(10);

pub struct Wal {
    pub sync: Arc<WalSync>,
    /// Its length in pages after this connection's last commit.
    pages: i32,
    /// That length when it was last looked at.
    seen: i32,
    step: i32,
    /// The length at which to checkpoint next.
    due_at: i32,
    /// Whether the WAL may have started again since this connection last wrote page 1 to it.
    pub needs_stamp: bool,
    pub truncated: Instant,
}

impl Wal {
    /// Replaces the connection's automatic checkpoints.
    pub fn take_over(connection: &Connection, files: &Files) -> Result<Self> {
        pragma::<i64>(connection, &format!("journal_size_limit = {}", 4 * CHECKPOINT_BYTES))?;
        // Other connections checkpoint by themselves at 1,000 pages, and not under the write lock.
        let step = (CHECKPOINT_BYTES / pragma::<i32>(connection, "page_size")?).min(900);
        wal_hook::install(connection);
        let sync = Arc::new(WalSync::open(files)?);
        Ok(Self { sync, pages: 0, seen: 0, step, due_at: step, needs_stamp: true, truncated: Instant::now() })
    }

    /// Commits the open transaction, and notes how long that made the WAL.
    pub fn commit(&mut self, connection: &Connection) -> Result<()> {
        if self.needs_stamp {
            stamp(connection)?;
        }
        // The comment keeps a lender's `prepare_cached("COMMIT")` from finding this statement.
        let commit = || {
            let committed = connection.prepare_cached("COMMIT -- midturn").and_then(|mut commit| commit.execute(()));
            committed.map_err(|error| match error.sqlite_error_code() {
                // Only the caller's SQL has deferred constraints.
                Some(ErrorCode::ConstraintViolation) => Error::AckWith(Cause::new(error)),
                _ => translate(error),
            })
        };
        // SQLite syncs the header of a WAL that starts again.
        let pages = wal_hook::pages_after(|| if self.needs_stamp { self.sync.around(commit) } else { commit() })?;
        (self.pages, self.needs_stamp) = (pages.unwrap_or(self.pages), false);
        Ok(())
    }

    /// Notes what the last commit made of the WAL, and says whether a checkpoint is due.
    pub fn is_due(&mut self) -> bool {
        let pages = std::mem::take(&mut self.pages);
        if (1..=self.seen).contains(&pages) {
            (self.needs_stamp, self.due_at) = (true, self.step);
        }
        self.seen = if pages > 0 { pages } else { self.seen };
        pages >= self.due_at
    }

    /// Checkpoints, so that the next commit starts the WAL again.
    pub fn restart(&mut self, connection: &mut Connection, deadline: Instant) -> Result<()> {
        // After a huge transaction, its own caller pays for giving the space back, not the next.
        let mode = if self.seen > 8 * self.step { "TRUNCATE" } else { "RESTART" };
        if self.sync.around(|| checkpoint(connection, mode, deadline))? {
            (self.seen, self.needs_stamp, self.due_at) = (0, true, self.step);
        } else {
            // A reader that outlasts this is tried again later, not at every commit.
            self.due_at = self.seen.saturating_add(self.step / 2);
        }
        Ok(())
    }

    /// Empties the WAL, and with it the last copy of erased text, unless another connection is in the way.
    /// Says whether it did.
    pub fn truncate(&mut self, connection: &mut Connection, deadline: Instant) -> Result<bool> {
        let is_empty = self.sync.around(|| checkpoint(connection, "TRUNCATE", deadline))?;
        if is_empty {
            (self.seen, self.needs_stamp, self.due_at, self.truncated) = (0, true, self.step, Instant::now());
        }
        Ok(is_empty)
    }
}

/// Writes page 1 as it is, in the open transaction. That puts the change counter into the WAL, by
/// which `header` tells whether the WAL fits a database.
fn stamp(connection: &Connection) -> Result<()> {
    let version = pragma::<i32>(connection, "user_version")?;
    connection.pragma_update(None, "user_version", version).map_err(translate)
}

thread_local! {
    /// The checkpoint that this thread runs, and how long it may still wait. A busy handler is a plain function.
    static RUNNING: RefCell<Option<(InterruptHandle, Duration)>> = const { RefCell::new(None) };
}

/// Checkpoints in a mode that takes the write lock, and says whether that was done. It waits for others
/// as long as there is until `deadline`. Its own syncs do not count, or on a slow disk it would never wait.
pub fn checkpoint(connection: &mut Connection, mode: &str, deadline: Instant) -> Result<bool> {
    connection.busy_handler(Some(wait_or_interrupt as fn(i32) -> bool)).map_err(translate)?;
    RUNNING.set(Some((connection.get_interrupt_handle(), deadline.saturating_duration_since(Instant::now()))));
    let was_busy = connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), (), |row| row.get::<_, bool>(0));
    RUNNING.set(None);
    connection.busy_timeout(Duration::ZERO).map_err(translate)?;
    match was_busy {
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::OperationInterrupted) => Ok(false),
        was_busy => Ok(!was_busy.map_err(translate)?),
    }
}

/// When a busy handler gives up on the write lock, SQLite checkpoints without it. The interrupt
/// stops it before the first page.
fn wait_or_interrupt(_: i32) -> bool {
    RUNNING.with_borrow_mut(|running| {
        let Some((connection, left)) = running else { return false };
        if left.is_zero() {
            connection.interrupt();
            return false;
        }
        let began = Instant::now();
        std::thread::sleep(Duration::from_micros(100).min(*left));
        *left = left.saturating_sub(began.elapsed());
        true
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_copies_nothing_while_another_connection_writes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.db");
        let [mut ours, other] = [(); 2].map(|()| Connection::open(&path).unwrap());
        ours.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT zeroblob(50000)").unwrap();
        let length = || path.metadata().unwrap().len();
        let before = length();

        other.execute_batch("BEGIN IMMEDIATE").unwrap();
        assert!(!checkpoint(&mut ours, "RESTART", Instant::now() + PATIENCE).unwrap());
        assert_eq!(length(), before);
        other.execute_batch("COMMIT").unwrap();
        assert!(checkpoint(&mut ours, "RESTART", Instant::now()).unwrap());
        assert!(length() > before);
    }
}
