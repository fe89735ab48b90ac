//! Running the jobs of several callers in one transaction, so that they share its pages and its sync.

use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Engine;
use super::call::{Job, Progress};
use super::write_queue::{Caller, Status};
use crate::error::{Error, Result};
use crate::repository::{Access, Commit, WritePlan, WriteTx};
use crate::rules::Tx;
use crate::sync::lock;

/// How long a leader waits for one more of the callers that it expects. That is about what the
/// fastest sync takes.
const LINGER: Duration = Duration::from_micros(70);

/// How a shared commit is tried while it meets other writers. After these, each job runs alone.
const ESCALATION: [Access; 3] = [Access::Optimistic, Access::Optimistic, Access::Locking];

/// What running the members' jobs came to.
enum BatchOutcome {
    Changed,
    Unchanged,
    /// The member with this index failed halfway.
    SpoiledBy(usize),
}

/// The right to write. Dropping it passes it on, and wakes the callers that were served or
/// lines them up for a sync.
pub struct Lead<'a> {
    engine: &'a Engine,
    /// The leader, if it runs alone.
    alone: Option<Arc<Caller>>,
    /// The leader's job, if it cannot leave this thread.
    local: Option<&'a dyn Job>,
    /// The callers that have no outcome yet. Those that are left at the end go back into the queue.
    members: Vec<Arc<Caller>>,
    served: Vec<Arc<Caller>>,
    /// The callers whose jobs are committed, and that still need a sync.
    unsynced: Vec<Arc<Caller>>,
    /// Whether this is a thread of the engine's.
    stands_in: bool,
}

impl<'a> Lead<'a> {
    pub fn new(engine: &'a Engine, leader: &Arc<Caller>, local: Option<&'a dyn Job>) -> Self {
        let alone = leader.request.is_alone().then(|| leader.clone());
        let stands_in = leader.thread.is_none();
        Self {
            engine,
            alone,
            local,
            members: vec![leader.clone()],
            served: Vec::new(),
            unsynced: Vec::new(),
            stands_in,
        }
    }

    /// Uses the lead for something other than a transaction.
    pub fn exclusively<T>(mut self, work: impl FnOnce() -> T) -> T {
        self.members.clear();
        work()
    }

    fn job<'c>(&'c self, caller: &'c Caller) -> Option<&'c dyn Job> {
        caller.job.as_deref().map(|job| job as &dyn Job).or(self.local)
    }

    /// Commits the leader's job and any that join it. One that fails halfway is left out and the
    /// rest are run again, which spares the usual case a savepoint for each.
    pub fn commit(mut self) {
        self.admit(Commit::Durable);
        let (repository, mut conflicts) = (&self.engine.repository, 0);
        while let Some(plan) = self.plan(conflicts) {
            let mut ran = Ok(BatchOutcome::Unchanged);
            let mut work = |store: &mut dyn WriteTx| {
                ran = self.run(&mut Tx::writing(store), plan.commit);
                matches!(ran, Ok(BatchOutcome::Changed))
            };
            let written = catch_unwind(AssertUnwindSafe(|| repository.write(&plan, &mut work)));
            match written.unwrap_or_else(|_| Err(Error::storage("the repository panicked"))).and(ran) {
                Ok(BatchOutcome::SpoiledBy(spoiler)) => self.finish(|at, _| at == spoiler, &Ok(())),
                Err(Error::Busy) if Instant::now() < plan.deadline && plan.access != Access::Alone => {
                    // The first may only mean that the repository's cache was stale.
                    let jobs = self.members.iter().filter_map(|caller| self.job(caller));
                    jobs.filter(|_| conflicts > 0).for_each(Job::note_conflict);
                    conflicts += 1;
                }
                Err(Error::Busy) => {
                    return self.finish(|_, caller| caller.deadline <= Instant::now(), &Err(Error::Busy));
                }
                Ok(BatchOutcome::Changed) if self.engine.syncs.is_some() => {
                    let earlier = self.served.len();
                    self.finish(|_, _| true, &Ok(()));
                    let is_durable = |caller: &mut Arc<Caller>| caller.request.commit == Commit::Durable;
                    self.unsynced.extend(self.served.extract_if(earlier.., is_durable));
                }
                ended => self.finish(|_, _| true, &ended.map(drop)),
            }
        }
        self.members.iter().for_each(|caller| caller.request.set_alone(true));
    }

