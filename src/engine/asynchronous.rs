//! The engine for async callers. They wait in the same queue as blocking ones, but hold no thread:
//! a fixed few threads of the engine's do their reads and lead their commits.
//!
//! A runtime's own blocking pool would not do. It starts a thread whenever it sees none idle, and
//! so grows without bound under load, however few calls are let into it at once.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Instant;

use tokio::sync::oneshot;
use tokio::time::timeout_at;

use super::call::{self, Call, Job};
use super::group_commit::Lead;
use super::thread_pool::ThreadPool;
use super::write_queue::{Caller, Status};
use super::{Engine, Op, Rule};
use crate::error::{Error, Result};
use crate::sync::lock;

const READERS: usize = 4;

/// The threads, which start when they are first needed.
#[derive(Default)]
pub struct Threads {
    readers: OnceLock<ThreadPool>,
    writers: OnceLock<ThreadPool>,
}

/// A write that is in the queue or under way, as long as its future waits for it.
struct Awaited<'a, T, R: Rule<T>> {
    engine: &'a Engine,
    call: Arc<Call<T, R>>,
    caller: Arc<Caller>,
    /// Whether all that it does is to hand something out, so that it need not run for nobody.
    is_optional: bool,
}

impl<T, R: Rule<T>> Drop for Awaited<'_, T, R> {
    fn drop(&mut self) {
        let is_over =
            self.engine.process.is_parent() || (self.is_optional && lock(&self.engine.queue).withdraw(&self.caller));
        if !is_over {
            self.call.abandon(self.engine);
        }
    }
}

impl Engine {
    fn spawn(&self, pool: &OnceLock<ThreadPool>, size: usize, work: impl FnOnce(&Self) + Send + 'static) {
        if let Some(engine) = self.this.upgrade() {
            pool.get_or_init(|| ThreadPool::new(size)).execute(move || work(&engine));
        }
    }

    /// Runs short blocking work on a reading thread, unless its caller has gone or its time has run out by then.
    pub async fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.check_caller()?;
        let ((sender, answer), deadline) =
            (oneshot::channel(), self.deadline().max(Instant::now() + super::BACKGROUND_TIMEOUT));
        self.spawn(&self.threads.readers, READERS, move |engine| {
            if !sender.is_closed() && Instant::now() < deadline {
                drop(sender.send(catch_unwind(AssertUnwindSafe(|| work(engine)))));
            }
        });
        answer.await.map_err(|_| Error::Busy)?.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// The async form of [`Self::run`]. A write that has begun completes even if the future is dropped.
    pub async fn run_async<T, R>(&self, mut op: Op<T, R>) -> Result<T>
    where
        T: Send + 'static,
        R: Rule<T> + Send + 'static,
    {
        self.check_caller()?;
        let deadline = self.deadline();
        if self.should_check(&op) {
            match self.offload(move |engine| Ok(engine.check(&mut op.rule)?.ok_or(op))).await? {
                Ok(nothing) => return Ok(nothing),
                Err(returned) => op = returned,
            }
        }
        let is_optional = op.undo.is_some() && op.fallback.is_empty();
        let (call, request) = Call::new(op);
        let caller = self.enter(Some(call.clone()), request, deadline, None);
        let mut awaited = Awaited { engine: self, call, caller, is_optional };

        let mut limit = deadline;
        while timeout_at(limit.into(), served(&awaited.caller)).await.is_err() {
            if lock(&self.queue).withdraw(&awaited.caller) {
                awaited.call.finish(self, Err(Error::Busy));
                break;
            }
            limit = Instant::now() + super::BACKGROUND_TIMEOUT / 100;
        }
        awaited.is_optional = false;
        call::conclude(awaited.call.take().0).and_then(|value| awaited.caller.synced().map(|()| value))
    }

    /// Leads a commit or a sync for a task, which has no thread to do that on.
    pub(super) fn stand_in(&self, task: Arc<Caller>, to: Status) {
        let threads = self.limits.writers + usize::from(self.syncs.is_some());
        self.spawn(&self.threads.writers, threads, move |engine| match to {
            Status::Syncing => engine.sync_all(),
            _ => Lead::new(engine, &task, None).commit(),
        });
    }

    /// Wakes the tasks whose jobs are done, each once its listeners have been called. Those may
    /// write, so they do not run on the thread that leads.
    pub(super) fn answer_tasks(&self, tasks: Vec<Arc<Caller>>) {
        if !tasks.is_empty() {
            self.deferred.start(self);
        }
        for task in tasks {
            match task.job.as_ref().map(|job| job.take_events()).filter(|events| !events.is_empty()) {
                None => task.wake(Status::Done),
                Some(events) => self.spawn(&self.threads.readers, READERS, move |_| {
                    drop(events);
                    task.wake(Status::Done);
                }),
            }
        }
    }
}

fn served(caller: &Caller) -> impl Future<Output = ()> {
    poll_fn(|task| {
        let mut state = lock(&caller.state);
        state.waker = Some(task.waker().clone());
        if state.status == Status::Done { Poll::Ready(()) } else { Poll::Pending }
    })
}
