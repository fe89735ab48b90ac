//! Turning the errors of SQLite and of the system into ours.

use std::io;

use rusqlite::{ErrorCode, ffi};

use crate::error::Error;

pub fn translate(error: rusqlite::Error) -> Error {
    let Some(failure) = error.sqlite_error() else { return Error::storage(error) };
    match (failure.code, extended_code(failure)) {
        (ErrorCode::DatabaseBusy, _) => Error::Busy,
        (ErrorCode::DiskFull, _) => Error::DiskFull,
        (ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase, _) => Error::Corrupt(error.to_string()),
        (_, ffi::SQLITE_IOERR_FSYNC | ffi::SQLITE_IOERR_DIR_FSYNC) => Error::SyncFailed,
        // SQLite gives this when it cannot make the `-shm` file longer.
        (_, ffi::SQLITE_IOERR_SHMSIZE) => Error::DiskFull,
        (_, ffi::SQLITE_IOERR_SHORT_READ) => Error::Corrupt("a file is shorter than it should be".into()),
        _ => Error::storage(error),
    }
}

/// The field is an `i32` in older rusqlites, and a `NonZeroI32` in newer ones.
pub fn extended_code(failure: &ffi::Error) -> i32 {
    i32::from(failure.extended_code)
}

pub fn from_io(doing: &str, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::DiskFull,
        kind => Error::storage(io::Error::new(kind, format!("cannot {doing}: {error}"))),
    }
}
