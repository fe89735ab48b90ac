//! The one way into the interpreter for a callback.
//!
//! Python ends a thread that asks for the GIL during finalisation, which aborts the process if Rust
//! is on that thread's stack. So the way is barred before then, once those inside have left.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::thread;
use std::time::{Duration, Instant};

use pyo3::prelude::*;

use crate::error::{Failure, Result};
use crate::process::Process;

/// How long the exit waits for a callback that is stuck.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn enter<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    struct Inside(&'static Process);

    impl Drop for Inside {
        fn drop(&mut self) {
            self.0.callbacks.fetch_sub(1, SeqCst);
        }
    }

    let inside = Inside(Process::current());
    inside.0.callbacks.fetch_add(1, SeqCst);
    fence(SeqCst);
    if inside.0.finaliser.get().is_some_and(|finaliser| *finaliser != thread::current().id()) {
        return Err(Failure::Exiting);
    }
    Ok(Python::try_attach(work).ok_or(Failure::Exiting)??)
}

/// As [`enter`], for a callback that has no way to return an error.
pub fn enter_or_unwind<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> T {
    enter(work).unwrap_or_else(|failure| failure.unwind())
}

/// Bars the way for every other thread.
#[pyfunction]
pub fn leave_interpreter(py: Python<'_>) {
    let (process, began) = (Process::current(), Instant::now());
    process.finaliser.get_or_init(|| thread::current().id());
    fence(SeqCst);
    py.detach(|| {
        while process.has_callbacks() && began.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(1));
        }
    });
}
