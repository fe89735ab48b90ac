//! Real processes.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};

use serde_json::Value;

use super::PATIENCE;

/// The command for an example. It is built first, since `cargo test --test` would not.
pub fn example(name: &'static str) -> Command {
    static BUILT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut built = BUILT.lock().unwrap();
    if built.insert(name) {
        let profile = if cfg!(debug_assertions) { "dev" } else { "release" };
        let arguments = ["build", "--quiet", "--all-features", "--profile", profile, "--example", name];
        let mut cargo = Command::new(env!("CARGO"));
        // Cargo sets these for a test. ring's build script watches them, and would run again each time.
        let is_for_test = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_for_test)) {
            cargo.env_remove(name);
        }
        assert!(cargo.args(arguments).status().unwrap().success());
    }
    Command::new(PathBuf::from(env!("CARGO_BIN_EXE_midturn")).with_file_name("examples").join(name))
}

/// A running process that is talked to by lines. It is killed when dropped.
pub struct Process {
    pub child: Child,
    stdin: Option<ChildStdin>,
    lines: Receiver<String>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (stdout, (sender, lines)) = (child.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            BufReader::new(stdout).lines().map_while(Result::ok).for_each(|line| drop(sender.send(line)))
        });
        Self { stdin: child.stdin.take(), child, lines }
    }

    /// Starts `tests/actor/actor.rs` in a role.
    pub fn actor(location: &str, role: &[&str]) -> Self {
        Self::start(example("test-actor").arg(location).args(role))
    }

    pub fn say(&mut self, line: &str) {
        writeln!(self.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    /// The next line, or `None` at the end of its output.
    pub fn line(&mut self) -> Option<String> {
        let line = self.lines.recv_timeout(PATIENCE);
        assert_ne!(line, Err(RecvTimeoutError::Timeout));
        line.ok()
    }

    /// The next line, if it has written one.
    pub fn next_so_far(&mut self) -> Option<String> {
        self.lines.try_recv().ok()
    }

    /// The last of the lines that it has written so far.
    pub fn latest(&mut self) -> Option<String> {
        self.lines.try_iter().last()
    }

    /// The lines up to and including the first that contains `text`.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        while lines.last().is_none_or(|line| !line.contains(text)) {
            lines.push(self.line().unwrap_or_else(|| panic!("it ended before {text:?}, after {lines:?}")));
        }
        lines
    }

    /// SIGKILL, which must be what ends it.
    pub fn kill(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "it ended by itself");
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Closes its input, and gives the rest of its output and how it ended.
    pub fn rest(&mut self) -> (Vec<String>, ExitStatus) {
        self.stdin = None;
        (std::iter::from_fn(|| self.line()).collect(), self.child.wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end.
pub fn finish(command: &mut Command, input: &[u8]) -> Finished {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = piped.unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || drop(stdin.write_all(input)));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

impl Finished {
    /// Its output, if it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Vec<Value> {
        self.ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// One field of each JSON line.
    #[track_caller]
    pub fn field(self, name: &str) -> Vec<String> {
        self.json().iter().map(|line| line[name].as_str().map_or_else(|| line[name].to_string(), Into::into)).collect()
    }

    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) {
        assert!(self.code == Some(code) && self.stderr.contains(cause), "expected {code} and {cause:?}: {self:.600?}");
    }
}
