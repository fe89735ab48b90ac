//! Errors, and the exceptions of `midturn._errors` that they become.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use midturn::Error;
use pyo3::exceptions::PySystemExit;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

pub enum Failure {
    Queue(Error),
    Python(PyErr),
    Closed,
    Settled,
    /// The interpreter is exiting, so the thread that called is to end quietly.
    Exiting,
}

impl Failure {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Queue(Error::Invalid(message.into()))
    }

    /// Leaves a callback that cannot return an error. The crate rolls back, and [`catching`] gives the failure.
    pub fn unwind(self) -> ! {
        resume_unwind(Box::new(self))
    }
}

/// Runs work in which a callback may [unwind](Failure::unwind).
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let recover = |panic: Box<dyn Any + Send>| Err(*panic.downcast().unwrap_or_else(|panic| resume_unwind(panic)));
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(recover)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Queue(error)
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::Queue(Error::storage(error))
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        let made = Python::attach(|py| match failure {
            Failure::Python(error) => Err(error),
            Failure::Exiting => Err(PySystemExit::new_err(())),
            Failure::Queue(error) => from_queue(py, &error).map(Bound::unbind),
            Failure::Closed => exception(py, "ClosedError", "the queue is closed").map(Bound::unbind),
            Failure::Settled => exception(py, "ClaimLostError", "the claim is settled already").map(Bound::unbind),
        });
        made.map_or_else(|error| error, |made| Python::attach(|py| Self::from_value(made.into_bound(py))))
    }
}

fn exception<'py>(py: Python<'py>, class: &str, message: &str) -> PyResult<Bound<'py, PyAny>> {
    static ERRORS: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    let errors = ERRORS.get_or_try_init(py, || py.import("midturn._errors").map(Bound::unbind))?;
    errors.bind(py).call_method1(class, (message,))
}

fn from_queue<'py>(py: Python<'py>, error: &Error) -> PyResult<Bound<'py, PyAny>> {
    let made = exception(py, class_of(error), &error.to_string())?;
    match error {
        Error::TooLarge { limit, .. } => made.setattr("limit", limit)?,
        Error::UuidInUse { context, .. } | Error::ContextBusy(context) => made.setattr("context", context.as_str())?,
        Error::WrongState { state, .. } => made.setattr("state", state.name())?,
        Error::QueueFull { context, cap } => {
            made.setattr("context", context.as_ref().map(|context| context.as_str()))?;
            made.setattr("cap", cap)?;
        }
        _ => {}
    }
    Ok(made)
}

fn class_of(error: &Error) -> &'static str {
    match error {
        Error::Invalid(_) => "InvalidError",
        Error::TooLarge { .. } => "TooLargeError",
        Error::UuidInUse { .. } => "UuidInUseError",
        Error::QueueFull { .. } => "QueueFullError",
        Error::ContextBusy(_) => "ContextBusyError",
        Error::CursorTooOld => "CursorTooOldError",
        Error::NotFound(_) => "NotFoundError",
        Error::WrongState { .. } => "WrongStateError",
        Error::ClaimLost => "ClaimLostError",
        Error::TurnLost => "TurnLostError",
        Error::Reentrant => "ReentrantError",
        Error::Forked => "ForkedError",
        Error::Open { .. } => "OpenError",
        Error::NewerSchema { .. } => "NewerSchemaError",
        Error::Busy => "BusyError",
        Error::DiskFull => "DiskFullError",
        Error::SyncFailed => "SyncFailedError",
        Error::FileMoved(_) => "FileMovedError",
        Error::Corrupt(_) => "CorruptError",
        Error::Unsupported(_) => "UnsupportedError",
        _ => "StorageError",
    }
}
