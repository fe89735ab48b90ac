//! The same calls for systems on which SQLite's locks are left as they are.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::Kind;
use crate::sync::lock;

/// On Unix, closing a file drops the process's locks on it, so each stays open until it is deleted.
static OPEN: Mutex<Vec<Arc<File>>> = Mutex::new(Vec::new());

/// Creates a file, and closes it before another thread can open it.
pub fn create(options: &OpenOptions, path: &Path) -> io::Result<()> {
    let _open = lock(&OPEN);
    options.open(path).map(drop)
}

/// A database or a `-shm` file. Dropping it costs nobody a lock.
pub struct Handle(Arc<File>);

impl Handle {
    #[cfg(unix)]
    pub fn open(path: &Path, _: Kind) -> io::Result<Self> {
        use std::os::unix::fs::MetadataExt;

        let (mut open, wanted) = (lock(&OPEN), path.metadata()?);
        open.retain(|file| !file.metadata().is_ok_and(|found| found.nlink() == 0));
        let is_wanted = |found: std::fs::Metadata| (found.dev(), found.ino()) == (wanted.dev(), wanted.ino());
        if let Some(file) = open.iter().find(|file| file.metadata().is_ok_and(is_wanted)) {
            return Ok(Self(file.clone()));
        }
        let file = Arc::new(File::options().read(true).write(true).open(path)?);
        open.push(file.clone());
        Ok(Self(file))
    }

    #[cfg(not(unix))]
    pub fn open(path: &Path, _: Kind) -> io::Result<Self> {
        File::options().read(true).write(true).open(path).map(|file| Self(Arc::new(file)))
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Nothing is known of locks here. Windows itself refuses to move a file that SQLite has open.
    pub fn is_locked(&self) -> bool {
        false
    }

    pub fn try_lock_opening(&mut self) -> bool {
        true
    }

    pub fn adopt(&self) -> io::Result<()> {
        Ok(())
    }
}
