//! Begin, run a rule, commit, wake waiters, call listeners: written once for every call.

mod announcement;
#[cfg(feature = "tokio")]
mod asynchronous;
mod call;
mod deferred_release;
mod group_commit;
mod hints;
mod listeners;
mod op;
mod sync_queue;
#[cfg(all(test, feature = "testing"))]
mod tests;
#[cfg(feature = "tokio")]
mod thread_pool;
mod wait;
mod waiters;
mod write_queue;

use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Once, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use self::call::{Call, Job, SharedJob};
use self::deferred_release::DeferredReleases;
pub use self::deferred_release::{Occasion, Release};
use self::group_commit::Lead;
pub use self::listeners::ListenerId;
use self::listeners::Listeners;
use self::op::Request;
pub use self::op::{Op, Rule};
use self::sync_queue::SyncQueue;
pub use self::wait::Wait;
use self::waiters::Waiters;
pub use self::waiters::Want;
use self::write_queue::{Caller, Status, WriteQueue};
use crate::error::{Error, Result};
use crate::model::{Clock, ContextId, Contexts};
use crate::repository::{Commit, Limits, MessageQueueRepository, Millis, Topic};
use crate::rules::{Effects, Halt, Step, Tx};
use crate::spin::{self, Spin};
use crate::sync::lock;
use crate::sys::fork::Process;

/// How long background work waits for other writers, so that closing the queue never waits long for it.
const BACKGROUND_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Engine {
    pub repository: Box<dyn MessageQueueRepository>,
    pub listeners: Arc<Listeners>,
    pub hints: hints::Hints,
    pub process: Process,
    this: Weak<Self>,
    limits: Limits,
    clock: Arc<dyn Clock>,
    queue: Mutex<WriteQueue>,
    syncs: Option<SyncQueue>,
    /// Where callers wait to be served.
    spin: Spin,
    /// Where a leader waits for more callers.
    linger: Spin,
    deferred: DeferredReleases,
    /// How many hand-outs are under way although their callers have gone.
    abandoned: AtomicUsize,
    /// Those who wait for input or on a turn.
    consumers: Audience,
    /// Those who wait for events.
    followers: Audience,
    #[cfg(feature = "tokio")]
    threads: asynchronous::Threads,
}

/// The waiters that one subscription to the repository serves.
struct Audience {
    waiters: Arc<Waiters>,
    subscribed: Once,
}

impl Audience {
    fn new() -> Self {
        Self { waiters: Arc::default(), subscribed: Once::new() }
    }
}

impl Engine {
    pub fn new(repository: Box<dyn MessageQueueRepository>, clock: Arc<dyn Clock>) -> Arc<Self> {
        let limits = repository.limits();
        Arc::new_cyclic(|this| Self {
            syncs: repository.syncer().map(SyncQueue::new),
            repository,
            linger: Spin::default(),
            spin: Spin::default(),
            listeners: Arc::default(),
            hints: hints::Hints::default(),
            process: Process::current(),
            this: this.clone(),
            limits,
            clock,
            queue: Mutex::new(WriteQueue::new(limits.writers)),
            deferred: DeferredReleases::default(),
            abandoned: AtomicUsize::new(0),
            consumers: Audience::new(),
            followers: Audience::new(),
            #[cfg(feature = "tokio")]
            threads: Default::default(),
        })
    }

    /// Fails in a forked child, and inside a rule.
    pub fn check_caller(&self) -> Result<()> {
        if self.process.is_parent() { Err(Error::Forked) } else { call::refuse_reentry() }
    }

    pub fn now(&self) -> Millis {
        self.clock.now().timestamp_millis()
    }

