//! Keeping SQLite's locks when something else in the process closes its files.
//!
//! SQLite takes POSIX record locks, which belong to the process: closing *any* descriptor of a file
//! drops them all. So for a queue's database and its `-shm` file, and for no others, SQLite's locks
//! are turned into open file description (OFD) locks. Those belong to one descriptor, and still
//! exclude the POSIX locks of other programs.
//!
//! `hooks` replaces some of SQLite's system calls, and `table` decides what they do. `plain` stands
//! in for both on Windows, which has no such hazard, and on systems without OFD locks.

cfg_select! {
    all(any(target_os = "linux", target_vendor = "apple"), target_pointer_width = "64") => {
        mod handle;
        mod hooks;
        mod table;
        pub use self::handle::{Handle, create};
    }
    _ => {
        mod plain;
        pub use self::plain::{Handle, create};
    }
}

/// Which of SQLite's two locked files something is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Database,
    /// The `-shm` file.
    WalIndex,
}
