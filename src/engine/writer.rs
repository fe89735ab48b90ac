//! Shared commits.
//!
//! Callers line up. The first one leads: it runs its own job and those behind it in one
//! transaction, so that they share one sync, and then hands the lead to whoever is next.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::call::{Job, Ran, Scene};
use crate::error::Error;
use crate::repository::{Commit, MessageQueueRepository};
use crate::rules::{Memo, Tx};
use crate::sync::lock;

/// How long a leader waits for one more of the callers that it expects. Less than any sync.
const LINGER: Duration = Duration::from_micros(40);

const WAITING: u8 = 0;
const LEADING: u8 = 1;
const DONE: u8 = 2;

#[derive(Default)]
pub struct Writer {
    line: Mutex<Line>,
}

#[derive(Default)]
struct Line {
    is_led: bool,
    waiting: VecDeque<Arc<Caller>>,
    /// How many callers were about when the last commit ended.
    crowd: usize,
    /// What the last leader knew when it committed.
    memo: Memo,
}

struct Caller {
    /// `None` for a caller that wants the lead for work of its own.
    job: Option<Arc<dyn Job>>,
    thread: Thread,
    state: AtomicU8,
    /// Those whom it is to wake once it is woken.
    others: Mutex<Vec<Arc<Caller>>>,
}

impl Caller {
    fn wake(&self, state: u8) {
        self.state.store(state, Ordering::Release);
        self.thread.unpark();
    }
}

/// Wakes callers whose jobs are done. That costs as much as the jobs did, so each that is woken
/// takes over half of the rest, and other cores share the work.
fn wake_all(mut served: Vec<Arc<Caller>>) {
    while let Some(caller) = served.pop() {
        *lock(&caller.others) = served.split_off(served.len().div_ceil(2));
        caller.wake(DONE);
    }
}

/// The right to write. Dropping it passes it on, and wakes those who were served.
struct Lead<'a> {
    writer: &'a Writer,
    served: Vec<Arc<Caller>>,
    memo: Memo,
}

impl Writer {
    /// Returns once `job` has its final outcome.
    pub fn share(&self, job: Arc<dyn Job>, repository: &dyn MessageQueueRepository, scene: Scene) {
        if let Some(mut lead) = self.line_up(Some(&job)) {
            lead.commit(vec![job], repository, scene);
        }
    }

    pub fn alone<T>(&self, work: impl FnOnce() -> T) -> T {
        let _lead = self.line_up(None);
        work()
    }

    /// Waits for the lead, or gives `None` once another leader has done the job.
    fn line_up(&self, job: Option<&Arc<dyn Job>>) -> Option<Lead<'_>> {
        let mut line = lock(&self.line);
        if std::mem::replace(&mut line.is_led, true) {
            let caller = Caller {
                job: job.cloned(),
                thread: thread::current(),
                state: AtomicU8::new(WAITING),
                others: Mutex::default(),
            };
            let caller = Arc::new(caller);
            line.waiting.push_back(caller.clone());
            drop(line);
            loop {
                match caller.state.load(Ordering::Acquire) {
                    WAITING => thread::park(),
                    LEADING => break,
                    _ => {
                        wake_all(std::mem::take(&mut lock(&caller.others)));
                        return None;
                    }
                }
            }
        }
        Some(Lead { writer: self, served: Vec::new(), memo: Memo::default() })
    }
}

impl Lead<'_> {
    /// Commits `jobs` and any that join them. One that fails halfway is left out and the rest are
    /// run again, which spares the usual case a savepoint for each.
    fn commit(&mut self, mut jobs: Vec<Arc<dyn Job>>, repository: &dyn MessageQueueRepository, scene: Scene) {
        let mut memo = Some(std::mem::take(&mut lock(&self.writer.line).memo));
        self.admit(&mut jobs, Commit::Durable);
        while let Some(how) = jobs.iter().map(|job| job.how()).max() {
            let mut spoiler = None;
            let result = catch_unwind(AssertUnwindSafe(|| {
                repository.write(&super::plan(repository, how), &mut |store| {
                    let is_undisturbed = store.is_undisturbed();
                    let mut tx = Tx::writing(store);
                    if let Some(memo) = memo.take().filter(|_| is_undisturbed) {
                        tx.memo = memo;
                    }
                    let (mut next, mut is_needed) = (0, false);
                    while next < jobs.len() || self.gather(&mut jobs, how) {
                        match jobs[next].run(&mut tx, scene) {
                            Ran::Well => is_needed = true,
                            Ran::Harmlessly => {}
                            Ran::Badly => {
                                spoiler = Some(next);
                                return false;
                            }
                        }
                        next += 1;
                    }
                    memo = Some(tx.memo);
                    is_needed
                })
            }));
            match (result.unwrap_or_else(|_| Err(Error::storage("the repository panicked"))), spoiler) {
                (Ok(()), Some(spoiler)) => drop(jobs.remove(spoiler)),
                (Ok(()), None) => return self.memo = memo.unwrap_or_default().trimmed(),
                (Err(error), _) => return jobs.iter().for_each(|job| job.fail(error.clone())),
            }
        }
    }

    /// Takes in late arrivals. Callers woken after the last commit are probably on their way back,
    /// and it is cheaper to wait a moment for them than to sync again.
    fn gather(&mut self, jobs: &mut Vec<Arc<dyn Job>>, how: Commit) -> bool {
        let (before, mut deadline) = (jobs.len(), None);
        loop {
            let expects_more = self.admit(jobs, how);
            if jobs.len() > before {
                return true;
            }
            if !expects_more || Instant::now() >= *deadline.get_or_insert_with(|| Instant::now() + LINGER) {
                return false;
            }
            thread::yield_now();
        }
    }

    /// Moves the jobs at the front of the line that a commit of this kind can serve, and says
    /// whether more could follow them.
    fn admit(&mut self, jobs: &mut Vec<Arc<dyn Job>>, how: Commit) -> bool {
        let mut line = lock(&self.writer.line);
        while let Some(job) = line.waiting.front().and_then(|caller| caller.job.clone()).filter(|job| job.how() <= how)
        {
            jobs.push(job);
            self.served.extend(line.waiting.pop_front());
        }
        how == Commit::Durable && line.waiting.is_empty() && self.served.len() + 1 < line.crowd
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        let mut line = lock(&self.writer.line);
        line.memo = std::mem::take(&mut self.memo);
        line.crowd = 1 + self.served.len() + line.waiting.len();
        let next = line.waiting.pop_front();
        line.is_led = next.is_some();
        drop(line);
        if let Some(next) = next {
            next.wake(LEADING);
        }
        wake_all(std::mem::take(&mut self.served));
    }
}
