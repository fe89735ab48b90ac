//! Inputs in a consumer's hands.

use std::collections::HashSet;
use std::fmt;
use std::mem::take;

use uuid::Uuid;

use crate::error::{BoxError, Result};
use crate::handle::Handle;
use crate::model::QueuedInput;
use crate::ops;
use crate::repository::{Holder, LentConnection};
use crate::rules::select::Handed;
use crate::rules::settle::{Hold, Verdict};
use crate::rules::turn::TurnKey;
use crate::transaction::Transaction;

/// Inputs that are yours until you settle them, however long that takes.
///
/// Dropping a claim releases it. If the thread is panicking, or the process dies, each input also
/// counts a crash. When settling returns an error, whatever is still held goes back to the queue.
#[must_use = "a claim that is dropped goes back to the queue; ack it once its inputs are saved"]
pub struct Claim {
    pub(crate) handle: Handle,
    /// The turn that it was handed to.
    pub(crate) turn: Option<TurnKey>,
    holder: Option<Holder>,
    inputs: Vec<QueuedInput>,
}

impl Claim {
    pub(crate) fn new(handle: &Handle, handed: Option<Handed>, turn: Option<TurnKey>) -> Self {
        let (holder, inputs) = handed.map_or((None, Vec::new()), |handed| (Some(handed.holder), handed.inputs));
        Self { handle: handle.clone(), turn, holder, inputs }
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
        self.part(inputs)
    }

    fn part(&self, inputs: Vec<QueuedInput>) -> Self {
        Self { handle: self.handle.clone(), turn: self.turn.clone(), holder: self.holder, inputs }
    }

    /// Acks the inputs that a transcript in another store already has, and keeps the rest.
    ///
    /// Call it before you merge: a batch can grow between deliveries, so a repeat is known only by
    /// the uuid of each input.
    pub fn skip_saved(&mut self, saved: impl IntoIterator<Item = Uuid>) -> Result<()> {
        self.split_saved(saved).ack()
    }

    /// Moves the inputs with these uuids into a claim of their own.
    pub fn split_saved(&mut self, saved: impl IntoIterator<Item = Uuid>) -> Self {
        let saved = HashSet::<Uuid>::from_iter(saved);
        let inputs = self.inputs.extract_if(.., |input| saved.contains(&input.uuid)).collect();
        self.part(inputs)
    }

    /// Confirms the inputs, durably, and erases their content.
    pub fn ack(self) -> Result<()> {
        self.settle(Verdict::Ack)
    }

    /// Runs your own SQL in the ack's transaction, so that both commit or neither does. With the
    /// transcript in the same database, that is exactly-once delivery.
    ///
    /// It is short for a [`Transaction`] with this one ack; see [`Transaction::commit_with`].
    pub fn ack_with<C, T, E>(self, work: impl FnOnce(&mut C) -> Result<T, E>) -> Result<T>
    where
        C: LentConnection,
        E: Into<BoxError>,
    {
        Ok(Transaction::new(&self.handle, ()).ack(self).commit_with(work)?.0)
    }

    /// Puts the inputs back in their old place, without a failure.
    pub fn release(self) -> Result<()> {
        self.settle(Verdict::Release)
    }

    /// Puts the inputs back, to be tried again after a back-off of a second, which doubles up to a
    /// minute. They are dead once they have failed `max_failures` times and for `retry_for`.
    pub fn fail(self, reason: impl AsRef<str>) -> Result<()> {
        self.settle(Verdict::fail(reason.as_ref()))
    }

    /// Puts the inputs back as if this process had died, for a consumer whose work runs in another.
    /// They are offered again at once, and are dead after `max_failures` crashes.
    pub fn report_crash(self, reason: impl AsRef<str>) -> Result<()> {
        self.settle(Verdict::crash(reason.as_ref()))
    }

    /// Makes the inputs dead at once, because they will never work.
    pub fn abandon(self, reason: impl AsRef<str>) -> Result<()> {
        self.settle(Verdict::abandon(reason.as_ref()))
    }

    fn settle(mut self, verdict: Verdict) -> Result<()> {
        self.hand_over().map_or(Ok(()), |hold| self.handle.run(ops::settle(hold, verdict)))
    }

    /// Empties the claim. Whoever takes what it held must settle that.
    pub(crate) fn hand_over(&mut self) -> Option<Hold> {
        let inputs = Some(take(&mut self.inputs)).filter(|inputs| !inputs.is_empty())?;
        Some(Hold::new(self.holder?, &inputs, self.turn.as_ref().map(|turn| turn.seed.clone()).unwrap_or_default()))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(hold) = self.hand_over() {
            self.handle.clean_up(ops::give_back(hold));
        }
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim").field("inputs", &self.inputs).finish_non_exhaustive()
    }
}
