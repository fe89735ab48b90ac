//! The crate's two points of observation.

use std::sync::{Arc, Mutex};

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

type Totals = Arc<Mutex<[u64; 3]>>;

/// An interceptor keeps its queue open, so each measurement has its own, and this adds them up.
#[pyclass(frozen, module = "midturn._native")]
pub struct Metrics(Totals);

#[pymethods]
impl Metrics {
    #[new]
    fn new() -> Self {
        Self(Totals::default())
    }

    fn counts(&self) -> Vec<(&str, u64)> {
        ["executions", "enqueued", "drained"].into_iter().zip(*lock(&self.0)).collect()
    }

    fn begin(&self, queue: &Queue, context: Any) -> Result<Call> {
        let (totals, open, context) = (self.0.clone(), queue.opened()?, parse::<ContextId>("context", context)?);
        Ok(Call::offloaded(move || {
            let interceptor = QueueMetricsInterceptor::new(open.inner().as_sync());
            Ok(Measurement(totals, Mutex::new(Some((interceptor.begin(&context), interceptor, open)))))
        }))
    }
}

#[pyclass(frozen, module = "midturn._native")]
pub struct Measurement(Totals, Mutex<Option<(MetricsGuard, QueueMetricsInterceptor, Open)>>);

#[pymethods]
impl Measurement {
    fn end(&self) -> Call {
        let (totals, running) = (self.0.clone(), lock(&self.1).take());
        Call::offloaded(move || {
            if let Some((guard, seen, _open)) = running {
                drop(guard);
                let counts =
                    [seen.executions_observed(), seen.enqueued_during_executions(), seen.drained_during_executions()];
                lock(&totals).iter_mut().zip(counts).for_each(|(total, count)| *total += count);
            }
            Ok(nothing(()))
        })
    }
}
