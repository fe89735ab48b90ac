//! The signals that ask `drain` to release its batch and exit.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, process};

use signal_hook::consts::{SIGINT, SIGTERM};

/// Remembers a request to shut down.
pub struct Shutdown {
    /// The last signal that arrived, or zero.
    signal: Arc<AtomicUsize>,
}

impl Shutdown {
    pub fn listen() -> io::Result<Self> {
        let shutdown = Self { signal: Arc::default() };
        for signal in Self::signals() {
            signal_hook::flag::register_usize(signal, shutdown.signal.clone(), signal as usize)?;
        }
        Ok(shutdown)
    }

    /// The signals to handle. One that the parent set to be ignored, as `nohup` does, stays ignored.
    #[cfg(unix)]
    pub fn signals() -> impl Iterator<Item = c_int> {
        [SIGTERM, SIGINT, libc::SIGHUP].into_iter().filter(|signal| {
            // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only reads the old one.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(*signal, std::ptr::null(), &mut action);
                action.sa_sigaction != libc::SIG_IGN
            }
        })
    }

    /// The signals to handle.
    #[cfg(windows)]
    pub fn signals() -> impl Iterator<Item = c_int> {
        [SIGTERM, SIGINT].into_iter()
    }

    /// The signal that asked for a shutdown, if one has.
    pub fn signal(&self) -> Option<c_int> {
        Some(self.signal.load(Ordering::SeqCst) as c_int).filter(|signal| *signal != 0)
    }

    /// Acts as if this signal had arrived.
    #[cfg(unix)]
    pub fn request(&self, signal: c_int) {
        self.signal.store(signal as usize, Ordering::SeqCst);
    }

    /// Dies by the signal, which is what tells a calling shell to leave its loop.
    pub fn exit(&self) -> ! {
        let signal = self.signal().unwrap_or(SIGTERM);
        // The first process of a container cannot die by a signal of its own.
        if cfg!(unix) && process::id() != 1 {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        process::exit(128 + signal)
    }
}
