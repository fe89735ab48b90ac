//! A process that kills the command's process groups if `drain` dies.
//!
//! The watchdog is this program under another name. It reads group ids from a pipe that only
//! `drain` can write to, so the end of that pipe is the end of `drain`, however that came about.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

/// The name leaves out "midturn", so that killing `drain` by name spares its watchdog.
const NAME: &str = "drain-watchdog";

/// A running watchdog, which leads a process group of its own. Dropping this sets it off.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn spawn() -> io::Result<Self> {
        // This link still works after an upgrade has replaced the program's file.
        let program = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
        let mut command = Command::new(program);
        command.arg0(NAME).process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().map(Self).map_err(|error| io::Error::other(format!("its watchdog did not start: {error}")))
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.0)
    }

    /// Adds a group to those that it will kill.
    pub fn guard(&self, group: Pid) -> io::Result<()> {
        let line = format!("{}\n", group.as_raw_nonzero());
        self.0.stdin.as_ref().map_or(Ok(()), |mut pipe| pipe.write_all(line.as_bytes()))
    }
}

/// Does a watchdog's work and exits, if this process was started as one.
pub fn run_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        let ids = io::stdin().lines().map_while(Result::ok).filter_map(|line| line.parse().ok());
        // The batch is free from the moment that drain dies, so there is no grace.
        for group in Vec::from_iter(ids.filter(|id| *id > 1).filter_map(Pid::from_raw)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        process::exit(0);
    }
}
