//! The files of an open database, and whether they are still where they were.
//!
//! SQLite goes on committing into a file that was deleted or moved, and reports success.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::disk::{beside, private, share, share_group};
use super::errors::from_io;
use super::header::{self, Header};
use super::stat::{Identity, Parent, stat};
use super::xattr;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::sys::fork::Unshared;
use crate::sys::locks::{Handle, Kind};

/// A full check is trusted for this long, so that a tight loop does not pay for one at each call.
const RECENTLY: Duration = Duration::from_millis(1);

/// No stream of commits raises the change counter faster than once in this time.
const MICROS_PER_CHANGE: u128 = 5;

/// However long ago the last check was, a counter that has moved further than this is another file's.
const MOST_CHANGES: u128 = 1 << 28;

pub struct Files {
    pub database: PathBuf,
    pub wal: PathBuf,
    /// Where the lock files live.
    pub folder: PathBuf,
    pub parent: Parent,
    identities: [(PathBuf, Identity); 3],
    checked: Mutex<Option<Instant>>,
    counter: Mutex<Option<Counter>>,
    index: Handle,
    main: Handle,
}

/// The database's change counter at the last check.
#[derive(Clone, Copy)]
struct Counter {
    value: u32,
    /// Each frame that was in the WAL may raise it by one at a checkpoint.
    frames: u64,
    read_at: Instant,
}

impl Counter {
    /// Whether commits and checkpoints since then can explain this value.
    fn can_reach(self, value: u32) -> bool {
        let commits = self.read_at.elapsed().as_micros() / MICROS_PER_CHANGE + 1;
        u128::from(value.wrapping_sub(self.value)) <= (commits + u128::from(self.frames)).min(MOST_CHANGES)
    }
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
        let adopt = |suffix, kind| {
            let path = beside(&database, suffix);
            let handle = Handle::open(&path, kind).and_then(|handle| handle.adopt().map(|()| handle));
            handle.map_err(|error| from_io(&format!("lock {}", path.display()), error))
        };
        share_group(&database);
        Ok(Self {
            main: adopt("", Kind::Database)?,
            index: adopt("-shm", Kind::WalIndex)?,
            counter: Mutex::new(None),
            identities: [identify("")?, identify("-wal")?, identify("-shm")?],
            wal: beside(&database, "-wal"),
            folder: beside(&database, "-midturn"),
            parent: Parent::of(&database).map_err(|error| from_io("open the database's folder", error))?,
            database,
            checked: Mutex::new(None),
        })
    }

    /// Fails if a path no longer leads to the file that was opened, or the database was overwritten.
    pub fn check(&self) -> Result<Lengths> {
        self.length(&self.identities[2], stat)?;
        let lengths = self.lengths(stat)?;
        match self.is_same_database().map_err(|error| from_io("read the database", error))? {
            Some(false) => Err(self.moved(&self.database)),
            _ => Ok(lengths),
        }
    }

    /// As [`Self::check`], and notes the change counter on the WAL. Call it after a checkpoint.
    pub fn mark_wal(&self) -> Result<Lengths> {
        self.check().inspect(|_| xattr::set_counter(&self.wal, self.change_counter()))
    }

    /// Whether the open database still holds what SQLite wrote there, as far as its header shows.
    pub fn has_same_contents(&self) -> bool {
        matches!(self.is_same_database(), Ok(Some(true)))
    }

    /// Whether the header follows from the last one that was seen. `None` if there is no header.
    fn is_same_database(&self) -> io::Result<Option<bool>> {
        let mut last = lock(&self.counter);
        let (read_at, frames) = (Instant::now(), header::frames_in_wal(self.index.file())?);
        let Some(header) = Header::read(self.main.file())? else { return Ok(None) };
        let is_same = header.is_wal_mode && header.counter.zip(*last).is_none_or(|(now, last)| last.can_reach(now));
        if is_same {
            *last = header.counter.map(|value| Counter { value, frames, read_at }).or(*last);
        }
        Ok(Some(is_same))
    }

    pub fn change_counter(&self) -> u32 {
        lock(&self.counter).map_or(0, |counter| counter.value)
    }

    pub fn frames_in_wal(&self) -> Result<u64> {
        header::frames_in_wal(self.index.file()).map_err(|error| from_io("read the WAL's index", error))
    }

    /// Whether the database has lost its name, but still has another.
    pub fn was_renamed(&self) -> bool {
        #[cfg(unix)]
        if self.main.file().metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::nlink(&file) == 0) {
            return false;
        }
        self.length(&self.identities[0], stat).is_err()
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
            _ => Err(self.moved(path)),
        }
    }

    fn moved(&self, path: &Path) -> Error {
        *lock(&self.checked) = None;
        Error::FileMoved(path.to_owned())
    }

    /// Opens or creates a file in the folder of lock files, and the folder too. The name may have one subfolder.
    pub fn open_in_folder(&self, name: &str) -> Result<Unshared<File>> {
        let path = self.folder.join(name);
        let create = || {
            for folder in [&*self.folder].into_iter().chain(path.parent()) {
                match fs::create_dir(folder) {
                    Ok(()) => drop(File::open(folder).map(|folder| share(&folder, &self.database, true))),
                    Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                    Err(error) => return Err(error),
                }
            }
            match Unshared::open(|| private().create_new(true).open(&path)) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Unshared::open(|| private().open(&path)),
                created => created.inspect(|file| share(file, &self.database, false)),
            }
        };
        create().map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied if self.folder.exists() => Error::storage(format!(
                "{} and all that is in it need the database's group and permissions: {error}",
                self.folder.display()
            )),
            _ => from_io(&format!("create {}", path.display()), error),
        })
    }

    pub fn check_lately(&self) -> Result<()> {
        let now = Instant::now();
        if lock(&self.checked).is_none_or(|checked| now.duration_since(checked) > RECENTLY) {
            self.check()?;
            *lock(&self.checked) = Some(now);
        }
        Ok(())
    }
}