    fn plan(&self, conflicts: usize) -> Option<WritePlan> {
        let commit = self.members.iter().map(|caller| caller.request.commit).max()?;
        Some(WritePlan {
            commit: if self.engine.syncs.is_some() { Commit::Lazy } else { commit },
            deadline: self.members.iter().map(|caller| caller.deadline).min()?,
            access: if self.alone.is_some() { Access::Alone } else { *ESCALATION.get(conflicts)? },
        })
    }

    fn run(&mut self, tx: &mut Tx, commit: Commit) -> Result<BatchOutcome> {
        let (mut next, mut ran) = (0, BatchOutcome::Unchanged);
        // Beside other writers, a late arrival could be answered from what was read before its call.
        let is_sole_writer = self.engine.limits.writers == 1;
        while !is_sole_writer && self.gather(commit) {}
        while next < self.members.len() || (is_sole_writer && self.gather(commit)) {
            tx.prepare(&Vec::from_iter(self.members[next..].iter().map(|caller| &caller.request.needs)))?;
            for caller in &self.members[next..] {
                match self.job(caller).map(|job| job.run(self.engine, tx)) {
                    Some(Progress::Succeeded) => ran = BatchOutcome::Changed,
                    Some(Progress::Unchanged) | None => {}
                    Some(Progress::Failed) => return Ok(BatchOutcome::SpoiledBy(next)),
                    Some(Progress::Conflicted) => return Err(Error::Busy),
                }
                next += 1;
            }
        }
        tx.flush().map(|()| ran)
    }

    /// Takes in late arrivals. Callers woken after the last commit are probably on their way back,
    /// and it is cheaper to wait a moment for them than to commit again.
    fn gather(&mut self, commit: Commit) -> bool {
        let (engine, before) = (self.engine, self.members.len());
        // Where the sync comes afterwards, any commit can serve those who need one.
        let commit = if engine.syncs.is_some() { Commit::Durable } else { commit };
        let lingers = commit == Commit::Durable || engine.limits.writers > 1;
        let mut is_settled = || (!self.admit(commit) || !lingers || self.members.len() > before).then_some(());
        if is_settled().or_else(|| engine.linger.until(LINGER, is_settled)).is_none() {
            lock(&engine.queue).expect_nobody();
        }
        self.members.len() > before
    }

    /// Nobody joins while a hand-out whose caller has gone is under way, or they would find its
    /// inputs taken, and take those behind them.
    fn admit(&mut self, commit: Commit) -> bool {
        let mut queue = lock(&self.engine.queue);
        self.alone.is_none()
            && self.engine.abandoned.load(Ordering::SeqCst) == 0
            && queue.admit(&mut self.members, commit)
    }

    fn finish(&mut self, mut is_chosen: impl FnMut(usize, &Caller) -> bool, ended: &Result<()>) {
        for (at, caller) in take(&mut self.members).into_iter().enumerate() {
            if is_chosen(at, &caller) {
                self.job(&caller).inspect(|job| job.finish(self.engine, ended.clone()));
                self.served.push(caller);
            } else {
                self.members.push(caller);
            }
        }
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        let engine = self.engine;
        let syncer = engine.syncs.as_ref().and_then(|syncs| syncs.join(take(&mut self.unsynced)));
        let leaders = lock(&engine.queue).end(self.alone.as_ref(), self.served.len(), take(&mut self.members));
        leaders.into_iter().for_each(|leader| engine.appoint(leader, Status::Leading));
        engine.answer(take(&mut self.served));
        match syncer {
            Some(_) if self.stands_in => engine.sync_all(),
            Some(syncer) => engine.appoint(syncer, Status::Syncing),
            None => {}
        }
    }
}

/// Wakes callers whose jobs are done. That costs as much as the jobs did, so each that is woken
/// takes over half of the rest, and other cores share the work.
pub fn wake_all(mut served: Vec<Arc<Caller>>) {
    while let Some(caller) = served.pop() {
        lock(&caller.state).others = served.split_off(served.len().div_ceil(2));
        caller.wake(Status::Done);
    }
}
