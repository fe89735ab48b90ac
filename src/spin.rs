//! Waiting a moment before going to sleep. To sleep and be woken costs more than most calls do.

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

/// The longest spin that is worth it, which covers a commit and a fast sync. One that takes longer has
/// wasted a core, or has given it to other work and so comes back later than a sleeper would.
pub const LONGEST: Duration = Duration::from_micros(500);

/// The most credit that waits can save up. Each earns one.
const MOST_CREDIT: i32 = 64;

/// What a stall costs. Any further spin that it makes too long only loses what it earned.
const PENALTY: i32 = 8;

/// How many waits go without spinning once the credit is used up.
const REST: i32 = 256;

/// A place where threads wait. It stops spinning while that seldom pays, as on a slow disk or a busy machine.
#[derive(Default)]
pub struct Spin {
    /// Threads may overwrite each other's changes, which only blurs an estimate.
    credit: AtomicI32,
    /// How many stalls there have been. One, such as a checkpoint, can hold up every thread that is spinning.
    stalls: AtomicU32,
}

impl Spin {
    /// Yields to other threads until `attempt` gives something, or `limit` has passed.
    pub fn until<T>(&self, limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        let credit = (self.credit.load(Ordering::Relaxed) + 1).min(MOST_CREDIT);
        self.credit.store(credit, Ordering::Relaxed);
        if credit < 0 {
            return None;
        }
        let (began, stalls) = (Instant::now(), self.stalls.load(Ordering::Relaxed));
        loop {
            thread::yield_now();
            let (value, spent) = (attempt(), began.elapsed());
            if spent > LONGEST {
                let is_first = self.stalls.swap(stalls.wrapping_add(1), Ordering::Relaxed) == stalls;
                let left = self.credit.load(Ordering::Relaxed) - if is_first { PENALTY } else { 1 };
                self.credit.store(if left < 0 { -REST } else { left }, Ordering::Relaxed);
            }
            if value.is_some() || spent > limit {
                return value;
            }
        }
    }
}
