//! Waiting a moment before going to sleep. To sleep and be woken costs more than most calls do.

use std::sync::atomic::{AtomicI32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// The most credit that waits can save up. Each earns one.
const MOST_CREDIT: i32 = 64;

/// What a wait costs that spun in vain.
const FINE: i32 = 8;

/// How many waits go without spinning once the credit is used up.
const ABSTINENCE: i32 = 256;

/// A spin that took this long gave its core to other work, and a sleeper would have been woken sooner.
const PREEMPTED: Duration = Duration::from_millis(1);

/// A place where threads wait. It stops spinning while that seldom pays, as on a slow disk or a busy machine.
pub struct Spin {
    limit: Duration,
    credit: AtomicI32,
}

impl Spin {
    pub fn for_up_to(limit: Duration) -> Self {
        Self { limit, credit: AtomicI32::new(0) }
    }

    /// Yields to other threads until `attempt` gives something. `None` if it is time to sleep instead.
    pub fn until<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        // Threads may overwrite each other's credit, which only blurs an estimate.
        let credit = (self.credit.load(Ordering::Relaxed) + 1).min(MOST_CREDIT);
        self.credit.store(credit, Ordering::Relaxed);
        if credit < 0 {
            return None;
        }
        let began = Instant::now();
        loop {
            thread::yield_now();
            let (value, spent) = (attempt(), began.elapsed());
            if spent > if value.is_some() { PREEMPTED } else { self.limit } {
                let left = self.credit.load(Ordering::Relaxed) - FINE;
                self.credit.store(if left < 0 { -ABSTINENCE } else { left }, Ordering::Relaxed);
                return value;
            }
            if value.is_some() {
                return value;
            }
        }
    }
}
