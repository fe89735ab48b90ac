//! Returning space, and telling that from a file that was cut.

use std::fs;
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::connect::pragma;
use super::files::Files;
use super::owners::Owners;
use super::sql::query;
use super::wal;
use super::writer::Writer;
use crate::error::{Error, Result};

/// Commits are fastest over a WAL that has already grown, so a busy one is left alone this long.
const BUSY_WAL_LIFETIME: Duration = Duration::from_secs(60);
const QUIET: Duration = Duration::from_secs(1);

pub fn compact(writer: &mut Writer, owners: &Owners, deadline: Option<Instant>) -> Result<bool> {
    let now = deadline.is_some();
    if !now && !is_due(writer) {
        return Ok(false);
    }
    let mut has_more = false;
    let vacuumed = writer.locked(deadline.unwrap_or_else(Instant::now), |writer| {
        let connection = &writer.connection;
        let free_pages = || pragma::<u32>(connection, "freelist_count");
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
    let deadline = Instant::now() + wal::PATIENCE;
    if has_more {
        writer.tend_wal(deadline);
    } else {
        let truncated = writer.files.check().and_then(|_| writer.wal.truncate(&mut writer.connection, deadline));
        writer.remember(truncated)?;
    }
    writer.lengths = writer.files.mark_wal()?;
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
pub fn explain_shrinking(writer: &Connection, files: &Files, deadline: Instant) -> Result<()> {
    let page_size = u64::from(pragma::<u32>(writer, "page_size")?);
    // That other process may be at it between these reads, but not every time.
    for _ in 0..5 {
        let pages = u64::from(pragma::<u32>(writer, "page_count")?);
        let in_wal = files.frames_in_wal()?;
        let lengths = files.check()?;
        let in_file = lengths.database / page_size;
        if in_file > 0 && in_file + in_wal >= pages && lengths.wal >= in_wal * page_size {
            return Ok(());
        }
        if Instant::now() >= deadline {
            return Err(Error::Busy);
        }
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()).min(Duration::from_millis(1)));
    }
    Err(Error::Corrupt("a file was truncated while in use".into()))
}
