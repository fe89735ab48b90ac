//! Returning space, checking and copying the file.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;

use super::codec;
use super::connect::{self, pragma};
use super::errors::{from_io, translate};
use super::files::{self, Files};
use super::owners::Owners;
use super::sql::{column, query};
use super::wal::checkpoint;
use super::writer::Writer;
use crate::backend::MISCOUNTED;
use crate::error::{Error, Result};

/// Commits are fastest over a WAL that has already grown, so a busy one is left alone this long.
const BUSY_WAL_LIFETIME: Duration = Duration::from_secs(60);
const QUIET: Duration = Duration::from_secs(1);

pub fn compact(writer: &mut Writer, owners: &Owners, now: bool) -> Result<bool> {
    if !now && !is_due(writer) {
        return Ok(false);
    }
    let mut has_more = false;
    writer.locked(false, |writer| {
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
    })?;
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
    let is_quiet =
        wal.modified().ok().and_then(|time| time.elapsed().ok()).is_none_or(|age| age >= QUIET);
    if wal.len() == 0 {
        return false;
    }
    is_quiet || writer.wal.truncated.elapsed() >= BUSY_WAL_LIFETIME
}

/// Another process's checkpoint shrinks the files, and so does damage. Pages that are cached would
/// hide the damage, and commits would seem to succeed.
pub fn explain_shrinking(writer: &Connection, files: &Files, busy_timeout: Duration) -> Result<()> {
    let page_size = pragma::<u64>(writer, "page_size")?;
    // Read before and after the length, in case that other process is at it again.
    let (_, before) = checkpoint(writer, "NOOP")?;
    let lengths = files.check()?;
    let (_, after) = checkpoint(writer, "NOOP")?;
    let wal_pages = before.min(after).max(0) as u64;
    if lengths.database < page_size
        || (wal_pages * page_size > lengths.wal && wal_pages * page_size > files.check()?.wal)
    {
        return Err(Error::Corrupt("a file was truncated while in use".into()));
    }
    // Pages past the end of the file are either in the WAL or lost.
    let missing = pragma::<u64>(writer, "page_count")?.saturating_sub(lengths.database / page_size);
    if missing > 0 {
        let fresh = connect::connection(&files.database, busy_timeout).map_err(translate)?;
        let verdict: String = pragma(&fresh, "quick_check(1)")?;
        if verdict != "ok" {
            return Err(Error::Corrupt("a file was truncated while in use".into()));
        }
    }
    Ok(())
}

pub fn check(connection: &Connection) -> Result<Vec<String>> {
    let mut problems = match column::<String>(connection, "PRAGMA integrity_check", ()) {
        Err(Error::Corrupt(problem)) => vec![problem],
        found => found?,
    };
    problems.retain(|problem| problem != "ok");
    if problems.is_empty() {
        let sql = "SELECT context_id, hex(context_id) FROM midturn_context_state WHERE pending + claimed > 0";
        problems = query(connection, sql, (), |row| {
            let hex = || row.get::<_, String>(1).unwrap_or_default();
            Ok(codec::context(row, None)
                .is_none()
                .then(|| format!("context x'{}' has an unreadable id", hex())))
        })?;
    }
    if !problems.is_empty() {
        return Ok(problems);
    }
    let miscounted_total = "SELECT 'the stored total does not match the inputs' FROM midturn_settings \
        WHERE total_cap IS NOT NULL AND live <> (SELECT total(pending + claimed) FROM midturn_context_state)";
    column(connection, &format!("{MISCOUNTED} UNION ALL {miscounted_total}"), ())
}

/// The copy gets its name only once it is whole and on the disk.
pub fn backup(connection: &Connection, to: &Path) -> Result<()> {
    let failed = |error| from_io(&format!("write {}", to.display()), error);
    if to.symlink_metadata().is_ok() {
        return Err(Error::Invalid(format!(
            "{} already exists; a backup never overwrites",
            to.display()
        )));
    }
    // An absolute path cannot be mistaken for a URI.
    let to = std::path::absolute(to).map_err(failed)?;
    let partial = files::beside(&to, &format!(".{}.partial", uuid::Uuid::new_v4().simple()));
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
