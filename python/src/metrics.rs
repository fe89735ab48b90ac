//! The crate's two points of observation.

use std::sync::Mutex;

use midturn::{ContextId, LoggingMessageQueueListener, MetricsGuard, QueueMetricsInterceptor};
use pyo3::prelude::*;

use crate::arguments::{Any, parse};
use crate::call::{Call, nothing};
use crate::error::Result;
use crate::lock;
use crate::open::Open;
use crate::queue::Queue;

#[pyclass(frozen, module = "midturn._native")]
pub struct LoggingListener(pub LoggingMessageQueueListener);

#[pymethods]
impl LoggingListener {
    #[new]
    fn new() -> Self {
        Self(LoggingMessageQueueListener::new())
    }

    fn counts(&self) -> [(&str, u64); 4] {
        [
            ("enqueued", self.0.enqueued_count()),
            ("drained", self.0.drained_count()),
            ("updated", self.0.updated_count()),
            ("removed", self.0.removed_count()),
        ]
    }
}

#[pyclass(frozen, module = "midturn._native")]
pub struct Metrics(QueueMetricsInterceptor, Open);

#[pymethods]
impl Metrics {
    #[new]
    fn new(queue: &Queue) -> Result<Self> {
        queue.opened().map(|open| Self(QueueMetricsInterceptor::new(open.inner().as_sync()), open))
    }

    fn counts(&self) -> (u64, u64, u64) {
        (self.0.executions_observed(), self.0.enqueued_during_executions(), self.0.drained_during_executions())
    }

    fn begin(&self, context: Any) -> Result<Call> {
        let (interceptor, open, context) = (self.0.clone(), self.1.clone(), parse::<ContextId>("context", context)?);
        Ok(Call::offloaded(move || Ok(Measurement(Mutex::new(Some((interceptor.begin(&context), open)))))))
    }
}

#[pyclass(frozen, module = "midturn._native")]
pub struct Measurement(Mutex<Option<(MetricsGuard, Open)>>);

#[pymethods]
impl Measurement {
    fn end(&self) -> Call {
        let running = lock(&self.0).take();
        Call::offloaded(move || {
            drop(running);
            Ok(nothing(()))
        })
    }
}
