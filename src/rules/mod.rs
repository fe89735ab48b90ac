//! The queue's behaviour, as functions over a transaction. Nothing here knows a backend.
//!
//! A rule may run more than once for one call, so it has no effects outside its [`Tx`].

pub mod caps;
pub mod control;
mod convert;
pub mod ending;
pub mod enqueue;
pub mod line;
pub mod look;
mod memo;
pub mod owners;
pub mod reap;
pub mod select;
pub mod settle;
pub mod turn;
mod tx;
mod walk;

pub use memo::Memo;
pub use tx::{Effects, Halt, Step, Tx};

use crate::repository::Millis;

/// The answer of a rule that can be waited for.
pub enum Attempt<T> {
    Ready(T),
    /// Try again when something changes, or at this time.
    NotYet(Option<Millis>),
}

impl<T> Attempt<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Attempt<U> {
        match self {
            Self::Ready(value) => Attempt::Ready(change(value)),
            Self::NotYet(until) => Attempt::NotYet(until),
        }
    }
}
