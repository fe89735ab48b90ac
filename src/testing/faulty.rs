use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::repository::{Limits, MessageQueueRepository, ReadTx, Syncer, Topic, Waker, WritePlan, WriteTx};
use crate::sync::lock;

/// What goes wrong at a commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The call fails with [`Error::Storage`], and later ones work.
    Error,
    /// The owner dies, as by [`Faults::crash`].
    Crash,
    /// The whole process aborts.
    Abort,
}

/// Wraps a repository, to fail a chosen commit or to crash its owner inside one test process.
pub struct FaultyRepository(Arc<Mutex<Plan>>);

/// The controls of a [`FaultyRepository`]. They do not keep it open.
#[derive(Debug, Clone)]
pub struct Faults(Weak<Mutex<Plan>>);

struct Plan {
    /// `None` after a crash.
    owner: Option<Arc<Owner>>,
    /// When it crashed, and what tells whether calls that were under way still keep it open.
    crash: Option<(Instant, Weak<()>)>,
    commits: u64,
    /// The number of the commit, whether it is made first, and what goes wrong.
    fault: Option<(u64, bool, Fault)>,
    /// Set once that commit is reached.
    was_reached: Arc<AtomicBool>,
}

struct Owner {
    repository: Box<dyn MessageQueueRepository>,
    /// It is dropped after the repository.
    is_open: Arc<()>,
}

/// How long after a crash calls wait for those that were under way, which may be stuck on purpose.
const LAST_CALLS: Duration = Duration::from_secs(2);

impl FaultyRepository {
    /// Wraps `repository`, and gives the controls too.
    pub fn new(repository: impl MessageQueueRepository) -> (Self, Faults) {
        let plan = Arc::new(Mutex::new(Plan {
            owner: Some(Arc::new(Owner { repository: Box::new(repository), is_open: Arc::default() })),
            crash: None,
            commits: 0,
            fault: None,
            was_reached: Arc::default(),
        }));
        let faults = Faults(Arc::downgrade(&plan));
        (Self(plan), faults)
    }

    /// A crash is reported only once the owner is dead, so that a restart finds what it held free.
    fn inner(&self) -> Result<Arc<Owner>> {
        let plan = lock(&self.0);
        let (owner, crash) = (plan.owner.clone(), plan.crash.clone());
        drop(plan);
        while crash.as_ref().is_some_and(|(at, is_open)| is_open.strong_count() > 0 && at.elapsed() < LAST_CALLS) {
            std::thread::sleep(Duration::from_micros(100));
        }
        owner.ok_or(Error::SimulatedCrash)
    }
}

impl Faults {
    /// Kills the owner, as SIGKILL would: what it holds is left unsettled for others to recover, and
    /// every later call or drop changes nothing. A call under way on another thread completes first,
    /// and the owner lives until then.
    pub fn crash(&self) {
        drop(self.with(|plan| {
            plan.owner.take().inspect(|owner| plan.crash = Some((Instant::now(), Arc::downgrade(&owner.is_open))))
        }));
    }

    /// Makes the `n`th commit from now roll back and meet `fault`. The next one is 1.
    pub fn before_commit(&self, n: u64, fault: Fault) {
        self.plan(n, false, fault, Arc::default());
    }

    /// Lets the `n`th commit from now succeed, and meet `fault` before its caller hears of that.
    pub fn after_commit(&self, n: u64, fault: Fault) {
        self.plan(n, true, fault, Arc::default());
    }

    pub(super) fn plan(&self, n: u64, commits_first: bool, fault: Fault, was_reached: Arc<AtomicBool>) {
        self.with(|plan| {
            (plan.fault, plan.was_reached) = (Some((plan.commits + n, commits_first, fault)), was_reached)
        });
    }

    /// How many commits have been tried. Turn the background reaper off to make this repeatable.
    pub fn commits(&self) -> u64 {
        self.with(|plan| plan.commits)
    }

    fn with<T: Default>(&self, act: impl FnOnce(&mut Plan) -> T) -> T {
        self.0.upgrade().map(|plan| act(&mut lock(&plan))).unwrap_or_default()
    }
}

impl MessageQueueRepository for FaultyRepository {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTx)) -> Result<()> {
        self.inner()?.repository.read(work)
    }

    fn write(&self, plan: &WritePlan, work: &mut dyn FnMut(&mut dyn WriteTx) -> bool) -> Result<()> {
        let mut struck = None;
        self.inner()?.repository.write(plan, &mut |tx| {
            work(tx) && {
                let mut plan = lock(&self.0);
                plan.commits += 1;
                struck = plan.fault.filter(|(at, ..)| *at == plan.commits);
                plan.was_reached.fetch_or(struck.is_some(), Ordering::SeqCst);
                if let Some((_, false, Fault::Abort)) = struck {
                    std::process::abort();
                }
                struck.is_none_or(|(_, commits_first, _)| commits_first)
            }
        })?;
        match struck {
            None => Ok(()),
            Some((.., Fault::Error)) => Err(Error::storage("simulated failure")),
            Some((.., Fault::Abort)) => std::process::abort(),
            Some((.., Fault::Crash)) => {
                Faults(Arc::downgrade(&self.0)).crash();
                self.inner().map(drop)
            }
        }
    }

    fn syncer(&self) -> Option<Syncer> {
        self.inner().ok()?.repository.syncer()
    }

    fn limits(&self) -> Limits {
        self.inner().map(|inner| inner.repository.limits()).unwrap_or_default()
    }

    fn subscribe(&self, topic: Topic, on_change: Waker) -> Result<()> {
        self.inner()?.repository.subscribe(topic, on_change)
    }

    fn publish_log(&self) -> Result<()> {
        self.inner()?.repository.publish_log()
    }

    fn compact(&self, deadline: Option<Instant>) -> Result<bool> {
        self.inner()?.repository.compact(deadline)
    }

    fn check(&self) -> Result<Vec<String>> {
        self.inner()?.repository.check()
    }

    fn backup(&self, to: &Path) -> Result<()> {
        self.inner()?.repository.backup(to)
    }
}

impl fmt::Debug for FaultyRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FaultyRepository").field("commits", &lock(&self.0).commits).finish_non_exhaustive()
    }
}
