//! The tables, and all the SQL that reads and writes them. The modules beside this one look after the files.

mod changes;
mod check;
mod codec;
mod history;
mod log;
mod read;
pub mod schema;
mod search;
mod user_sql;
mod write;

use rusqlite::Connection;

pub use self::changes::Cursor;
pub use self::check::check;
pub use self::user_sql::Fence;
use self::write::Writing;
use super::owners::Owners;
use crate::error::Result;
use crate::repository::{ReadTx, Topic, WriteTx};

/// A transaction on a reading connection, or on the one that is [`Writing`].
struct Transaction<'a, C> {
    connection: C,
    owners: &'a Owners,
    /// The highest sequence that was ever used, once the settings have been read.
    last_sequence: Option<u64>,
}

/// What the work of a write transaction came to.
#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    RollBack,
    /// With whom to wake in other processes after the commit. [`Topic::Contexts`] wakes followers too.
    Commit(Option<Topic>),
}

/// Runs `work` in the read transaction that `connection` has begun.
pub fn read(connection: &Connection, owners: &Owners, work: &mut dyn FnMut(&mut dyn ReadTx)) {
    work(&mut Transaction { connection, owners, last_sequence: None });
}

/// Runs `work` in the write transaction that `connection` has begun.
pub fn write(
    connection: &mut Connection,
    fence: &mut Fence,
    owners: &Owners,
    work: &mut dyn FnMut(&mut dyn WriteTx) -> bool,
) -> Result<Written> {
    let connection = Writing { connection, fence, wakes: None };
    let mut transaction = Transaction { connection, owners, last_sequence: None };
    Ok(if work(&mut transaction) { Written::Commit(transaction.connection.wakes) } else { Written::RollBack })
}
