//! The queue's behaviour, as functions over a transaction. Nothing here knows a backend.
//!
//! A rule may run more than once for one call, so it has no effects outside its [`Tx`].

pub mod begin;
mod caps;
pub mod control;
mod convert;
mod cursor;
pub mod edit;
pub mod ending;
pub mod enqueue;
mod events;
pub mod log;
pub mod owners;
pub mod query;
pub mod ready_queue;
pub mod reap;
mod reorder;
mod retry;
pub mod schedule;
pub mod select;
pub mod settle;
pub mod transaction;
pub mod turn;
mod tx;

pub use events::Notice;
pub use tx::{Effects, Halt, Step, Tx};

use crate::repository::Millis;

/// The answer of a rule that can be waited for.
pub enum Attempt<T> {
    Ready(T),
    /// Try again when something changes, or at this time.
    NotYet(Option<Millis>),
}

impl<T> From<Option<T>> for Attempt<T> {
    fn from(found: Option<T>) -> Self {
        found.map_or(Self::NotYet(None), Self::Ready)
    }
}

impl<T> Attempt<T> {
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Attempt<U> {
        match self {
            Self::Ready(value) => Attempt::Ready(change(value)),
            Self::NotYet(until) => Attempt::NotYet(until),
        }
    }

    pub fn into_ready(self) -> Option<T> {
        if let Self::Ready(value) = self { Some(value) } else { None }
    }

    pub fn ready(&self) -> Option<&T> {
        if let Self::Ready(value) = self { Some(value) } else { None }
    }
}
