//! The command and whatever it starts, as a process group.
//!
//! A terminal signals only the group in its foreground, so `drain` would miss a Ctrl-C while the
//! command has the terminal. The group's leader is therefore a sentinel, an idle process that handles
//! no signal: when it dies or stops, `drain` learns what the whole group was sent.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ChildStdin, Command, ExitStatus};
use std::thread::sleep;
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGTSTP, SIGTTIN, SIGTTOU};
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use signal_hook::iterator::Signals;

use super::shutdown::Shutdown;
use super::terminal::Terminal;
use super::watchdog::Watchdog;

/// How often a group that is ending is looked at, since nothing announces that one is empty.
const POLL: Duration = Duration::from_millis(10);
/// How long to wait for killed processes, which run no further but can be slow to disappear.
const KILL_WAIT: Duration = Duration::from_secs(2);

/// A running command. Dropping this kills its processes, unless they were disowned.
pub struct Group<'a> {
    shutdown: &'a Shutdown,
    wake_ups: Signals,
    /// The sentinel's group, and the one that the command may start for itself, as `timeout` does.
    ids: Vec<Pid>,
    command: Pid,
    status: Option<ExitStatus>,
    /// The sentinel is a watchdog with nothing to guard. `None` once it has ended.
    sentinel: Option<Watchdog>,
    watchdog: Option<Watchdog>,
    terminal: Option<Terminal>,
    /// The signal with which the terminal interrupted the group.
    interrupt: Option<Signal>,
}

impl<'a> Group<'a> {
    pub fn spawn(command: &mut Command, shutdown: &'a Shutdown) -> io::Result<(Self, Option<ChildStdin>)> {
        // Orphans become this process's to reap, or their zombies could keep the group from emptying.
        #[cfg(target_os = "linux")]
        let _ = process::set_child_subreaper(Some(process::getpid()));
        let wake_ups = Signals::new(Shutdown::signals().chain([SIGCHLD]))?;
        let (sentinel, watchdog) = (Watchdog::spawn()?, Watchdog::spawn()?);
        watchdog.guard(sentinel.pid())?;
        let terminal = Terminal::open(sentinel.pid()).inspect(Terminal::lend_if_unshared);
        let mut child = command.process_group(sentinel.pid().as_raw_nonzero().get()).spawn()?;
        let command = Pid::from_child(&child);
        watchdog.guard(command)?;
        let (ids, sentinel, watchdog) = (vec![sentinel.pid(), command], Some(sentinel), Some(watchdog));
        let group =
            Self { shutdown, wake_ups, ids, command, status: None, sentinel, watchdog, terminal, interrupt: None };
        Ok((group, child.stdin.take()))
    }

    /// Waits until the command exits, or a shutdown is requested.
    pub fn wait(&mut self) -> Option<ExitStatus> {
        self.reap();
        while self.status.is_none() && self.shutdown.signal().is_none() {
            self.wake_ups.wait().for_each(drop);
            self.reap();
        }
        // A Ctrl-C that ended the command has reached the sentinel too, but may not have been reported yet.
        if let Some(sentinel) = self.sentinel.take() {
            let pid = sentinel.pid();
            let _ = process::kill_process(pid, Signal::KILL);
            if let Ok(Some((_, status))) = process::waitpid(Some(pid), WaitOptions::empty()) {
                self.sentinel_ended(status);
            }
        }
        self.status
    }

    /// Asks every process to end, kills those that are left after `grace`, and waits until none is.
    pub fn end(mut self, grace: Duration) {
        let start = Instant::now();
        // The command hears the signal that drain did, so that it can clean up as it would alone.
        let signal = self.shutdown.signal().and_then(Signal::from_named_raw);
        if let Some(signal) = signal.filter(|signal| *signal != Signal::TERM) {
            if self.interrupt.is_none() {
                self.send(signal);
            }
            self.wait_until(grace, |group| group.status.is_some());
        }
        self.send(Signal::TERM);
        if !self.wait_until(grace.saturating_sub(start.elapsed()), |group| group.ids.is_empty()) {
            self.send(Signal::KILL);
            self.wait_until(KILL_WAIT, |group| group.ids.is_empty());
        }
        let interrupt = self.interrupt;
        self.disown();
        // A script that runs drain would have been interrupted too, had the command not held the terminal.
        if let Some(signal) = interrupt {
            let _ = process::kill_current_process_group(signal);
        }
    }

    /// Lets whatever is still running run on.
    pub fn disown(mut self) {
        if let Some(watchdog) = self.watchdog.take() {
            let _ = process::kill_process(watchdog.pid(), Signal::KILL);
            let _ = process::waitpid(Some(watchdog.pid()), WaitOptions::empty());
        }
    }

    /// Sends the signal, and then SIGCONT, without which a stopped process would not act on it.
    fn send(&self, signal: Signal) {
        for id in &self.ids {
            let _ = process::kill_process_group(*id, signal);
            let _ = process::kill_process_group(*id, Signal::CONT);
        }
    }

    /// False if `limit` passed first.
    fn wait_until(&mut self, limit: Duration, is_done: fn(&Self) -> bool) -> bool {
        let start = Instant::now();
        loop {
            self.reap();
            self.ids.retain(|id| process::test_kill_process_group(*id).is_ok());
            if is_done(self) || start.elapsed() >= limit {
                return is_done(self);
            }
            sleep(POLL);
        }
    }

    /// Deals with every child that has ended or stopped.
    fn reap(&mut self) {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let is_this = |helper: &mut Watchdog| helper.pid() == pid;
            if let Some(signal) = status.stopping_signal() {
                if self.sentinel.as_mut().is_some_and(is_this) {
                    self.sentinel_stopped(signal);
                }
            } else if pid == self.command {
                self.status = Some(ExitStatus::from_raw(status.as_raw()));
            } else if self.sentinel.take_if(is_this).is_some() {
                self.sentinel_ended(status);
            } else {
                self.watchdog.take_if(is_this);
            }
        }
    }

    fn sentinel_ended(&mut self, status: WaitStatus) {
        if let (Some(signal @ (SIGINT | SIGHUP)), Some(_)) = (status.terminating_signal(), &self.terminal)
            && Shutdown::signals().any(|handled| handled == signal)
        {
            self.shutdown.request(signal);
            self.interrupt = Signal::from_named_raw(signal);
        }
    }

    /// The group was suspended with Ctrl-Z, or it needs the terminal.
    fn sentinel_stopped(&self, signal: i32) {
        let (Some(terminal), SIGTSTP | SIGTTIN | SIGTTOU) = (&self.terminal, signal) else { return };
        if signal == SIGTSTP || !terminal.lend() {
            // The job that the shell knows stops in the same way, and this call returns when it is continued.
            terminal.take_back();
            let _ = Signal::from_named_raw(signal).map(process::kill_current_process_group);
            // A job whose shell has gone cannot stop, and would otherwise spin here.
            sleep(super::TICK);
            terminal.lend_if_unshared();
        }
        self.send(Signal::CONT);
    }
}
