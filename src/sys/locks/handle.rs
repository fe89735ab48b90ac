//! What the rest of the crate holds while it uses one of SQLite's locked files.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_UNLCK, F_WRLCK, c_int};

use super::Kind;
use super::hooks::{install, lock};
use super::table::{Id, Range, SQLITE_BYTES, table};
use crate::sys::fork::Process;

/// The byte of the opening lock, just past those that SQLite locks.
const OPENING: Range = (SQLITE_BYTES.1 + 1, 1);

/// Creates a file and closes it.
pub fn create(options: &OpenOptions, path: &Path) -> io::Result<()> {
    options.open(path).map(drop)
}

/// A database or a `-shm` file on which SQLite takes OFD locks, from now until the last handle and
/// the last connection are closed. Dropping it costs nobody a lock.
pub struct Handle {
    id: Id,
    /// `None` only while it is dropped.
    file: Option<Arc<File>>,
    process: Process,
    is_opening: bool,
}

impl Handle {
    pub fn open(path: &Path, kind: Kind) -> io::Result<Self> {
        install()?;
        let mut table = table();
        let (id, entry) = table.enter(path, kind, None)?;
        Ok(Self { id, file: Some(entry.data.clone()), process: Process::current(), is_opening: false })
    }

    pub fn file(&self) -> &File {
        self.file.as_ref().expect("present until dropped")
    }

    /// Whether any connection, in this process or another, holds a lock on the file.
    pub fn is_locked(&self) -> bool {
        lock(self.file().as_raw_fd(), F_OFD_GETLK, F_WRLCK, SQLITE_BYTES).is_ok_and(|kind| kind != c_int::from(F_UNLCK))
    }

    /// Takes the opening lock until this handle is dropped, unless another handle has it. The lock
    /// is on the file itself, so it also excludes those who know the file by another name.
    pub fn try_lock_opening(&mut self) -> bool {
        if let Some(entry) = table().files.get_mut(&self.id).filter(|entry| !entry.is_opening) {
            let locked = lock(entry.locks.as_raw_fd(), F_OFD_SETLK, F_WRLCK, OPENING);
            entry.is_opening = !locked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
            self.is_opening = entry.is_opening;
        }
        self.is_opening
    }

    /// Takes over the POSIX locks of connections on this SQLite that had the file open first. Call
    /// it while a connection has the file open in WAL mode, since that tells which locks they are.
    pub fn adopt(&self) -> io::Result<()> {
        if table().files.get(&self.id).is_some_and(|entry| !entry.has_ofd_locks) {
            tracing::warn!("this system has no OFD locks, so the process must not open the database as a plain file");
        }
        table().files.get_mut(&self.id).map_or(Ok(()), |entry| entry.adopt())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.file = None;
        let mut table = table();
        if let Some(entry) = table.files.get_mut(&self.id).filter(|_| !self.process.is_parent()) {
            if self.is_opening {
                entry.is_opening = false;
                let _ = lock(entry.locks.as_raw_fd(), F_OFD_SETLK, F_UNLCK, OPENING);
            }
            entry.users = entry.users.saturating_sub(1);
            table.close_unused();
        }
    }
}
