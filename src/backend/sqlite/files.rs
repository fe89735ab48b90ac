//! The files of an open database, and whether they are still where they were.
//!
//! SQLite goes on committing into a file that was deleted or moved, and reports success.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::errors::from_io;
use super::stat::{Identity, Parent, stat};
use crate::error::{Error, Result};
use crate::sync::lock;

/// A full check is trusted for this long, so that a tight loop does not pay for one at each call.
const RECENTLY: Duration = Duration::from_millis(1);

pub struct Files {
    pub database: PathBuf,
    pub wal: PathBuf,
    /// Where the lock files live.
    pub folder: PathBuf,
    pub parent: Parent,
    identities: [(PathBuf, Identity); 3],
    checked: Mutex<Option<Instant>>,
}

#[derive(Clone, Copy, Default)]
pub struct Lengths {
    pub database: u64,
    pub wal: u64,
}

impl Files {
    /// Notes the files of a database that is open in WAL mode.
    pub fn note(database: PathBuf) -> Result<Self> {
        let identify = |suffix| {
            let path = beside(&database, suffix);
            match stat(&path) {
                Ok((identity, _)) => Ok((path, identity)),
                Err(error) => Err(from_io(&format!("look at {}", path.display()), error)),
            }
        };
        Ok(Self {
            identities: [identify("")?, identify("-wal")?, identify("-shm")?],
            wal: beside(&database, "-wal"),
            folder: beside(&database, "-midturn"),
            parent: Parent::of(&database).map_err(|error| from_io("open the database's folder", error))?,
            database,
            checked: Mutex::new(None),
        })
    }

    /// Fails if a path no longer leads to the file that was opened.
    pub fn check(&self) -> Result<Lengths> {
        self.length(&self.identities[2], stat)?;
        self.lengths(stat)
    }

    /// As [`Self::check`], except that the two files which hold data are looked at every time.
    pub fn check_before_write(&self) -> Result<Lengths> {
        self.check_lately()?;
        self.lengths(|path| self.parent.stat(path))
    }

    fn lengths(&self, stat: impl Fn(&Path) -> io::Result<(Identity, u64)>) -> Result<Lengths> {
        Ok(Lengths {
            database: self.length(&self.identities[0], &stat)?,
            wal: self.length(&self.identities[1], &stat)?,
        })
    }

    fn length(
        &self,
        (path, identity): &(PathBuf, Identity),
        stat: impl Fn(&Path) -> io::Result<(Identity, u64)>,
    ) -> Result<u64> {
        match stat(path) {
            Ok((found, length)) if found == *identity => Ok(length),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(from_io("look at the database", error)),
            _ => {
                *lock(&self.checked) = None;
                Err(Error::FileMoved(path.clone()))
            }
        }
    }

    /// Opens or creates a file in the folder of lock files, and the folder too.
    pub fn open_in_folder(&self, name: &str) -> Result<File> {
        let path = self.folder.join(name);
        let create = || {
            match fs::create_dir(&self.folder) {
                Ok(()) => self.share(&File::open(&self.folder), true),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(error),
            }
            match private().create_new(true).open(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => private().open(&path),
                created => {
                    self.share(&created, false);
                    created
                }
            }
        };
        create().map_err(|error| from_io(&format!("create {}", path.display()), error))
    }

    /// Gives a new file the database's owner and permissions, as SQLite does for its own, so that
    /// an operator's `sudo` does not lock the agent out. Only root can give a file away, so failure
    /// is normal.
    #[cfg(unix)]
    fn share(&self, file: &io::Result<File>, is_folder: bool) {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

        if let (Ok(file), Ok(database)) = (file, fs::metadata(&self.database)) {
            let mode = database.mode() & 0o666;
            let searchable = if is_folder { (mode & 0o444) >> 2 } else { 0 };
            let _ = file.set_permissions(fs::Permissions::from_mode(mode | searchable));
            let _ = fchown(file, Some(database.uid()), Some(database.gid()));
        }
    }

    #[cfg(not(unix))]
    fn share(&self, _: &io::Result<File>, _: bool) {}

    pub fn check_lately(&self) -> Result<()> {
        let now = Instant::now();
        if lock(&self.checked).is_none_or(|checked| now.duration_since(checked) > RECENTLY) {
            self.check()?;
            *lock(&self.checked) = Some(now);
        }
        Ok(())
    }
}

pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Options for writing a file that, if it is created, only its user may open.
pub fn private() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}
