//! A library for `LD_PRELOAD`, which kills its process at the sync whose number is in `KILL_AT_SYNC`.
//! A commit is written before it is synced, so the process dies just after that commit.

use std::sync::atomic::{AtomicUsize, Ordering};

static SYNCS: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    safe fn raise(signal: i32) -> i32;
}

/// Syncs nothing, since what a killed process wrote stays in the page cache.
#[unsafe(no_mangle)]
extern "C" fn fsync(_: i32) -> i32 {
    let number = SYNCS.fetch_add(1, Ordering::SeqCst) + 1;
    if std::env::var("KILL_AT_SYNC") == Ok(number.to_string()) { raise(9) } else { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: i32) -> i32 {
    fsync(file)
}
