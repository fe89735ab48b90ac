//! Learning how long a commit made the WAL. rusqlite 0.32 has no `wal_hook`, so this calls SQLite's.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};

use rusqlite::{Connection, ffi};

thread_local! {
    /// What the hook was last told on this thread. SQLite calls it on the thread that commits.
    static PAGES: Cell<Option<i32>> = const { Cell::new(None) };
}

/// Puts the hook in the place of the connection's automatic checkpoints.
pub fn install(connection: &Connection) {
    extern "C" fn hook(_: *mut c_void, _: *mut ffi::sqlite3, _: *const c_char, pages: c_int) -> c_int {
        PAGES.set(Some(pages));
        ffi::SQLITE_OK
    }
    // SAFETY: the connection is open, and the hook uses none of its pointers.
    unsafe { ffi::sqlite3_wal_hook(connection.handle(), Some(hook), std::ptr::null_mut()) };
}

/// Runs `commit`, and gives the WAL's length in pages after it, or `None` if it wrote nothing.
pub fn pages_after<T, E>(commit: impl FnOnce() -> Result<T, E>) -> Result<Option<i32>, E> {
    PAGES.set(None);
    commit().map(|_| PAGES.get())
}
