//! A pass of the reaper, and the background thread that makes them.

use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::engine::{Chore, Engine};
use crate::error::{Error, Result};
use crate::model::Reaped;
use crate::repository::Commit;
use crate::rules::{Step, Tx, owners, reap};
use crate::sync::lock;

/// One pass. A background pass is not `thorough`: it leaves compaction for a quiet moment.
pub(crate) fn pass(engine: &Engine, thorough: bool) -> Result<Reaped> {
    let mut reaped = Reaped::default();
    let has_work = engine.probe(|tx| {
        // On a read transaction each of these either finds nothing or halts.
        Ok(owners::recover(tx)? + reap::expire(tx)? + reap::trim(tx)? + reap::prune(tx)?)
    })?;
    if has_work.is_none() {
        reaped.recovered = engine.write_if_needed(Commit::Durable, owners::recover)?;
        reaped.expired = repeat(engine, reap::expire)?;
        reaped.evicted = repeat(engine, reap::trim)?;
        reaped.pruned = repeat(engine, reap::prune)?;
    }
    while !engine.chores.is_closed() && engine.exclusively(|| engine.repository.compact(thorough))? {}
    Ok(reaped)
}

/// Repeats a step, each in its own transaction, until it finds nothing.
pub(crate) fn repeat<R>(engine: &Engine, step: R) -> Result<u64>
where
    R: Fn(&mut Tx) -> Step<u64> + Copy + Send + Sync + 'static,
{
    let mut total = 0;
    while !engine.chores.is_closed() {
        match engine.write_if_needed(Commit::Durable, step)? {
            0 => break,
            count => total += count,
        }
    }
    Ok(total)
}

/// An engine and its background thread, which runs the reaper and the chores. Dropping it stops
/// the thread and closes the repository.
pub(crate) struct Running {
    pub engine: Arc<Engine>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Running {
    /// Without a reaper, the thread is not started until the first chore.
    pub fn start(engine: Engine, reap_every: Option<Duration>) -> Result<Self> {
        let engine = Arc::new(engine);
        let thread = reap_every.map(|every| spawn(&engine, Some(every))).transpose()?;
        Ok(Self { engine, thread: Mutex::new(thread) })
    }

    pub fn defer(&self, chore: Chore) {
        self.engine.chores.push(chore);
        let mut thread = lock(&self.thread);
        if thread.is_none() {
            // If this fails the chore still runs, before the next hand-out.
            *thread = spawn(&self.engine, None).ok();
        }
    }
}

fn spawn(engine: &Arc<Engine>, reap_every: Option<Duration>) -> Result<JoinHandle<()>> {
    let engine = engine.clone();
    let work = move || {
        let mut next_pass = reap_every.map(|_| Instant::now());
        let mut was_failing = false;
        while engine.chores.sleep(next_pass) {
            let mut result = engine.chores.run(&engine);
            if next_pass.is_some_and(|due| due <= Instant::now()) {
                result = result.and(pass(&engine, false).map(drop));
                next_pass = reap_every.and_then(|every| Instant::now().checked_add(every));
            }
            if let (Err(error), false) = (&result, was_failing) {
                tracing::warn!(%error, "background work failed, and will be retried");
            }
            was_failing = result.is_err();
        }
    };
    thread::Builder::new().name("midturn-reaper".into()).spawn(work).map_err(Error::storage)
}

impl Drop for Running {
    fn drop(&mut self) {
        self.engine.chores.close();
        // A listener can drop the last handle on the background thread itself.
        if let Some(thread) = lock(&self.thread).take().filter(|it| it.thread().id() != thread::current().id()) {
            let _ = thread.join();
        }
        // What still fails is freed by this owner's death, a moment from now.
        let _ = self.engine.chores.run(&self.engine);
    }
}
