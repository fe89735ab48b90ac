//! Forwards the crate's `tracing` events to Python's `logging`.
//!
//! They go through a thread of their own, because an event may be emitted under a lock that a holder
//! of the GIL is waiting for.

use std::io::{self, Write};
use std::sync::{OnceLock, mpsc};
use std::thread;

use pyo3::prelude::*;
use tokio::sync::oneshot;
use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use crate::interpreter;
use crate::process::Process;

static LOG: OnceLock<Py<PyAny>> = OnceLock::new();

pub enum Message {
    Line(u8, String),
    /// It is dropped once every earlier line has been logged.
    Flush(oneshot::Sender<()>),
}

/// Writes events of one of `logging`'s levels. The subscriber writes each in one piece.
struct Lines(u8);

impl MakeWriter<'_> for Lines {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0)
    }

    fn make_writer_for(&self, metadata: &Metadata<'_>) -> Self {
        Self(match *metadata.level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        })
    }
}

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let message = Message::Line(self.0, String::from_utf8_lossy(line).trim().into());
        let _ = Process::current().logs.get_or_init(start).send(message);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn start() -> mpsc::Sender<Message> {
    let (sender, messages) = mpsc::channel();
    let forward = |message| match (message, LOG.get()) {
        (Message::Line(level, line), Some(log)) => {
            drop(interpreter::enter(|py| log.call1(py, (level, line)).map(drop)))
        }
        (Message::Flush(flushed), _) => drop(flushed),
        (Message::Line(..), None) => {}
    };
    let _ = thread::Builder::new().name("midturn-logs".into()).spawn(move || messages.into_iter().for_each(forward));
    sender
}

pub async fn flush(process: &Process) {
    if let Some(logs) = process.logs.get() {
        let (flushed, done) = oneshot::channel();
        let _ = logs.send(Message::Flush(flushed));
        let _ = done.await;
    }
}

/// Has `log` called with the level and the text of each event.
#[pyfunction]
pub fn forward_logs(log: Py<PyAny>) {
    let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    if LOG.set(log).is_ok() {
        let _ = format.with_max_level(Level::DEBUG).with_writer(Lines(30)).try_init();
    }
}
