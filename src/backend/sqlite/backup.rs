//! Making a backup, and putting one in the place of a database.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::disk::{self, beside};
use super::errors::{from_io, translate};
use super::recovery::{Opening, remove_wal, wal_of};
use super::{SqliteRepository, connect, header};
use crate::error::{Error, Result};
use crate::model::random;
use crate::repository::MessageQueueRepository;
use crate::sys::locks::{Handle, Kind};

/// How long a restore waits for a connection that may be about to close.
const PATIENCE: Duration = Duration::from_secs(1);

/// Copies the database, whose change counter is `counter`. The copy gets its name only once it is
/// whole and on the disk.
pub fn backup(connection: &Connection, counter: u32, to: &Path) -> Result<()> {
    let failed = |error| from_io(&format!("write {}", to.display()), error);
    if to.symlink_metadata().is_ok() {
        return Err(Error::Invalid(format!("{} already exists; a backup never overwrites", to.display())));
    }
    let database_of = |suffix| to.to_str()?.strip_suffix(suffix).map(Path::new);
    if ["-journal", "-wal", "-shm"].into_iter().filter_map(database_of).any(Path::exists) {
        return Err(Error::Invalid(format!("SQLite would take {} for a file of its own, and delete it", to.display())));
    }
    // An absolute path cannot be mistaken for a URI.
    let to = std::path::absolute(to).map_err(failed)?;
    let partial = partial_name(&to)?;
    let file = disk::private().create_new(true).open(&partial).map_err(failed)?;
    let copy = || {
        let name = partial.as_os_str().as_encoded_bytes();
        connection.execute("VACUUM INTO CAST(? AS TEXT)", [name]).map_err(translate)?;
        // A counter far from the original's keeps any WAL of the original from fitting the copy.
        let distance = (random::number()? as u32) >> 2 | 1 << 30;
        header::set_counter(&file, counter.wrapping_add(distance)).map_err(failed)?;
        file.sync_all().and_then(|()| fs::rename(&partial, &to)).map_err(failed)?;
        disk::sync_folder_of(&to).map_err(failed)
    };
    copy().inspect_err(|_| drop(fs::remove_file(&partial)))
}

pub fn restore(backup: &Path, to: &Path) -> Result<()> {
    let failed = |error| from_io(&format!("restore {}", to.display()), error);
    let workspace = partial_name(&fs::canonicalize(to).or_else(|_| std::path::absolute(to)).map_err(failed)?)?;
    let mut folder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folder, 0o700);
    folder.recursive(false).create(&workspace).map_err(failed)?;
    let restored = checked_copy(backup, &workspace).and_then(|copy| replace(to, &copy));
    let _ = fs::remove_dir_all(&workspace);
    restored
}

/// Checks a copy of the backup, so that the backup itself stays as it is, and gives a fresh copy of that.
fn checked_copy(backup: &Path, workspace: &Path) -> Result<PathBuf> {
    let refuse = |reason| Error::Open { location: backup.display().to_string(), reason, source: None };
    let source = connect::locate(backup, false).map_err(|error| connect::refusal(backup, error))?;
    // A backup may be read-only, and then nothing here can tell or needs to.
    let handle = Handle::open(&source, Kind::Database);
    // The lock of a file that was just closed lasts while any thread is starting a child process.
    let deadline = Instant::now() + PATIENCE;
    while handle.as_ref().is_ok_and(Handle::is_locked) {
        if Instant::now() >= deadline {
            return Err(refuse("it is in use, so a copy could be torn; make a backup of it, and restore that".into()));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let (unchecked, checked) = (workspace.join("unchecked"), workspace.join("checked"));
    let failed = |error| from_io(&format!("copy {}", backup.display()), error);
    for (file, suffix) in wal_of(&source).map_err(failed)?.map(|wal| (wal, "-wal")).into_iter().chain([(source, "")]) {
        let copy = |mut from: File| io::copy(&mut from, &mut File::create_new(beside(&unchecked, suffix))?);
        File::open(file).and_then(copy).map_err(failed)?;
    }
    let repository = SqliteRepository::options().create(false).open(&unchecked).map_err(|error| match error {
        Error::Open { reason, .. } => refuse(reason),
        error => error,
    })?;
    match repository.check()?.first() {
        Some(problem) => Err(refuse(format!("it is damaged ({problem}); use another backup"))),
        None => repository.backup(&checked).map(|()| checked),
    }
}

/// Gives the database and its WAL a second name, and then renames `copy` over the database. After
/// a crash the old WAL may still be beside the copy, which it does not fit.
fn replace(to: &Path, copy: &Path) -> Result<()> {
    let refuse = |error| connect::refusal(to, error);
    let (path, deadline) = (connect::locate(to, true).map_err(refuse)?, Instant::now() + PATIENCE);
    let old = loop {
        match Opening::begin(&path) {
            Ok(old) if !old.is_in_use() => break old,
            Ok(_) | Err(Error::Busy) if Instant::now() < deadline => {}
            Ok(_) | Err(Error::Busy) => {
                return Err(refuse(Error::storage("it is in use; close it in every process, and then restore it")));
            }
            Err(error) => return Err(refuse(error)),
        }
        std::thread::sleep(Duration::from_millis(2));
    };
    // The WAL here may be that of a file which was moved away. If this fails, it is kept below all the same.
    let _ = old.pair_with_wal();
    // Nobody may open the copy until the old WAL is gone.
    let new = Opening::begin(copy)?;
    disk::share(new.database.file(), &path, false);
    // Windows cannot replace a file that is open, and has no opening lock to keep.
    let _locks = cfg!(unix).then_some((old, new));

    let kept = beside(&path, &format!(".replaced-{}", random::uuid()?.simple()));
    let swap = || {
        for suffix in ["", "-wal"] {
            keep(&beside(&path, suffix), &beside(&kept, suffix))?;
        }
        disk::sync_folder_of(&path)?;
        fs::rename(copy, &path)?;
        disk::sync_folder_of(&path)?;
        remove_wal(&path)
    };
    swap().map_err(|error| from_io(&format!("restore {}", to.display()), error))
}

/// Gives a file that holds anything a second name, or a copy where there are no hard links.
fn keep(file: &Path, name: &Path) -> io::Result<()> {
    match file.metadata() {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        Ok(found) if found.len() > 0 && fs::hard_link(file, name).is_err() => {
            fs::copy(file, name).and_then(|_| disk::private().open(name)?.sync_all())
        }
        _ => Ok(()),
    }
}

fn partial_name(path: &Path) -> Result<PathBuf> {
    Ok(beside(path, &format!(".{}.partial", random::uuid()?.simple())))
}
