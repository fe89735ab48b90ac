//! Several writes in one commit.

use std::fmt;
use std::time::Duration;

use crate::claim::Claim;
use crate::error::{BoxError, Error, Result};
use crate::handle::Handle;
use crate::model::{QueuedInput, Receipt};
use crate::ops;
use crate::repository::LentConnection;
use crate::rules::ending::Ending;
use crate::rules::transaction::Steps;
use crate::turn::Turn;

/// Acks, new inputs, the end of a turn and your own SQL, which all commit or none does.
///
/// Start one with [`MessageQueueManager::transaction`](crate::MessageQueueManager::transaction) or
/// [`Turn::transaction`]. Nothing happens until it is committed, and that is refused once its turn,
/// or any claim in it, has been lost.
///
/// ```
/// # use midturn::{Result, Turn, rusqlite::Connection};
/// fn save_answer(turn: &Turn, answer: &str) -> Result<()> {
///     let save = |db: &mut Connection| db.execute("INSERT INTO transcript VALUES (?)", [answer]);
///     turn.transaction().finish().commit_with(save).map(drop)
/// }
/// ```
#[must_use = "nothing is written until the transaction is committed"]
pub struct Transaction<T = ()> {
    pub(crate) handle: Handle,
    /// Its turn, or `()`.
    turn: T,
    claims: Vec<Claim>,
    steps: Steps,
    /// The turn that it ends.
    ended: Option<Turn>,
}

impl<T> Transaction<T> {
    pub(crate) fn new(handle: &Handle, turn: T) -> Self {
        Self { handle: handle.clone(), turn, claims: Vec::new(), steps: Steps::default(), ended: None }
    }

    /// Adds the ack of a claim.
    pub fn ack(mut self, claim: Claim) -> Self {
        self.claims.push(claim);
        self
    }

    /// Adds a new input, for any context.
    pub fn enqueue(mut self, input: QueuedInput) -> Self {
        self.steps.inputs.push(input);
        self
    }

    /// Commits, durably, and gives a receipt for each new input. On an error the claims go back to
    /// the queue, and the turn is still yours unless the error says that it is lost.
    ///
    /// On SQLite it also makes every earlier commit durable, so commit an empty one before you rely on what
    /// a read showed.
    pub fn commit(mut self) -> Result<Vec<Receipt>> {
        let op = ops::commit(self.take_steps()?);
        self.conclude(self.handle.run(op))
    }

    /// As [`commit`](Self::commit), together with your own SQL, whose result it gives too.
    ///
    /// `work` takes the repository's connection: `&mut rusqlite::Connection` or
    /// `&mut postgres::Client`. It may not end the transaction or call the queue, and other writers
    /// wait for it. It does not run if the rest is refused. If it returns an error, the claims are
    /// [failed](Claim::fail).
    ///
    /// A closure for a type that no repository lends does not compile:
    ///
    /// ```compile_fail,E0277
    /// # fn save(queue: &midturn::MessageQueueManager) {
    /// queue.transaction().commit_with(|_: &mut String| Ok::<_, midturn::Error>(()));
    /// # }
    /// ```
    pub fn commit_with<C, V, E>(mut self, work: impl FnOnce(&mut C) -> Result<V, E>) -> Result<(V, Vec<Receipt>)>
    where
        C: LentConnection,
        E: Into<BoxError>,
    {
        let op = ops::commit_with(self.take_steps()?, work);
        self.conclude(self.handle.run_here(op))
    }

    pub(crate) fn take_steps(&mut self) -> Result<Steps> {
        if !self.claims.iter().all(|claim| std::ptr::eq(&*claim.handle, &*self.handle)) {
            return Err(Error::Invalid("the claim came from another manager than the transaction".into()));
        }
        for claim in &mut self.claims {
            // A claim is lost with its turn. An empty one has no input that could show it.
            match claim.hand_over() {
                Some(hold) => self.steps.acks.push(hold),
                None => self.steps.turns.extend(claim.turn.take()),
            }
        }
        Ok(std::mem::take(&mut self.steps))
    }

    pub(crate) fn conclude<V>(&self, result: Result<V>) -> Result<V> {
        result.inspect(|_| self.ended.iter().for_each(Turn::note_ended_by_transaction))
    }
}

impl Transaction<Turn> {
    pub(crate) fn in_turn(turn: &Turn) -> Self {
        let mut transaction = Self::new(turn.handle(), turn.clone());
        transaction.steps.turns.push(turn.key().clone());
        transaction
    }

    /// Adds the end of the turn. Some of its seed must have been acked, here or before.
    ///
    /// This begins no other turn. Where no worker would, call [`Turn::finish`] afterwards to get it.
    pub fn finish(self) -> Self {
        self.ending(Ending::Finished)
    }

    /// Adds [suspending](Turn::suspend) the turn.
    pub fn suspend(self, delay: Option<Duration>) -> Self {
        self.ending(Ending::Suspended(delay.unwrap_or_default()))
    }

    fn ending(mut self, ending: Ending) -> Self {
        (self.steps.ending, self.ended) = (Some((self.turn.key().clone(), ending)), Some(self.turn.clone()));
        self
    }
}

impl<T> fmt::Debug for Transaction<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction")
            .field("claims", &self.claims)
            .field("inputs", &self.steps.inputs)
            .field("ends", &self.ended)
            .finish_non_exhaustive()
    }
}
