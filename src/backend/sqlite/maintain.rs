//! Returning space, checking and copying the file.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::connect::pragma;
use super::errors::{from_io, translate};
use super::files::{self, Files};
use super::owners::Owners;
use super::sql::query;
use super::wal::checkpoint;
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::model::random;

/// Commits are fastest over a WAL that has already grown, so a busy one is left alone this long.
const BUSY_WAL_LIFETIME: Duration = Duration::from_secs(60);
const QUIET: Duration = Duration::from_secs(1);

pub fn compact(writer: &mut Writer, owners: &Owners, now: bool) -> Result<bool> {
    if !now && !is_due(writer) {
        return Ok(false);
    }
    let mut has_more = false;
    let deadline = Instant::now() + if now { writer.options.busy_timeout } else { Duration::ZERO };
    let vacuumed = writer.locked(false, deadline, |writer| {
        let connection = &writer.connection;
        let free_pages = || pragma::<u64>(connection, "freelist_count");
        let before = free_pages()?;
        // Does nothing in a file that was not created by midturn, and so has no auto_vacuum.
        query(connection, "PRAGMA incremental_vacuum(256)", (), |_| Ok(None::<()>))?;
        has_more = (1..before).contains(&free_pages()?);
        if !has_more {
            owners.sweep();
        }
        Ok(true)
    });
    match vacuumed {
        Err(Error::Busy) if !now => return Ok(false),
        vacuumed => vacuumed?,
    }
    if has_more {
        writer.tend_wal();
    } else {
        let truncated = writer.wal.truncate(&writer.connection);
        writer.remember(truncated)?;
    }
    writer.lengths = writer.files.check()?;
    Ok(has_more)
}

fn is_due(writer: &Writer) -> bool {
    let Ok(wal) = fs::metadata(&writer.files.wal) else { return true };
    let is_quiet = wal.modified().ok().and_then(|time| time.elapsed().ok()).is_none_or(|age| age >= QUIET);
    if wal.len() == 0 {
        return false;
    }
    is_quiet || writer.wal.truncated.elapsed() >= BUSY_WAL_LIFETIME
}

/// Another process's checkpoint shrinks the files, and so does damage. Pages that are cached would
/// hide the damage, and commits would seem to succeed.
pub fn explain_shrinking(writer: &Connection, files: &Files) -> Result<()> {
    let page_size = pragma::<u64>(writer, "page_size")?;
    // That other process may be at it between these reads, but not every time.
    for _ in 0..5 {
        let pages = pragma::<u64>(writer, "page_count")?;
        let in_wal = checkpoint(writer, "NOOP")?.1.max(0) as u64;
        let lengths = files.check()?;
        let in_file = lengths.database / page_size;
        if in_file > 0 && in_file + in_wal >= pages && lengths.wal >= in_wal * page_size {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Err(Error::Corrupt("a file was truncated while in use".into()))
}

/// The copy gets its name only once it is whole and on the disk.
pub fn backup(connection: &Connection, to: &Path) -> Result<()> {
    let failed = |error| from_io(&format!("write {}", to.display()), error);
    if to.symlink_metadata().is_ok() {
        return Err(Error::Invalid(format!("{} already exists; a backup never overwrites", to.display())));
    }
    // An absolute path cannot be mistaken for a URI.
    let to = std::path::absolute(to).map_err(failed)?;
    let partial = files::beside(&to, &format!(".{}.partial", random::uuid()?.simple()));
    let file = files::private().create_new(true).open(&partial).map_err(failed)?;
    let copy = || {
        let name = rusqlite::types::ValueRef::Text(partial.as_os_str().as_encoded_bytes());
        connection.execute("VACUUM INTO ?", [name]).map_err(translate)?;
        file.sync_all().and_then(|()| fs::rename(&partial, &to)).map_err(failed)?;
        match to.parent().filter(|_| cfg!(unix)) {
            Some(folder) => File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed),
            None => Ok(()),
        }
    };
    copy().inspect_err(|_| drop(fs::remove_file(&partial)))
}
