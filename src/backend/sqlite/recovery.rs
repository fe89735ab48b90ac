//! Pairing a database with the right WAL before SQLite sees either.
//!
//! SQLite goes by names alone. It deletes a WAL that it finds beside an empty database, replays one
//! over a database that was replaced, and gives a file with two names two WALs. Here a WAL that
//! does not belong is renamed, never deleted, and one that was left behind is fetched.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::disk::{self, beside};
use super::errors::from_io;
use super::header::{Fit, Header, fit};
use super::stat::{is_mount_point, stat};
use super::xattr;
use crate::error::{Error, Result};
use crate::model::random;
use crate::sys::locks::{Handle, Kind};

/// A database that no other midturn is opening or restoring, for as long as this lives.
pub struct Opening<'a> {
    path: &'a Path,
    pub database: Handle,
}

/// Why a database cannot be opened at the moment. A connection that is just opening or closing can
/// look the same, so this is final only if it lasts.
pub struct InUse(pub &'static str);

const OTHER_NAME: &str = "it is open elsewhere under another name, or without its -shm file; \
    close it there first, or use that name";
const REPLACED: &str = "it or its -wal file was replaced or deleted while in use; \
    close it in every process, and then open it again";

impl<'a> Opening<'a> {
    /// Takes the opening lock on the file at a canonical path, or fails with [`Error::Busy`].
    pub fn begin(path: &'a Path) -> Result<Self> {
        if is_mount_point(path) {
            return Err(Error::storage("it is mounted without its folder, where its WAL is; mount the folder instead"));
        }
        let identity = || stat(path).map(|(identity, _)| identity).ok();
        let before = identity();
        let mut database = Handle::open(path, Kind::Database).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::Busy,
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                Error::storage(format!("the file is read-only, or another user's: {error}"))
            }
            _ => from_io("open the file", error),
        })?;
        // A restore may have put another file in its place meanwhile.
        if database.try_lock_opening() && identity() == before { Ok(Self { path, database }) } else { Err(Error::Busy) }
    }

    /// Whether any connection has the file open, or a file that had its name.
    pub fn is_in_use(&self) -> bool {
        is_index_locked(self.path) || self.database.is_locked()
    }

    /// Leaves beside the database the WAL that belongs to it, if there is one, and no other.
    pub fn pair_with_wal(&self) -> Result<Result<(), InUse>> {
        let failed = |error| from_io("recover its WAL", error);
        let (wal, file) = (beside(self.path, "-wal"), self.database.file());
        // A connection locks the database before the index, and unlocks it after.
        let (is_index_locked, is_locked) = (is_index_locked(self.path), self.database.is_locked());
        let (header, is_empty) = (Header::read(file).map_err(failed)?, file.metadata().map_err(failed)?.len() == 0);
        let (fit, id, wal_id) = (fit(&wal, self.path, file).map_err(failed)?, xattr::id(self.path), xattr::id(&wal));
        let is_wal_mode = header.is_some_and(|header| header.is_wal_mode);
        let is_foreign = fit == Fit::Foreign || id.zip(wal_id).is_some_and(|(id, wal_id)| id != wal_id);
        let has_moved = xattr::last_path(self.path).is_some_and(|last| last != self.path);

        if header.is_none() && !is_empty && fit != Fit::Empty {
            return Err(Error::storage("file is not a database"));
        }
        match (is_locked, is_index_locked) {
            (true, true) if is_foreign || !is_wal_mode || !wal.exists() => return Ok(Err(InUse(REPLACED))),
            (true, true) => return Ok(Ok(())),
            (true, false) if is_wal_mode && has_moved => return Err(Error::storage(OTHER_NAME)),
            (true, false) if is_wal_mode => return Ok(Err(InUse(OTHER_NAME))),
            // The WAL may fit this file, but those who use it will checkpoint it into another.
            (false, true) if is_wal_mode && !is_foreign => return Ok(Err(InUse(REPLACED))),
            _ => {}
        }

        if fit != Fit::Empty && !is_foreign {
            wal_id.inspect(|&wal_id| xattr::set_id(self.path, wal_id));
            return Ok(Ok(()));
        }
        if fit != Fit::Empty {
            // The WAL of a database that is elsewhere gets the name under which that will look for it.
            let name = wal_id.filter(|_| wal_id != id).map(|wal_id| kept_wal(self.path, wal_id));
            let name = name.filter(|name| !name.exists()).unwrap_or(kept_wal(self.path, random::uuid()?));
            fs::rename(&wal, &name).map_err(failed)?;
            tracing::warn!(kept = %name.display(), "a WAL did not belong to the database beside it, and was set aside");
        }
        if is_index_locked || (wal_id.is_some() && wal_id != id) {
            // Even an empty WAL has the earlier file's id, and those who still have that file open use it.
            remove_wal(self.path).map_err(failed)?;
        }
        if id.is_none() {
            return Ok(Ok(()));
        }
        let left_behind = wal_left_behind(self.path);
        match &left_behind {
            Some(left) if self::fit(left, self.path, file).map_err(failed)? == Fit::Fits => {
                fetch(left, &wal).map_err(|error| from_io(&format!("move {} beside it", left.display()), error))?;
            }
            // The file is a copy, or has started again, so no WAL of its past may ever be fetched for it.
            _ if left_behind.is_some() || has_moved || is_empty || is_foreign => {
                wal_id.map_or(Ok(()), |_| remove_wal(self.path)).map_err(failed)?;
                xattr::set_id(self.path, random::uuid()?);
                file.sync_all().map_err(failed)?;
            }
            _ => {}
        }
        Ok(Ok(()))
    }

    /// Marks the database and its WAL as a pair. Call it once a connection has both open.
    pub fn finish(self) -> Result<()> {
        let id = xattr::id(self.path).map_or_else(random::uuid, Ok)?;
        xattr::set_id(self.path, id);
        xattr::set_id(&beside(self.path, "-wal"), id);
        xattr::note_path(self.path);
        Ok(())
    }
}

