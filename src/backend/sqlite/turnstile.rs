//! Taking the write lock fairly between processes.
//!
//! SQLite's own busy handler sleeps so long that a steady writer starves the others. Here writers
//! that wait hold a shared lock on a file, and one that finds it held joins them. Nobody ever blocks
//! on that file, so a stopped process can slow the others but not stall them.

use std::fs::File;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::files::Files;
use crate::error::{Error, Result};
use crate::spin::{self, Spin};
use crate::sync::lock;
use crate::sys::fork::Unshared;

/// How long a writer may go on committing before it looks whether others wait.
const SLICE: Duration = Duration::from_millis(1);

pub struct Turnstile {
    waiting: Unshared<File>,
    slice_began: Mutex<Option<Instant>>,
    spin: Spin,
}

impl Turnstile {
    pub fn open(files: &Files) -> Result<Self> {
        Ok(Self { waiting: files.open_in_folder("waiting")?, slice_began: Mutex::new(None), spin: Spin::default() })
    }

    /// Calls `try_lock` until it is not busy, or `deadline` has passed.
    pub fn pass(&self, deadline: Instant, mut try_lock: impl FnMut() -> Result<()>) -> Result<()> {
        let mut slice_began = lock(&self.slice_began);
        if slice_began.is_none_or(|began| began.elapsed() > SLICE) {
            let is_alone = self.waiting.try_lock().is_ok() && self.waiting.unlock().is_ok();
            *slice_began = is_alone.then(Instant::now);
        }
        let mut unless_busy = || Some(try_lock()).filter(|result| !matches!(result, Err(Error::Busy)));
        if slice_began.is_some()
            && let Some(done) = unless_busy().or_else(|| self.spin.until(spin::LONGEST, &mut unless_busy))
        {
            return done;
        }
        let (started, mut is_waiting) = (Instant::now(), false);
        let result = loop {
            // Windows stacks shared locks, and one unlock would release only the first.
            is_waiting = is_waiting || self.waiting.try_lock_shared().is_ok();
            // Those who have waited longer try more often, until it is plainly a long wait.
            let pause = Duration::from_micros(match started.elapsed().as_millis() {
                0..3 => 500,
                3..100 => 150,
                _ => 2000,
            });
            sleep(pause.min(deadline.saturating_duration_since(Instant::now())));
            match try_lock() {
                Err(Error::Busy) if Instant::now() < deadline => {}
                done => break done,
            }
        };
        if is_waiting {
            let _ = self.waiting.unlock();
        }
        *slice_began = Some(Instant::now());
        result
    }
}
