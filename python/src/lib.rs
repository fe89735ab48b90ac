//! The native module of midturn's Python package. It has no queue rule of its own.
//!
//! It takes and gives plain values, which the package's Python code checks and names. So the only
//! Python code that it runs is a caller's own function, and that goes through [`interpreter`].

#![deny(unsafe_code)]

mod arguments;
mod call;
mod claim;
mod clock;
mod error;
mod events;
mod input;
mod interpreter;
mod listeners;
mod logs;
mod metrics;
mod open;
mod process;
mod prompt;
mod queue;
mod records;
mod serve;
mod turn;
mod values;
mod wakeups;

use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    #[expect(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    use crate::{
        arguments::{Contexts, Edit, Filter, Target, TurnOptions},
        call::Call,
        claim::Claim,
        clock::ManualClock,
        input::Input,
        interpreter::leave_interpreter,
        listeners::Listener,
        logs::forward_logs,
        metrics::{LoggingListener, Measurement, Metrics},
        open::{Settings, restore},
        process::wind_down,
        prompt::{guidance, marker, merge, reminder, reminders},
        queue::Queue,
        records::Records,
        serve::{Job, Server},
        turn::Turn,
        wakeups::Wakeups,
    };
}

/// Nothing here leaves a value half changed when it panics, so a poisoned lock is as good as any.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