/// The WAL that has the last commits of a database which nobody uses, wherever that WAL is.
pub fn wal_of(database: &Path) -> io::Result<Option<PathBuf>> {
    let wal = beside(database, "-wal");
    let is_anothers = xattr::id(database).zip(xattr::id(&wal)).is_some_and(|(id, wal_id)| id != wal_id);
    let has_any = stat(&wal).is_ok_and(|(_, length)| length > 0);
    let found = (has_any && !is_anothers).then_some(wal).or_else(|| wal_left_behind(database));
    Ok(match found {
        Some(wal) if fit(&wal, database, &File::open(database)?)? == Fit::Fits => Some(wal),
        _ => None,
    })
}

/// The WAL that a database had under its last name, unless a copy of it still has that name. Its
/// folder may have another path by now, or have had one in a container.
fn wal_left_behind(database: &Path) -> Option<PathBuf> {
    let (id, last) = (xattr::id(database)?, xattr::last_path(database)?);
    let identity = |path: &Path| stat(path).ok().map(|(identity, _)| identity);
    let is_copy = |last: &PathBuf| xattr::id(last) == Some(id) && identity(last) != identity(database);
    let wals = |last: PathBuf| {
        let in_place = (last != database && !is_index_locked(&last)).then(|| beside(&last, "-wal"));
        in_place.into_iter().chain([kept_wal(&last, id)])
    };
    let names = [database.with_file_name(last.file_name()?), last];
    names.into_iter().filter(|last| !is_copy(last)).flat_map(wals).find(|wal| xattr::id(wal) == Some(id))
}

fn is_index_locked(database: &Path) -> bool {
    Handle::open(&beside(database, "-shm"), Kind::WalIndex).is_ok_and(|index| index.is_locked())
}

fn kept_wal(database: &Path, id: uuid::Uuid) -> PathBuf {
    beside(database, &format!("-wal.{}", id.simple()))
}

/// Removes a WAL that is empty or is kept under another name, and its index.
pub fn remove_wal(database: &Path) -> io::Result<()> {
    ["-wal", "-shm"].iter().try_for_each(|suffix| match fs::remove_file(beside(database, suffix)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    })
}

/// Moves a WAL, to another file system if need be. It has its new name only once it is whole.
fn fetch(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            let partial = beside(to, ".partial");
            fs::copy(from, &partial)?;
            File::open(&partial)?.sync_all()?;
            fs::rename(&partial, to)?;
            disk::sync_folder_of(to)?;
            fs::remove_file(from)
        }
        result => result.and_then(|()| disk::sync_folder_of(to)),
    }
}
