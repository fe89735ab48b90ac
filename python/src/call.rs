//! A call that has not been made yet, which a thread can block on or a task can poll.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::{Failure, Result, catching};
use crate::process::Process;
use crate::wakeups::Wakeups;
use crate::{interpreter, lock};

/// How often the main thread looks for Ctrl-C while it waits.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(25);

thread_local! {
    /// What a listener raised on this thread that must not be swallowed, such as `KeyboardInterrupt`.
    pub static INTERRUPTION: Cell<Option<Failure>> = const { Cell::new(None) };
}

/// A result that becomes a Python object once its caller has the GIL.
type Value = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

pub trait Output: for<'py> IntoPyObject<'py> + Send + 'static {}

impl<T: for<'py> IntoPyObject<'py> + Send + 'static> Output for T {}

fn value(output: impl Output) -> Value {
    Box::new(|py| output.into_py_any(py))
}

pub enum Step {
    /// Makes the call at once if its argument says that it may block, and otherwise gives a future.
    Start(Box<dyn FnOnce(bool) -> Result<Step> + Send>),
    Future(Pin<Box<dyn Future<Output = Result<Value>> + Send>>),
    Done(Value),
}

impl Step {
    pub fn done(output: impl Output) -> Self {
        Self::Done(value(output))
    }

    pub fn future<T: Output>(future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self::Future(Box::pin(async { future.await.map(value) }))
    }

    /// Goes as far as it can without waiting for a waker.
    fn advance(self, may_block: bool, waker: impl FnOnce() -> Waker) -> Result<Self> {
        catching(|| match if let Self::Start(start) = self { start(may_block)? } else { self } {
            Self::Future(mut future) => {
                let _runtime = Process::current().runtime().enter();
                match future.as_mut().poll(&mut Context::from_waker(&waker())) {
                    Poll::Ready(result) => result.map(Self::Done),
                    Poll::Pending => Ok(Self::Future(future)),
                }
            }
            step => Ok(step),
        })
    }
}

#[pyclass(frozen, generic, module = "midturn._native")]
pub struct Call {
    step: Mutex<Option<Step>>,
    /// The process whose runtime its future has been polled in.
    process: Mutex<Option<&'static Process>>,
}

impl Call {
    fn new(step: Step) -> Self {
        Self { step: Mutex::new(Some(step)), process: Mutex::new(None) }
    }

    /// A call with a blocking form, which spares a thread the trip to the queue's own threads.
    pub fn either(start: impl FnOnce(bool) -> Result<Step> + Send + 'static) -> Self {
        Self::new(Step::Start(Box::new(start)))
    }

    /// A call that is a future for threads too, so that Ctrl-C can cancel it.
    pub fn future<T: Output>(future: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self::new(Step::future(future))
    }

    /// Work that blocks, which the runtime's threads do.
    pub fn offloaded<T: Output>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        Self::future(offload(work))
    }

    fn take(&self) -> Result<Step> {
        let step = lock(&self.step).take();
        if lock(&self.process).is_some_and(|process| !process.is_current()) {
            // Its timers are in the parent's runtime, whose locks may be held for ever in this child.
            std::mem::forget(step);
            return Err(midturn::Error::Forked.into());
        }
        step.ok_or_else(|| Failure::invalid("the call has been made already"))
    }
}

pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(|| catching(work)).await.map_err(midturn::Error::storage)?
}

#[pymethods]
impl Call {
    /// Makes the call without the GIL. A signal handler that raises cancels a future.
    fn block(&self, py: Python<'_>) -> Result<Py<PyAny>> {
        let waker = || Arc::new(Unpark(thread::current())).into();
        let (mut step, mut is_main) = (self.take()?, None);
        loop {
            let advanced = py.detach(|| {
                // Only the main thread runs signal handlers, so no other need come back before it is done.
                let until = Instant::now() + SIGNAL_INTERVAL;
                loop {
                    step = step.advance(true, waker)?;
                    match (&step, until.checked_duration_since(Instant::now())) {
                        (Step::Done(_), _) => return Ok(step),
                        _ if is_main == Some(false) => thread::park(),
                        (_, Some(left)) => thread::park_timeout(left),
                        (_, None) => return Ok(step),
                    }
                }
            });
            step = match INTERRUPTION.take().map_or(advanced, Err)? {
                Step::Done(value) => return Ok(value(py)?),
                waiting => waiting,
            };
            py.check_signals()?;
            is_main = Some(is_main.map_or_else(is_main_thread, Ok)?);
        }
    }

    /// Polls the call, which does not block. It gives the result in a tuple, or `None` until `token` is woken.
    fn poll(&self, py: Python<'_>, wakeups: &Wakeups, token: u64) -> Result<Option<(Py<PyAny>,)>> {
        match self.take()?.advance(false, || wakeups.waker(token))? {
            Step::Done(value) => Ok(Some((value(py)?,))),
            waiting => {
                *lock(&self.step) = Some(waiting);
                lock(&self.process).get_or_insert_with(Process::current);
                Ok(None)
            }
        }
    }

    /// Drops the call, which gives back whatever it had taken.
    fn cancel(&self) {
        if lock(&self.step).is_some() {
            drop(self.take());
        }
    }
}

fn is_main_thread() -> Result<bool> {
    let asked = interpreter::enter(|py| {
        let threading = py.import("threading")?;
        threading.call_method0("main_thread")?.getattr("ident")?.eq(threading.call_method0("get_ident")?)
    });
    if let Err(Failure::Exiting) = asked { Ok(false) } else { asked }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Makes a [`Call`] of an expression that is valid for a blocking and for an async receiver.
///
/// `$owner` has a method `inner`, whose result has `as_sync`. `$finish` turns the result into an [`Output`].
macro_rules! twin {
    ($owner:ident = $make:expr, |$receiver:ident| $call:expr, $finish:expr) => {{
        let $owner = $make;
        Ok($crate::call::Call::either(move |may_block| {
            if may_block {
                let $receiver = $owner.inner().as_sync();
                return Ok($crate::call::Step::done($call.map($finish)?));
            }
            Ok($crate::call::Step::future(async move {
                let $receiver = $owner.inner();
                Ok($call.await.map($finish)?)
            }))
        }))
    }};
}
pub(crate) use twin;

/// The output of a call that gives nothing. `()` itself would become an empty tuple.
pub fn nothing((): ()) -> Option<()> {
    None
}
