//! Looking at a socket that something else owns.

/// Whether a socket is open and has nothing to read.
#[cfg(unix)]
pub fn is_quiet(descriptor: i32) -> bool {
    // SAFETY: `poll` gets one valid entry, and only looks at the descriptor, whatever that is.
    unsafe { libc::poll(&mut libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 }, 1, 0) == 0 }
}

/// Here that cannot be told.
#[cfg(not(unix))]
pub fn is_quiet(_: i32) -> bool {
    false
}
