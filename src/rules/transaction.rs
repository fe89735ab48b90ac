//! Acks, new inputs, the end of a turn and the caller's own SQL, in one commit.

use std::any::type_name;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::ending::Ending;
use super::settle::{Hold, Verdict};
use super::turn::TurnKey;
use super::{Halt, Step, Tx, enqueue};
use crate::error::{BoxError, Cause, Error};
use crate::model::{QueuedInput, Receipt};
use crate::repository::LentConnection;

/// The queue's part of a commit.
#[derive(Default)]
pub struct Steps {
    /// The turns that must still be held.
    pub turns: Vec<TurnKey>,
    pub acks: Vec<Hold>,
    pub inputs: Vec<QueuedInput>,
    pub ending: Option<(TurnKey, Ending)>,
}

impl Steps {
    pub fn run(&self, tx: &mut Tx) -> Step<Vec<Receipt>> {
        self.acks.iter().try_for_each(|hold| hold.settle(tx, &Verdict::Ack))?;
        self.turns.iter().try_for_each(|turn| turn.held(tx).map(drop))?;
        let receipts = enqueue::enqueue_all(tx, &self.inputs)?;
        self.ending.iter().try_for_each(|(turn, ending)| turn.end_for_good(tx, ending))?;
        // On a repository that locks each context, this keeps a turn from being lost before the commit.
        self.turns.iter().try_for_each(|turn| tx.pin(&turn.context))?;
        Ok(receipts)
    }
}

/// Runs the caller's SQL, which can run only once, on the repository's connection.
pub fn lend<C, T, E>(tx: &mut Tx, work: &mut Option<impl FnOnce(&mut C) -> Result<T, E>>) -> Step<T>
where
    C: LentConnection,
    E: Into<BoxError>,
{
    work.as_ref().ok_or(Halt::Spent)?;
    tx.forget_reads()?;
    let mut ran = None;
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
        (None, Ok(())) => Err(Error::Invalid(format!("this repository's connection is not a {}", type_name::<C>()))),
    }?)
}
