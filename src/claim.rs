//! Inputs in a consumer's hands.

use std::any::{Any, type_name};
use std::fmt;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::engine::{Op, Rule};
use crate::error::{Cause, Error, Result};
use crate::handle::Handle;
use crate::model::QueuedInput;
use crate::ops;
use crate::repository::{Commit, Holder, Needs, OwnerId};
use crate::rules::Halt;
use crate::rules::select::Handed;
use crate::rules::settle::{Hold, Verdict};

/// Inputs that are yours until you settle them, however long that takes.
///
/// Dropping a claim releases it. If the thread is panicking, or the process dies, each input also
/// counts a failure. When settling returns an error, whatever is still held is released.
#[must_use = "a claim that is dropped goes back to the queue; ack it once its inputs are saved"]
pub struct Claim {
    pub(crate) handle: Handle,
    holder: Holder,
    inputs: Vec<QueuedInput>,
}

impl Claim {
    pub(crate) fn new(handle: &Handle, handed: Option<Handed>) -> Self {
        let Handed { holder, inputs } =
            handed.unwrap_or(Handed { holder: Holder { owner: OwnerId(0), token: 0 }, inputs: Vec::new() });
        Self { handle: handle.clone(), holder, inputs }
    }

    /// The inputs, in drain order.
    pub fn inputs(&self) -> &[QueuedInput] {
        &self.inputs
    }

    /// How many inputs it holds.
    pub fn len(&self) -> usize {
        self.inputs.len()
    }

    /// Whether nothing was claimed. Settling an empty claim costs nothing.
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    /// Moves the inputs from index `at` on into a claim of their own. Past the end, that is empty.
    pub fn split_off(&mut self, at: usize) -> Self {
        let inputs = self.inputs.split_off(at.min(self.inputs.len()));
        Self { handle: self.handle.clone(), holder: self.holder, inputs }
    }

    /// Confirms the inputs, durably, and erases their content.
    pub fn ack(self) -> Result<()> {
        self.settle(Verdict::Ack)
    }

    /// Runs your own SQL in the ack's transaction, so that both commit or neither does. With the
    /// transcript in the same database, that is exactly-once delivery.
    ///
    /// `work` takes the repository's connection: `&mut rusqlite::Connection` or
    /// `&mut postgres::Client`. It may not end the transaction or call the queue, and every other
    /// writer waits for it. It runs even if the claim is empty, but not if the claim was lost.
    /// If it returns an error, the inputs are released without a failure.
    pub fn ack_with<C, T, E>(mut self, work: impl FnOnce(&mut C) -> Result<T, E>) -> Result<T>
    where
        C: Any,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let op = self.ack_with_op(work);
        self.handle.run_here(op)
    }

    pub(crate) fn ack_with_op<C, T, E, F>(&mut self, work: F) -> Op<T, impl Rule<T> + use<C, T, E, F>>
    where
        C: Any,
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
        F: FnOnce(&mut C) -> Result<T, E>,
    {
        let (hold, mut work) = (self.hand_over(), Some(work));
        let needs = Needs { contexts: hold.contexts.clone(), rows: true, ..Needs::default() };
        let fallback = ops::give_back(hold.clone());
        let op = Op::new(Commit::Durable, move |tx| {
            hold.settle(tx, &Verdict::Ack)?;
            tx.forget_reads()?;
            let mut ran = None;
            work.as_ref().ok_or(Halt::Spent)?;
            let lent = tx.write()?.lend(&mut |connection| {
                let both = work.take().zip(connection.downcast_mut::<C>());
                ran = both.map(|(work, connection)| catch_unwind(AssertUnwindSafe(|| work(connection))));
            });
            Ok(match (ran, lent) {
                (Some(Err(panic)), _) => resume_unwind(panic),
                (Some(Ok(Ok(value))), Ok(())) => Ok(value),
                // If the storage itself failed, that is why `work` did, and the next arm says so.
                (Some(Ok(Err(cause))), Ok(()) | Err(Error::AckWith(_))) => Err(Error::AckWith(Cause::new(cause))),
                (_, Err(error)) => Err(error),
                (None, Ok(())) => {
                    Err(Error::Invalid(format!("this repository's connection is not a {}", type_name::<C>())))
                }
            }?)
        });
        op.needing(needs).alone_if(true).or_release([fallback])
    }

    /// Puts the inputs back in their old place, without a failure.
    pub fn release(self) -> Result<()> {
        self.settle(Verdict::Release)
    }

    /// Puts the inputs back and counts a failure for each. One with two failures is handed out
    /// alone, and at the policy's `max_failures` it becomes dead.
    pub fn fail(self, reason: impl AsRef<str>) -> Result<()> {
        self.settle(Verdict::fail(reason.as_ref()))
    }

    fn settle(mut self, verdict: Verdict) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let hold = self.hand_over();
        self.handle.run(ops::settle(hold, verdict))
    }

    /// Empties the claim. Whoever takes what it held must settle that.
    pub(crate) fn hand_over(&mut self) -> Hold {
        Hold::new(self.holder, &take(&mut self.inputs))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_empty() {
            let hold = self.hand_over();
            self.handle.clean_up(ops::give_back(hold));
        }
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
