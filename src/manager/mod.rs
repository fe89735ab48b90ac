//! The facade. This file has the calls of producers and consumers; its siblings have the rest.

mod builder;
mod control;
mod look;
mod turns;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use self::builder::ManagerBuilder;
pub use self::look::Records;
use crate::claim::Claim;
use crate::engine::{ListenerId, Wait, Want};
use crate::error::Result;
use crate::handle::Handle;
use crate::model::{Contexts, Filter, Imported, MessageQueueListener, Priority, QueuedInput, Receipt};
use crate::repository::{Commit, MessageQueueRepository};
use crate::rules::enqueue::enqueue;
use crate::rules::select::{self, Picked, Purpose};
use crate::rules::{Attempt, Step, Tx};

/// A queue of mid-turn input. Clones share one repository; use them from any thread.
///
/// Claims and turns keep it open. Once they and the last clone are dropped, its threads stop and
/// the repository closes.
#[derive(Clone)]
pub struct MessageQueueManager {
    pub(crate) handle: Handle,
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
        self.handle.write(Commit::Durable, move |tx| enqueue(tx, &input))
    }

    /// Stores inputs in order, in one transaction: all of them or none.
    pub fn enqueue_all(&self, inputs: Vec<QueuedInput>) -> Result<Vec<Receipt>> {
        if inputs.is_empty() {
            return Ok(Vec::new());
        }
        self.handle.write(Commit::Durable, move |tx| inputs.iter().map(|input| enqueue(tx, input)).collect())
    }

    /// As [`enqueue_all`](Self::enqueue_all), for more inputs than fit in memory. An error from
    /// `inputs` stores none of them.
    ///
    /// The iterator runs inside the transaction, so other writers wait for it, and it may not call
    /// the queue.
    pub fn import(&self, inputs: impl IntoIterator<Item = Result<QueuedInput>>) -> Result<Imported> {
        self.handle.write_alone(Commit::Durable, |tx| {
            let mut imported = Imported::default();
            for input in inputs {
                *if enqueue(tx, &input?)?.is_duplicate { &mut imported.duplicates } else { &mut imported.stored } += 1;
            }
            Ok(imported)
        })
    }

    /// Claims the matching inputs of `max_priority` or more urgent, in drain order.
    ///
    /// They come back unless you [`ack`](Claim::ack), so a crash loses nothing. Finding nothing
    /// takes no write lock.
    pub fn claim<P>(&self, filter: &Filter<P>, max_priority: Priority) -> Result<Claim>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        let handed = self.take(Commit::Lazy, filter, max_priority, Purpose::Deliver, select::hand_out)?;
        Ok(Claim::new(&self.handle, handed))
    }

    /// As [`claim`](Self::claim), but blocks until something matches, from this process or
    /// another. The claim is empty on time-out.
    pub fn wait_and_claim<P>(&self, filter: &Filter<P>, max_priority: Priority, timeout: Duration) -> Result<Claim>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        let claim =
            claim_wait(filter, max_priority, timeout).block(&self.handle, || self.try_claim(filter, max_priority))?;
        Ok(claim.unwrap_or_else(|| Claim::new(&self.handle, None)))
    }

    pub(crate) fn try_claim<P>(&self, filter: &Filter<P>, max_priority: Priority) -> Result<Attempt<Claim>>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        let claim = self.claim(filter, max_priority)?;
        Ok(if claim.is_empty() && filter.limit > 0 { Attempt::NotYet(None) } else { Attempt::Ready(claim) })
    }

    /// Selects and removes the matching inputs in one transaction.
    ///
    /// If you crash before saving them they do not come back by themselves, though
    /// [`requeue`](Self::requeue) finds them for the retention period. Prefer [`claim`](Self::claim).
    pub fn drain_for_injection<P>(&self, filter: &Filter<P>, max_priority: Priority) -> Result<Vec<QueuedInput>>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        self.take(Commit::Durable, filter, max_priority, Purpose::Deliver, select::drain)
    }

    /// Drains the first matching input of any priority.
    pub fn dequeue<P>(&self, filter: &Filter<P>) -> Result<Option<QueuedInput>>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        Ok(self.drain_for_injection(&filter.first(), Priority::Later)?.pop())
    }

    /// Selects a batch and does something to it, in one transaction.
    fn take<P, T>(
        &self,
        how: Commit,
        filter: &Filter<P>,
        max_priority: Priority,
        purpose: Purpose,
        change: fn(&mut Tx, Vec<Picked>) -> Step<T>,
    ) -> Result<T>
    where
        P: Fn(&QueuedInput) -> bool,
        T: Send + 'static,
    {
        self.handle.chores.run(&self.handle)?;
        let rule = |tx: &mut Tx| select::select(tx, filter, max_priority, purpose).and_then(|batch| change(tx, batch));
        let is_sure = match &filter.contexts {
            Contexts::One(id) if how == Commit::Lazy && filter.predicate.is_none() => {
                self.handle.arrivals.take(id, max_priority)
            }
            _ => false,
        };
        if !is_sure && let Some(nothing) = self.handle.probe(rule)? {
            return Ok(nothing);
        }
        match filter.portable() {
            Some(filter) => self.handle.write(how, move |tx| {
                select::select(tx, &filter, max_priority, purpose).and_then(|batch| change(tx, batch))
            }),
            None => self.handle.write_alone(how, rule),
        }
    }

    /// Adds a listener; a closure that takes `&Event` will do.
    ///
    /// One that holds a clone of this manager keeps the queue open until it is removed.
    pub fn add_listener(&self, listener: impl MessageQueueListener) -> ListenerId {
        self.handle.listeners.add(Arc::new(listener))
    }

    /// Removes a listener. False if it was already gone.
    pub fn remove_listener(&self, id: ListenerId) -> bool {
        self.handle.listeners.remove(id)
    }
}

pub(crate) fn claim_wait<P>(filter: &Filter<P>, max_priority: Priority, timeout: Duration) -> Wait {
    let want = if filter.predicate.is_some() { Want::Own } else { Want::Inputs(max_priority) };
    Wait::new(filter.contexts.clone(), want, timeout)
}

impl fmt::Debug for MessageQueueManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MessageQueueManager").finish_non_exhaustive()
    }
}
