use std::sync::{Arc, Mutex};
use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::model::{Clock, time};
use crate::sync::lock;

/// A clock that moves only when told to. Clones share the time.
///
/// Moving it wakes nobody: call `reap`, or try again with a zero time-out.
#[derive(Debug, Clone)]
pub struct ManualClock(Arc<Mutex<DateTime<Utc>>>);

impl ManualClock {
    /// A clock stopped at the present moment.
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(time::date(Utc::now().timestamp_millis()))))
    }

    /// Moves it forward.
    pub fn advance(&self, span: Duration) {
        self.step(time::millis(span));
    }

    /// Moves it back.
    pub fn rewind(&self, span: Duration) {
        self.step(-time::millis(span));
    }

    fn step(&self, millis: i64) {
        let mut now = lock(&self.0);
        *now = time::date(now.timestamp_millis() + millis);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for ManualClock {
    fn now(&self) -> DateTime<Utc> {
        *lock(&self.0)
    }
}
