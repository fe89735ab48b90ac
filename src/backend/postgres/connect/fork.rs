//! Keeping a connection's socket out of a forked child, where it would keep the session and its
//! advisory lock alive after the parent's death.

use std::io;

use postgres::Socket;

use super::link::Transport;
use crate::sys::fork::Unshared;

/// A transport, and the descriptor that it owns.
pub struct Numbered {
    pub transport: Transport,
    #[cfg_attr(not(unix), allow(dead_code))]
    descriptor: i32,
}

#[cfg(unix)]
impl std::os::fd::AsRawFd for Numbered {
    fn as_raw_fd(&self) -> i32 {
        self.descriptor
    }
}

/// The driver's socket shows its descriptor only in its `Debug` form.
pub fn descriptor(socket: &Socket) -> Option<i32> {
    format!("{socket:?}").split_once(" fd: ")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

pub fn unshare(transport: Transport, descriptor: Option<i32>) -> io::Result<Unshared<Numbered>> {
    if cfg!(unix) && descriptor.is_none() {
        tracing::warn!("the socket's descriptor is unknown, so a forked child would keep this connection open");
    }
    // No file has the number -1, so a fork leaves everything as it is.
    Unshared::open(|| Ok(Numbered { transport, descriptor: descriptor.unwrap_or(-1) }))
}

/// Stays open from before the driver makes its socket until that is unshared. A child that is forked
/// in between gets a copy of both.
pub struct Canary {
    #[cfg(unix)]
    _end: std::os::unix::net::UnixStream,
}

/// The other end of a [`Canary`].
pub struct Watch {
    #[cfg(unix)]
    end: std::os::unix::net::UnixStream,
}

#[cfg(unix)]
pub fn canary() -> io::Result<(Canary, Watch)> {
    let (_end, end) = std::os::unix::net::UnixStream::pair()?;
    end.set_nonblocking(true)?;
    Ok((Canary { _end }, Watch { end }))
}

#[cfg(not(unix))]
pub fn canary() -> io::Result<(Canary, Watch)> {
    Ok((Canary {}, Watch {}))
}

impl Watch {
    /// Whether another process still has the canary open, after this one has dropped it.
    pub fn has_forked(&self) -> bool {
        #[cfg(unix)]
        return io::Read::read(&mut &self.end, &mut [0]).is_err();
        #[cfg(not(unix))]
        false
    }
}
