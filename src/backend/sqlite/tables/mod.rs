//! The tables, and all the SQL that reads and writes them. The modules beside this one look after the files.

mod changes;
mod check;
mod codec;
mod read;
pub mod schema;
mod search;
mod user_sql;
mod write;

use rusqlite::Connection;

pub use self::changes::Cursor;
pub use self::check::check;
use self::read::Tx;
pub use self::user_sql::Fence;
use self::write::Session;
use super::owners::Owners;
use super::sql::run;
use crate::error::Result;
use crate::repository::{ReadTx, WriteTx};

/// What the work of a write transaction came to.
#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    RollBack,
    Commit,
    /// Other processes' waiters should be woken after the commit.
    CommitAndNotify,
}

/// Runs `work` in the read transaction that `connection` has begun.
pub fn read(connection: &Connection, owners: &Owners, work: &mut dyn FnMut(&mut dyn ReadTx)) {
    work(&mut Tx::new(connection, owners));
}

/// Runs `work` in the write transaction that `connection` has begun.
pub fn write(
    connection: &mut Connection,
    fence: &mut Fence,
    owners: &Owners,
    syncs: bool,
    work: &mut dyn FnMut(&mut dyn WriteTx) -> bool,
) -> Result<Written> {
    let changes = connection.total_changes();
    let mut tx = Tx::new(Session::new(connection, fence, None), owners);
    if !work(&mut tx) {
        return Ok(Written::RollBack);
    }
    tx.store_counts()?;
    let session = tx.connection;
    changes::record(&session, &session.announced)?;
    // A commit with no change does not sync, yet what it saw may be a dead process's last write,
    // which never reached the disk.
    if syncs && session.total_changes() == changes {
        run(&session, "UPDATE midturn_settings SET syncs = syncs + 1", ())?;
    }
    Ok(if session.inserted || !session.announced.is_empty() { Written::CommitAndNotify } else { Written::Commit })
}
