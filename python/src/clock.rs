//! The crate's clock for tests.

use midturn::Clock;
use pyo3::prelude::*;

use crate::arguments::span;

#[pyclass(frozen, module = "midturn._native")]
pub struct ManualClock(pub midturn::testing::ManualClock);

#[pymethods]
impl ManualClock {
    #[new]
    fn new() -> Self {
        Self(midturn::testing::ManualClock::new())
    }

    fn now(&self) -> i64 {
        self.0.now().timestamp_millis()
    }

    fn advance(&self, seconds: f64) {
        self.0.advance(span(seconds));
    }

    fn rewind(&self, seconds: f64) {
        self.0.rewind(span(seconds));
    }
}
