//! The facade. This file has the calls of producers and consumers; its siblings have the rest.

mod builder;
mod control;
mod events;
mod query;
mod turns;

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant};

pub use self::builder::ManagerBuilder;
#[cfg(feature = "tokio")]
pub(crate) use self::events::next_events;
pub use self::query::Records;
use crate::claim::Claim;
use crate::engine::{Wait, Want};
use crate::error::{Error, Result};
use crate::handle::Handle;
use crate::model::{Contexts, Filter, Imported, Priority, QueuedInput, Receipt, TurnOptions};
use crate::ops;
use crate::repository::MessageQueueRepository;
use crate::rules::Attempt;
use crate::rules::select::Handed;
use crate::transaction::Transaction;

/// How long a claim waits for the write lock on a mere hint, before it checks whether it needs it.
const HINT_PATIENCE: Duration = Duration::from_millis(2);

/// A queue of mid-turn input. Clones share one repository; use them from any thread.
///
/// Claims and turns keep it open. Once they and the last clone are dropped, its threads stop and
/// the repository closes.
#[derive(Clone)]
pub struct MessageQueueManager {
    pub(crate) handle: Handle,
    pub(crate) turns: TurnOptions,
}

impl MessageQueueManager {
    /// Opens a SQLite file, or creates it, with the defaults.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(path)
    }

    /// Runs a queue on any repository, with the defaults.
    pub fn new(repository: impl MessageQueueRepository) -> Result<Self> {
        Self::builder().build(repository)
    }

    /// Sets the policy, listeners, turn options, reaper or clock before opening.
    pub fn builder() -> ManagerBuilder {
        ManagerBuilder::default()
    }

    /// Stores an input. Once this returns `Ok`, it survives a kill and a power cut.
    ///
    /// The first copy of a uuid wins, so after any error it is safe to try the same input again.
    pub fn enqueue(&self, input: QueuedInput) -> Result<Receipt> {
        let context = (input.priority < Priority::Later && input.due_at.is_none()).then(|| input.context().clone());
        let receipt = self.handle.run(ops::enqueue(input))?;
        context.iter().filter(|_| receipt.wait_reason.is_none()).for_each(|context| self.handle.hints.set(context));
        Ok(receipt)
    }

    /// Stores inputs in order, in one transaction: all of them or none.
    pub fn enqueue_all(&self, inputs: Vec<QueuedInput>) -> Result<Vec<Receipt>> {
        if inputs.is_empty() {
            return Ok(Vec::new());
        }
        self.handle.run(ops::enqueue_all(inputs))
    }

    /// As [`enqueue_all`](Self::enqueue_all), for more inputs than fit in memory. An error from
    /// `inputs` stores none of them.
    ///
    /// The iterator runs inside the transaction, so other writers wait for it, and it may not call
    /// the queue.
    pub fn import(&self, inputs: impl IntoIterator<Item = Result<QueuedInput>>) -> Result<Imported> {
        self.handle.run_here(ops::import(inputs.into_iter()))
    }

    /// Starts a commit that holds any of acks, new inputs and your own SQL.
    pub fn transaction(&self) -> Transaction {
        Transaction::new(&self.handle, ())
    }

    /// Claims the matching inputs of `max_priority` or more urgent, in drain order.
    ///
    /// They come back unless you [`ack`](Claim::ack), so a crash loses nothing. Finding nothing
    /// does not wait for writers. A claim holds at most 64 MiB, and the rest waits for the next.
    pub fn claim<P>(&self, filter: &Filter<P>, max_priority: Priority) -> Result<Claim>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        Ok(Claim::new(&self.handle, self.hand_out(filter, max_priority)?.into_ready(), None))
    }

    fn hand_out<P: Fn(&QueuedInput) -> bool>(
        &self,
        filter: &Filter<P>,
        max_priority: Priority,
    ) -> Result<Attempt<Handed>> {
        if let (Contexts::One(id), Some(filter)) = (&filter.contexts, filter.portable())
            && max_priority > Priority::Now
            && self.handle.takes_hint(id)
        {
            match self.handle.run_by(ops::claim(filter, max_priority).unchecked(), Instant::now() + HINT_PATIENCE) {
                Err(Error::Busy) => {}
                result => return result,
            }
        }
        match filter.portable() {
            Some(filter) => self.handle.run(ops::claim(filter, max_priority)),
            None => self.handle.run_here(ops::claim(filter.by_ref(), max_priority)),
        }
    }

    /// As [`claim`](Self::claim), but blocks until something matches, from this process or
    /// another. The claim is empty on time-out.
    pub fn wait_and_claim<P>(&self, filter: &Filter<P>, max_priority: Priority, timeout: Duration) -> Result<Claim>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        let attempt = || self.hand_out(filter, max_priority);
        Ok(Claim::new(&self.handle, claim_wait(filter, max_priority, timeout).block(&self.handle, attempt)?, None))
    }

    /// Selects and removes the matching inputs in one transaction.
    ///
    /// If you crash before saving them they do not come back by themselves, though
    /// [`requeue`](Self::requeue) finds them for the retention period. Prefer [`claim`](Self::claim).
    pub fn drain_for_injection<P>(&self, filter: &Filter<P>, max_priority: Priority) -> Result<Vec<QueuedInput>>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        match filter.portable() {
            Some(filter) => self.handle.run(ops::drain(filter, max_priority)),
            None => self.handle.run_here(ops::drain(filter.by_ref(), max_priority)),
        }
        .map(|drained| drained.inputs)
    }

    /// Drains the first matching input of any priority.
    pub fn dequeue<P>(&self, filter: &Filter<P>) -> Result<Option<QueuedInput>>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        Ok(self.drain_for_injection(&filter.first(), Priority::Later)?.pop())
    }
}

pub(crate) fn claim_wait<P>(filter: &Filter<P>, max_priority: Priority, timeout: Duration) -> Wait {
    let want = if filter.predicate.is_some() { Want::Own } else { Want::Inputs(max_priority) };
    Wait::new(filter.contexts.clone(), want, if filter.limit == 0 { Duration::ZERO } else { timeout })
}

impl fmt::Debug for MessageQueueManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageQueueManager").finish_non_exhaustive()
    }
}
