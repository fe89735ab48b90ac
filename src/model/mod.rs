//! Plain values, with no storage behind them.

mod activity;
pub(crate) mod command;
mod context;
mod edit;
mod event;
mod filter;
mod input;
mod input_builder;
mod mode;
mod policy;
mod priority;
pub(crate) mod random;
mod record;
mod report;
mod serialize;
mod state;
pub(crate) mod time;
mod turn;

pub use activity::{Activity, EventCursor, InputEvent, LoggedEvent};
pub use context::{ContextId, Contexts};
pub use edit::{Edit, Position};
pub use event::{Change, Event, MessageQueueListener, PauseEvent, Removal, TurnChange, TurnEvent, on_pause, on_turn};
pub use filter::Filter;
pub(crate) use input::Body;
pub use input::QueuedInput;
pub use input_builder::InputBuilder;
pub use mode::Mode;
pub use policy::{Overflow, Policy};
pub use priority::Priority;
pub use record::{Receipt, Record};
pub use report::{ContextStats, Imported, Reaped, Released, Stats};
pub(crate) use serialize::as_text;
pub use state::State;
pub use time::Clock;
pub use turn::{Interrupt, Leftovers, Stop, TurnId, TurnOptions, WaitReason};

use crate::error::{Error, Result};

/// Finds the value with this name, in any letter case.
pub(crate) fn parse_name<T: Copy>(what: &str, text: &str, all: &[T], name: fn(T) -> &'static str) -> Result<T> {
    let mut values = all.iter().copied();
    values.find(|value| name(*value).eq_ignore_ascii_case(text)).ok_or_else(|| {
        let names: Vec<_> = all.iter().copied().map(name).collect();
        Error::Invalid(format!("unknown {what} {text:.40?}; expected one of {}", names.join(", ")))
    })
}

/// Gives an enum with `ALL` and `name` its `Display`, its `FromStr` and serde.
macro_rules! named {
    ($type:ty, $what:literal) => {
        $crate::model::as_text!($type);

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::error::Error;

            fn from_str(text: &str) -> $crate::error::Result<Self> {
                $crate::model::parse_name($what, text, &Self::ALL[..], Self::name)
            }
        }
    };
}
pub(crate) use named;
