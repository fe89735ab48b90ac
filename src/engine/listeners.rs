use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::announcement::Reservations;
use crate::model::{Change, Event, MessageQueueListener, Removal, TurnChange, TurnEvent};
use crate::rules::Notice;
use crate::rules::settle::UNREADABLE;
use crate::sync::lock;

/// Names a listener, so that it can be removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ListenerId(u64);

type List = Vec<(ListenerId, Arc<dyn MessageQueueListener>)>;

#[derive(Default)]
pub struct Listeners {
    /// Copied on change, so that listeners are called with no lock held.
    list: Mutex<Arc<List>>,
    pub(super) reservations: Reservations,
}

impl Listeners {
    pub fn add(&self, listener: Arc<dyn MessageQueueListener>) -> ListenerId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = ListenerId(NEXT.fetch_add(1, Ordering::Relaxed));
        Arc::make_mut(&mut lock(&self.list)).push((id, listener));
        id
    }

    pub fn remove(&self, id: ListenerId) -> bool {
        // Dropped after the lock is released: a listener can own a claim or a manager.
        let removed = {
            let mut list = lock(&self.list);
            list.iter().position(|(known, _)| *known == id).map(|at| Arc::make_mut(&mut list).remove(at))
        };
        removed.is_some()
    }

    pub fn any(&self) -> bool {
        !lock(&self.list).is_empty()
    }

    pub(super) fn notify(&self, notice: &Notice) {
        warn_of(notice);
        let listeners = lock(&self.list).clone();
        for (_, listener) in listeners.iter() {
            let call = || match notice {
                Notice::Input(event) => listener.on_event(event),
                Notice::Turn(event) => listener.on_turn(event),
                Notice::Pause(event) => listener.on_pause(event),
            };
            if catch_unwind(AssertUnwindSafe(call)).is_err() {
                tracing::warn!("a queue listener panicked");
            }
        }
    }
}

/// A reason is the caller's text, and so stays out of the log.
fn warn_of(notice: &Notice) {
    match notice {
        Notice::Turn(event @ TurnEvent { change: TurnChange::GivenUp, .. }) => {
            let (ctx, reason) = (event.context.as_str().escape_debug(), event.reason.as_deref().unwrap_or_default());
            tracing::warn!(%ctx, turn = %event.turn, ?reason, "a turn was given up");
        }
        Notice::Input(event @ Event { input, change: Change::Removed(Removal::Dead), .. }) => {
            let what = if event.reason() == Some(UNREADABLE) { "cannot be read, and is dead" } else { "was given up" };
            tracing::warn!(ctx = %input.context().as_str().escape_debug(), uuid = %input.uuid(), "an input {what}");
        }
        _ => {}
    }
}
