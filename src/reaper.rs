//! A pass of the reaper, and the background thread that makes them.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::engine::{Engine, Op, Rule};
use crate::error::{Error, Result};
use crate::model::Reaped;
use crate::repository::Commit;
use crate::rules::{Tx, log, owners, ready_queue, reap, schedule};

/// Gives the deadline of each next step, or `None` to stop.
type Pace<'a> = &'a dyn Fn() -> Option<Instant>;

/// One pass. A background pass is not `thorough`: it leaves compaction for a quiet moment.
pub(crate) fn pass(engine: &Engine, thorough: bool, pace: Pace<'_>) -> Result<Reaped> {
    let mut reaped = Reaped::default();
    // On a read transaction each of these either finds nothing or halts.
    let mut any_work = |tx: &mut Tx| {
        Ok(owners::recover(tx)?
            + reap::expire(tx)?
            + schedule::place_due(tx)?
            + reap::trim(tx)?
            + reap::prune(tx)?
            + log::prune(tx)?
            + ready_queue::follow_clock_back(tx)?)
    };
    engine.publish_log()?;
    if engine.check(&mut any_work)?.is_none() {
        reaped.recovered = repeat(engine, owners::recover, pace)?;
        reaped.expired = repeat(engine, reap::expire, pace)?;
        repeat(engine, schedule::place_due, pace)?;
        reaped.evicted = repeat(engine, reap::trim, pace)?;
        reaped.pruned = repeat(engine, reap::prune, pace)?;
        repeat(engine, log::prune, pace)?;
        repeat(engine, ready_queue::follow_clock_back, pace)?;
    }
    while let Some(deadline) = pace()
        && engine.exclusively(deadline, || engine.repository.compact(thorough.then_some(deadline)))?
    {}
    Ok(reaped)
}

/// Repeats a step, each in its own transaction, until it finds nothing.
pub(crate) fn repeat(engine: &Engine, step: impl Rule<u64> + Copy + Send + 'static, pace: Pace<'_>) -> Result<u64> {
    let mut total = 0;
    while let Some(deadline) = pace()
        && let count @ 1.. = engine.run_by(Op::new(Commit::Durable, step).checking_first().alone_if(true), deadline)?
    {
        total += count;
    }
    Ok(total)
}

/// The background thread. Dropping this stops it.
pub(crate) struct Reaper(Option<(Sender<()>, JoinHandle<()>)>);

impl Reaper {
    pub fn start(engine: Arc<Engine>, pause: Duration) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let work = move || {
            let pace = || (stopped.try_recv() == Err(TryRecvError::Empty)).then(|| engine.short_deadline());
            let mut was_failing = false;
            loop {
                // Other writers can keep it out for a while, which is no failure.
                let failure = pass(&engine, false, &pace).err().filter(|error| !matches!(error, Error::Busy));
                if let (Some(error), false) = (&failure, was_failing) {
                    tracing::warn!(%error, "the reaper failed, and will try again");
                }
                was_failing = failure.is_some();
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        };
        let thread = thread::Builder::new().name("midturn-reaper".into()).spawn(work).map_err(Error::storage)?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // A listener can drop the last handle on the background thread itself.
        if let Some((stop, thread)) = self.0.take().filter(|(_, it)| it.thread().id() != thread::current().id()) {
            drop(stop);
            let _ = thread.join();
        }
    }
}
