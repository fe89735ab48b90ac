//! What every test binary may use, though not each uses all of it.
#![allow(dead_code)]

use std::time::{Duration, Instant};

/// Long enough never to be reached unless something is wrong.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for something that another thread or process brings about and gives no signal of.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A number that the environment may override. It is printed, which shows if the test fails.
pub fn setting(name: &str, default: u64) -> u64 {
    let value = std::env::var(name).map_or(default, |value| value.parse().unwrap());
    println!("{name}={value}");
    value
}
