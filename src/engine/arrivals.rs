//! The contexts to which this manager has only just added input.
//!
//! A claim first checks, without the write lock, that there is something to take. An enqueue a
//! moment ago tells it that as reliably as its own look would, since either can be overtaken.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::model::{ContextId, Priority};
use crate::sync::lock;

const FRESH: Duration = Duration::from_millis(1);
const MOST: usize = 256;

#[derive(Default)]
pub struct Arrivals(Mutex<HashMap<ContextId, (Priority, Instant)>>);

impl Arrivals {
    pub fn note(&self, changes: &[(ContextId, Option<Priority>)]) {
        if changes.is_empty() {
            return;
        }
        let (mut arrivals, now) = (lock(&self.0), Instant::now());
        for (context, gained) in changes {
            if arrivals.len() >= MOST {
                arrivals.clear();
            }
            match gained {
                Some(priority) => arrivals.insert(context.clone(), (*priority, now)),
                None => arrivals.remove(context),
            };
        }
    }

    /// Says yes once at most for each arrival.
    pub fn take(&self, context: &ContextId, max_priority: Priority) -> bool {
        lock(&self.0).remove(context).is_some_and(|(priority, at)| priority <= max_priority && at.elapsed() < FRESH)
    }
}