    /// When a call that begins now stops waiting for other writers.
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.limits.timeout.min(Duration::from_secs(u32::MAX.into()))
    }

    /// The same for background work.
    pub fn short_deadline(&self) -> Instant {
        Instant::now() + self.limits.timeout.min(BACKGROUND_TIMEOUT)
    }

    /// Has the next read of the log see every event that is committed.
    pub fn publish_log(&self) -> Result<()> {
        self.check_caller().and_then(|()| self.repository.publish_log())
    }

    /// Runs a rule that only reads.
    pub fn read<T>(&self, mut rule: impl FnMut(&mut Tx) -> Step<T>) -> Result<T> {
        self.check(&mut rule)?.ok_or_else(|| Error::storage("a read tried to write"))
    }

    /// Runs a rule without the write lock. `None` means that it has something to change.
    pub fn check<T>(&self, rule: &mut impl Rule<T>) -> Result<Option<T>> {
        self.check_caller()?;
        let mut outcome = None;
        // A newer format is the cause of whatever else goes wrong.
        let mut explained = |tx: &mut Tx| match rule(tx) {
            Err(Halt::Failed(error @ Error::Storage(_))) => Err(match tx.read().settings() {
                Err(newer @ Error::NewerSchema { .. }) => newer.into(),
                _ => error.into(),
            }),
            result => result,
        };
        self.repository
            .read(&mut |store| outcome = Some(call::run_rule(self, &mut Tx::reading(store), &mut explained).0))?;
        if let Some(Ok(Err(Halt::NeedsWriter))) = outcome { Ok(None) } else { call::conclude(outcome).map(Some) }
    }

    /// Whether input probably waits in a context, where that can spare a check.
    pub fn takes_hint(&self, id: &ContextId) -> bool {
        self.limits.writers == 1 && self.hints.take(id)
    }

    /// Whether a check without the write lock could spare a write, and would see all that it must.
    fn should_check<T, R>(&self, op: &Op<T, R>) -> bool {
        op.checks_first && (self.limits.writers == 1 || op.request.is_alone()) && !self.is_behind(op.scope.as_ref())
    }

    /// Whether something in `scope` may be held that no caller has.
    fn is_behind(&self, scope: Option<&Contexts>) -> bool {
        self.abandoned.load(Ordering::SeqCst) > 0 || scope.is_some_and(|scope| !self.deferred.within(scope).is_empty())
    }

    /// The write that gives back whatever is held in `scope` for no caller, if anything is.
    pub fn catching_up(&self, scope: &Contexts) -> Option<Op<(), impl Rule<()> + use<>>> {
        self.is_behind(Some(scope)).then(|| Op::new(Commit::Lazy, |_| Ok(())).within(scope.clone()))
    }

    /// Runs a write and blocks until it is committed, perhaps by the thread of another caller.
    pub fn run<T: Send + 'static>(&self, op: Op<T, impl Rule<T> + Send + 'static>) -> Result<T> {
        self.run_by(op, self.deadline())
    }

    pub fn run_by<T, R>(&self, op: Op<T, R>, deadline: Instant) -> Result<T>
    where
        T: Send + 'static,
        R: Rule<T> + Send + 'static,
    {
        self.block_on(op, deadline, |call| Some(call.clone()))
    }

    /// Runs a write in a commit of its own on this thread, as one that borrows from its caller must.
    pub fn run_here<T>(&self, op: Op<T, impl Rule<T>>) -> Result<T> {
        self.block_on(op.alone_if(true), self.deadline(), |_| None)
    }

    fn block_on<T, R: Rule<T>>(
        &self,
        mut op: Op<T, R>,
        deadline: Instant,
        share: impl FnOnce(&Arc<Call<T, R>>) -> Option<SharedJob>,
    ) -> Result<T> {
        if let Err(error) = self.check_caller() {
            op.fallback.into_iter().for_each(|release| self.defer(release));
            return Err(error);
        }
        if self.should_check(&op)
            && let Some(nothing) = self.check(&mut op.rule)?
        {
            return Ok(nothing);
        }
        let (call, request) = Call::new(op);
        let caller = self.enter(share(&call), request, deadline, Some(thread::current()));
        loop {
            match self.wait_in_queue(&caller) {
                Status::Leading => Lead::new(self, &caller, Some(&*call)).commit(),
                Status::Syncing => self.sync_once(),
                Status::Waiting => break call.finish(self, Err(Error::Busy)),
                Status::Done => break,
            }
        }
        drop(call.take_events());
        let (outcome, owed) = call.take();
        // The clean-up after a failure gets what is left of the call's time, and then goes to the background.
        if owed.iter().any(|release| Instant::now() >= deadline || release.make(self, deadline).is_err()) {
            self.deferred.start(self);
        }
        call::conclude(outcome).and_then(|value| caller.synced().map(|()| value))
    }

    /// Runs `work` while none of this manager's other callers writes.
    pub fn exclusively<T>(&self, deadline: Instant, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_caller()?;
        let caller = self.enter(None, Request::new(Commit::Lazy, true), deadline, Some(thread::current()));
        match self.wait_in_queue(&caller) {
            Status::Leading => Lead::new(self, &caller, None).exclusively(work),
            _ => Err(Error::Busy),
        }
    }

    /// Puts a caller into the queue of writers.
    fn enter(
        &self,
        job: Option<SharedJob>,
        request: Request,
        deadline: Instant,
        thread: Option<Thread>,
    ) -> Arc<Caller> {
        let caller = Arc::new(Caller { job, request, deadline, thread, state: Mutex::default() });
        if lock(&self.queue).push(&caller) {
            self.appoint(caller.clone(), Status::Leading);
        }
        caller
    }

    /// Blocks until a caller is to lead or sync, or has been served. It gives `Waiting` if its time ran out first.
    fn wait_in_queue(&self, caller: &Arc<Caller>) -> Status {
        let is_called = || (lock(&caller.state).status != Status::Waiting).then_some(());
        is_called().or_else(|| self.spin.until(spin::LONGEST, is_called));
        loop {
            let status = take(&mut lock(&caller.state).status);
            match (status, caller.deadline.checked_duration_since(Instant::now())) {
                (Status::Waiting, Some(left)) => thread::park_timeout(left),
                (Status::Waiting, None) if lock(&self.queue).withdraw(caller) => return status,
                // It is part of a commit, which ends by the same deadline unless the disk is slow.
                (Status::Waiting, None) => thread::park_timeout(Duration::from_millis(10)),
                _ => {
                    let others = take(&mut lock(&caller.state).others);
                    group_commit::wake_all(others);
                    return status;
                }
            }
        }
    }

    /// Has a caller lead the next commit, or the next sync.
    fn appoint(&self, caller: Arc<Caller>, to: Status) {
        #[cfg(feature = "tokio")]
        if caller.thread.is_none() {
            return self.stand_in(caller, to);
        }
        caller.wake(to);
    }

    /// Wakes callers whose calls are complete.
    fn answer(&self, served: Vec<Arc<Caller>>) {
        let (blocked, tasks) = served.into_iter().partition(|caller| caller.thread.is_some());
        group_commit::wake_all(blocked);
        // A task's waker may panic, and whoever answers has yet to see to the next sync.
        let _ = catch_unwind(AssertUnwindSafe(|| self.answer_tasks(tasks)));
    }

    #[cfg(not(feature = "tokio"))]
    fn answer_tasks(&self, _: Vec<Arc<Caller>>) {}

    /// Makes a release that a `Drop` owes. It waits for that only if it `may_block` and no earlier one is still due.
    pub fn release(&self, release: Release, may_block: bool) {
        let is_prompt = may_block && self.check_caller().is_ok() && self.deferred.within(&Contexts::All).is_empty();
        if !is_prompt || release.make(self, self.deadline()).is_err() {
            self.defer(release);
        }
    }

    fn defer(&self, release: Release) {
        if !self.process.is_parent() {
            self.deferred.add([release]);
            self.deferred.start(self);
        }
    }

    pub fn close(&self) {
        self.deferred.close(self);
    }

    /// Has every waiter look again.
    pub fn wake_everyone(&self) {
        self.consumers.waiters.wake_everyone();
    }

    fn wake(&self, effects: &Effects) {
        if effects.wakes_all {
            self.consumers.waiters.wake(None);
        }
        if effects.logged {
            self.followers.waiters.wake(None);
        }
        effects.woken.iter().for_each(|context| self.consumers.waiters.wake(Some(context)));
    }

    fn audience(&self, topic: Topic) -> &Audience {
        if topic == Topic::Log { &self.followers } else { &self.consumers }
    }

    /// Starts hearing of other owners' changes. What they changed before now goes unnoticed.
    fn subscribe(&self, topic: Topic) {
        let Audience { waiters, subscribed } = self.audience(topic);
        subscribed.call_once(|| {
            let waiters = waiters.clone();
            if let Err(error) = self.repository.subscribe(topic, Arc::new(move |context| waiters.wake(context))) {
                tracing::warn!(%error, "other processes' changes will be noticed only once a second");
            }
        });
    }
}
