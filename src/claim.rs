//! Inputs in a consumer's hands.

use std::any::{Any, type_name};
use std::fmt;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use crate::error::{Cause, Error, Result};
use crate::handle::Handle;
use crate::model::QueuedInput;
use crate::repository::{Commit, OwnerId};
use crate::rules::select::Handed;
use crate::rules::settle::{self, Token, Verdict};

/// Inputs that are yours until you settle them, however long that takes.
///
/// Dropping a claim releases it. If the thread is panicking, or the process dies, each input also
/// counts a failure. When settling returns an error, whatever is still held is released.
#[must_use = "a claim that is dropped goes back to the queue; ack it once its inputs are saved"]
pub struct Claim {
    pub(crate) handle: Handle,
    owner: OwnerId,
    inputs: Vec<QueuedInput>,
}

impl Claim {
    pub(crate) fn new(handle: &Handle, handed: Option<Handed>) -> Self {
        let Handed { owner, inputs } = handed.unwrap_or(Handed { owner: OwnerId(0), inputs: Vec::new() });
        Self { handle: handle.clone(), owner, inputs }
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
        Self { handle: self.handle.clone(), owner: self.owner, inputs }
    }

    /// Confirms the inputs, durably, and erases their content.
    pub fn ack(self) -> Result<()> {
        self.settle(Commit::Durable, Verdict::Ack)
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
        let tokens = self.tokens();
        let value = self.handle.write_alone(Commit::Durable, |tx| {
            settle::settle(tx, &tokens, &Verdict::Ack)?;
            let (mut work, mut ran) = (Some(work), None);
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
        })?;
        self.inputs.clear();
        Ok(value)
    }

    /// Puts the inputs back in their old place, without a failure.
    pub fn release(self) -> Result<()> {
        self.settle(Commit::Lazy, Verdict::Release)
    }

    /// Puts the inputs back and counts a failure for each. One with two failures is handed out
    /// alone, and at the policy's `max_failures` it becomes dead.
    pub fn fail(self, reason: impl AsRef<str>) -> Result<()> {
        self.settle(Commit::Durable, Verdict::fail(reason.as_ref()))
    }

    fn settle(mut self, how: Commit, verdict: Verdict) -> Result<()> {
        if !self.is_empty() {
            let tokens = self.tokens();
            self.handle.write(how, move |tx| settle::settle(tx, &tokens, &verdict))?;
            self.inputs.clear();
        }
        Ok(())
    }

    pub(crate) fn tokens(&self) -> Vec<Token> {
        Token::each(self.owner, &self.inputs).collect()
    }
}

/// What becomes of inputs that are dropped unsettled on this thread, now.
pub(crate) fn verdict_on_drop() -> Verdict {
    if std::thread::panicking() { Verdict::fail("its consumer panicked") } else { Verdict::Release }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.is_empty() {
            let tokens: Vec<_> = Token::each(self.owner, &take(&mut self.inputs)).collect();
            let verdict = verdict_on_drop();
            self.handle.clean_up(Arc::new(move |tx| settle::settle_held(tx, &tokens, &verdict)));
        }
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
