//! A fixed few threads that run jobs in order.
//!
//! They sleep on the standard library's locks. The usual pools sleep in `parking_lot`, whose global
//! table of sleepers is left dangling in a forked child.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use crate::sync::lock;

/// Once it is dropped, its threads run the jobs that are left and end.
pub struct ThreadPool(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    is_closed: bool,
}

impl ThreadPool {
    pub fn new(size: usize) -> Self {
        let pool = Self(Arc::default());
        for _ in 0..size {
            let (shared, builder) = (pool.0.clone(), thread::Builder::new().name("midturn-async".into()));
            builder.spawn(move || shared.work()).expect("the system has no thread to spare");
        }
        pool
    }

    pub fn execute(&self, job: impl FnOnce() + Send + 'static) {
        lock(&self.0.state).jobs.push_back(Box::new(job));
        self.0.changed.notify_one();
    }
}

impl Shared {
    fn work(&self) {
        loop {
            let state = self.changed.wait_while(lock(&self.state), |state| state.jobs.is_empty() && !state.is_closed);
            let Some(job) = state.unwrap_or_else(PoisonError::into_inner).jobs.pop_front() else { return };
            let _ = catch_unwind(AssertUnwindSafe(job));
        }
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        lock(&self.0.state).is_closed = true;
        self.0.changed.notify_all();
    }
}
