//! What the tests share.

mod process;
#[cfg(target_os = "linux")]
mod script;
mod server;

use std::path::PathBuf;
use std::process::Command;

use midturn::rusqlite::Connection;
use midturn::{Claim, ContextId, Filter, MessageQueueManager, Priority, QueuedInput, Uuid};

pub use self::process::{Finished, Process, example, finish};
#[cfg(target_os = "linux")]
pub use self::script::Script;
#[cfg(unix)]
pub use self::server::unprivileged;
pub use self::server::{PASSWORD, Server};
pub use crate::common::{PATIENCE, assert_logged_once, events_after, eventually, setting};

/// A path for a queue, in a folder of its own.
pub struct Place {
    pub folder: tempfile::TempDir,
    pub file: PathBuf,
}

impl Place {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { file: folder.path().join("agent.db"), folder }
    }

    pub fn location(&self) -> &str {
        self.file.to_str().unwrap()
    }

    /// The file's name with `suffix`.
    pub fn beside(&self, suffix: &str) -> PathBuf {
        format!("{}{suffix}", self.location()).into()
    }

    /// Without the background reaper.
    pub fn open(&self) -> MessageQueueManager {
        MessageQueueManager::builder().reap_every(None).open(&self.file).unwrap()
    }

    pub fn sql(&self) -> Connection {
        Connection::open(&self.file).unwrap()
    }

    /// The first column of a query, as text.
    pub fn column(&self, sql: &str) -> Vec<String> {
        let sql = format!("WITH found (value) AS ({sql}) SELECT CAST(value AS TEXT) FROM found");
        self.sql().prepare(&sql).unwrap().query_map((), |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    }

    /// The program on this file, with the words of `arguments`.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_midturn"));
        command.env("MIDTURN_DB", &self.file).current_dir(self.folder.path()).args(arguments.split(' '));
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        finish(&mut self.command(arguments), b"")
    }
}

pub fn id(name: &str) -> ContextId {
    ContextId::new(name).unwrap()
}

pub fn input(text: &str) -> QueuedInput {
    QueuedInput::builder(&id("main"), text).build().unwrap()
}

/// Enqueues each word in `main`.
pub fn put(queue: &MessageQueueManager, words: &str) -> Vec<Uuid> {
    words.split(' ').map(|word| queue.enqueue(input(word)).unwrap().uuid()).collect()
}

pub fn main_filter() -> Filter {
    Filter::context(&id("main"))
}

pub fn claim(queue: &MessageQueueManager) -> Claim {
    queue.claim(&main_filter(), Priority::Next).unwrap()
}

pub fn texts(inputs: &[QueuedInput]) -> Vec<&str> {
    inputs.iter().map(QueuedInput::text).collect()
}
