//! Lending the controlling terminal to the command's process group, as a shell does for a job.

use std::fs::File;
use std::io::{self, IsTerminal};

use rustix::process::{Pid, getpgrp, getpid};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

/// The controlling terminal. Dropping this takes it back.
pub struct Terminal {
    device: File,
    borrower: Pid,
}

impl Terminal {
    /// `None` if the process has no terminal.
    pub fn open(borrower: Pid) -> Option<Self> {
        File::open("/dev/tty").ok().map(|device| Self { device, borrower })
    }

    /// Lends the terminal if `drain` is a job by itself. Otherwise a script or a pager may be using it.
    pub fn lend_if_unshared(&self) {
        if getpgrp() == getpid() && io::stdout().is_terminal() {
            self.lend();
        }
    }

    /// Lends the terminal, unless `drain` is in the background. True if the borrower has it now.
    pub fn lend(&self) -> bool {
        self.pass(getpgrp(), self.borrower);
        tcgetpgrp(&self.device) == Ok(self.borrower)
    }

    /// Takes the terminal back, if the borrower has it.
    pub fn take_back(&self) {
        self.pass(self.borrower, getpgrp());
    }

    fn pass(&self, from: Pid, to: Pid) {
        if tcgetpgrp(&self.device) == Ok(from) {
            // SAFETY: no handler is installed. SIGTTOU, which would stop a caller in the background,
            // is ignored for one call and then set as it was.
            unsafe {
                let previous = libc::signal(libc::SIGTTOU, libc::SIG_IGN);
                let _ = tcsetpgrp(&self.device, to);
                libc::signal(libc::SIGTTOU, previous);
            }
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.take_back();
    }
}
