//! An owner is alive exactly as long as it holds the lock on its file. The operating system drops
//! that lock when the process dies, and no child inherits it.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::errors::from_io;
use super::files::Files;
use crate::error::Result;
use crate::repository::OwnerId;
use crate::sync::lock;
use crate::sys::fork::Unshared;

const PREFIX: &str = "owner-";

pub struct Owners {
    files: Arc<Files>,
    own: Mutex<Option<Held>>,
}

struct Held {
    id: OwnerId,
    path: PathBuf,
    file: Unshared<File>,
}

impl Owners {
    pub fn new(files: Arc<Files>) -> Self {
        Self { files, own: Mutex::new(None) }
    }

    /// This repository's id: a new one at first use, or if its file was deleted. Call
    /// it under the write lock, or a sweep could delete the file before it is locked.
    pub fn own(&self) -> Result<OwnerId> {
        let mut own = lock(&self.own);
        let is_gone = |path| self.files.parent.stat(path).is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if let Some(held) = own.as_ref().filter(|held| !is_gone(&held.path)) {
            return Ok(held.id);
        }
        self.sweep();
        loop {
            let id = OwnerId::random()?;
            let file = self.files.open_in_folder(&name(id))?;
            match file.try_lock() {
                Ok(()) => return Ok(own.insert(Held { id, path: self.files.folder.join(name(id)), file }).id),
                // Somebody is probing the new file. Taking another is sure not to wait.
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(from_io("lock the owner's file", error)),
            }
        }
    }

    pub fn is_alive(&self, owner: OwnerId) -> bool {
        let is_own = lock(&self.own).as_ref().is_some_and(|held| held.id == owner);
        is_own || is_locked(&self.files.folder.join(name(owner)))
    }

    /// Deletes the files of the dead. Call it under the write lock.
    pub fn sweep(&self) {
        for path in fs::read_dir(&self.files.folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if is_owner_file(&path) && !is_locked(&path) {
                let _ = fs::remove_file(path);
            }
        }
    }
}

fn name(owner: OwnerId) -> String {
    format!("{PREFIX}{:016x}", owner.0)
}

pub fn is_owner_file(path: &Path) -> bool {
    path.file_name().and_then(|name| name.to_str()).is_some_and(|name| name.starts_with(PREFIX))
}

/// Probes with a shared lock, so that two probes do not see each other. In doubt, says yes.
pub fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => match file.try_lock_shared() {
            Ok(()) => file.unlock().is_err(),
            Err(TryLockError::WouldBlock | TryLockError::Error(_)) => true,
        },
        Err(error) => error.kind() != ErrorKind::NotFound,
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        // Closing is not enough while a child between `vfork` and `exec` shares the file.
        let _ = self.file.unlock();
    }
}
