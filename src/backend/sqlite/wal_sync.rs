//! Syncing the WAL outside the write lock.
//!
//! SQLite would sync each commit while it still has the lock. Here it commits without that, and the
//! WAL is synced afterwards, so that other writers can go on and one sync covers all commits before it.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, Once};

use super::disk;
use super::errors::from_io;
use super::files::Files;
use crate::error::{Error, Result};
use crate::sync::lock;

pub struct WalSync {
    /// It is open from the start, since Linux reports a lost write only to descriptors that were.
    file: File,
    path: PathBuf,
    folder_synced: Once,
    /// Each sync holds this, because the system may report a failure to only one of two that overlap.
    syncing: Mutex<()>,
    has_failed: AtomicBool,
}

impl WalSync {
    pub fn open(files: &Files) -> Result<Self> {
        let file = disk::private().read(true).open(&files.wal).map_err(|error| from_io("open the WAL", error))?;
        Ok(Self {
            file,
            path: files.wal.clone(),
            folder_synced: Once::new(),
            syncing: Mutex::new(()),
            has_failed: AtomicBool::new(false),
        })
    }

    /// Makes every commit so far durable, whichever process made it.
    pub fn sync(&self) -> Result<()> {
        self.around(|| sync_data(&self.file).map_err(|_| Error::SyncFailed))?;
        // Whoever created the WAL may not have lived to do this. As in SQLite, it may fail, since some
        // file systems cannot sync a folder.
        self.folder_synced.call_once(|| drop(disk::sync_folder_of(&self.path)));
        Ok(())
    }

    /// Writes the WAL over itself, so that the next sync covers all of it. Call it under the write lock.
    ///
    /// After a failed sync the system shows data that is not on the disk, and never writes it. A power
    /// cut would then undo every commit that follows that hole.
    pub fn rewrite(&self) -> Result<()> {
        let (mut buffer, mut at) = (vec![0; 1 << 16], 0);
        let failed = |error| from_io("rewrite the WAL", error);
        while let length @ 1.. = disk::read_at(&self.file, &mut buffer, at).map_err(failed)? {
            disk::write_at(&self.file, &buffer[..length], at).map_err(failed)?;
            at += length as u64;
        }
        Ok(())
    }

    /// Runs work that syncs the WAL, such as a checkpoint, and remembers if that sync fails.
    pub fn around<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _alone = lock(&self.syncing);
        let result = self.check().and_then(|()| work());
        self.has_failed.fetch_or(matches!(result, Err(Error::SyncFailed)), Ordering::SeqCst);
        result
    }

    /// Fails once any sync has. A later one could succeed, although the system has dropped the data.
    pub fn check(&self) -> Result<()> {
        if self.has_failed.load(Ordering::SeqCst) { Err(Error::SyncFailed) } else { Ok(()) }
    }
}

fn sync_data(file: &File) -> io::Result<()> {
    let synced = file.sync_data();
    // There that is `F_FULLFSYNC`, which not every file system has.
    #[cfg(target_vendor = "apple")]
    if let Err(Some(libc::ENOTSUP | libc::ENOTTY | libc::EINVAL)) = synced.as_ref().map_err(io::Error::raw_os_error) {
        return Ok(rustix::fs::fsync(file)?);
    }
    synced
}
