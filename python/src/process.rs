//! What the whole process shares. A forked child has none of its parent's threads, so it starts afresh.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{OnceLock, mpsc};
use std::thread::ThreadId;
use std::time::Duration;

use pyo3::prelude::*;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::call::{Call, nothing};
use crate::logs;

/// How long anybody waits for databases to close. Closing waits for the reaper, whose listener may be that caller.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Process {
    id: u32,
    /// The next process in a line of forks. Reading this takes no lock that a fork could leave held.
    child: OnceLock<Box<Process>>,
    runtime: OnceLock<Runtime>,
    pub logs: OnceLock<mpsc::Sender<logs::Message>>,
    /// Whether the interpreter is about to exit. Each running server holds a receiver.
    pub is_exiting: watch::Sender<bool>,
    /// Each database that is being closed holds a receiver.
    pub closing: watch::Sender<()>,
    /// The thread that finalises the interpreter, which no other may enter from then on.
    pub finaliser: OnceLock<ThreadId>,
    /// How many callbacks are inside the interpreter.
    pub callbacks: AtomicUsize,
}

impl Process {
    pub fn current() -> &'static Self {
        static FIRST: OnceLock<Box<Process>> = OnceLock::new();
        let (id, mut link) = (std::process::id(), &FIRST);
        loop {
            let process = link.get_or_init(|| Box::new(Self { id, ..Self::default() }));
            if process.id == id && process.child.get().is_none() {
                return process;
            }
            link = &process.child;
        }
    }

    pub fn is_current(&self) -> bool {
        self.id == std::process::id()
    }

    /// It keeps the timers and runs the workers of `serve`. Every other future is polled by its caller.
    pub fn runtime(&self) -> &Runtime {
        self.runtime.get_or_init(|| {
            let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("midturn").enable_time().build();
            runtime.expect("a runtime without I/O needs only a thread")
        })
    }

    pub fn has_callbacks(&self) -> bool {
        self.callbacks.load(Ordering::SeqCst) > 0
    }

    /// Waits until the databases that were let go of are closed, and `logging` has had every line.
    pub async fn settle(&self) {
        let _ = tokio::time::timeout(CLOSING_TIMEOUT, async {
            self.closing.closed().await;
            logs::flush(self).await;
        })
        .await;
    }
}

/// Shuts the servers down, and waits for all that must be done before the interpreter exits.
#[pyfunction]
pub fn wind_down() -> Call {
    let process = Process::current();
    process.is_exiting.send_replace(true);
    Call::future(async {
        process.is_exiting.closed().await;
        process.settle().await;
        Ok(nothing(()))
    })
}
