//! The command on Windows, where the console sends Ctrl-C to all of its processes by itself.

use std::io;
use std::process::{Child, ChildStdin, Command, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::shutdown::Shutdown;

const POLL: Duration = Duration::from_millis(10);

/// A running command. What it starts is not tracked.
pub struct Group<'a> {
    shutdown: &'a Shutdown,
    child: Child,
}

impl<'a> Group<'a> {
    pub fn spawn(command: &mut Command, shutdown: &'a Shutdown) -> io::Result<(Self, Option<ChildStdin>)> {
        let mut child = command.spawn()?;
        let stdin = child.stdin.take();
        Ok((Self { shutdown, child }, stdin))
    }

    /// Waits until the command exits, or a shutdown is requested.
    pub fn wait(&mut self) -> Option<ExitStatus> {
        let shutdown = self.shutdown;
        self.wait_until(|| shutdown.signal().is_some())
    }

    /// Kills the command if it is still running after `grace`.
    pub fn end(mut self, grace: Duration) {
        let start = Instant::now();
        if self.wait_until(|| start.elapsed() >= grace).is_none() {
            let _ = self.child.kill().and_then(|()| self.child.wait());
        }
    }

    /// Lets whatever is still running run on.
    pub fn disown(self) {}

    fn wait_until(&mut self, gives_up: impl Fn() -> bool) -> Option<ExitStatus> {
        loop {
            match self.child.try_wait() {
                Ok(None) if !gives_up() => sleep(POLL),
                ended => return ended.ok().flatten(),
            }
        }
    }
}
