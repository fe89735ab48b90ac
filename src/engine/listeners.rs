use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::model::{MessageQueueListener, TurnChange, TurnEvent};
use crate::rules::Notice;
use crate::sync::lock;

/// Names a listener, so that it can be removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ListenerId(u64);

type List = Vec<(ListenerId, Arc<dyn MessageQueueListener>)>;

/// Copied on change, so that listeners are called with no lock held.
#[derive(Default)]
pub struct Listeners(Mutex<Arc<List>>);

impl Listeners {
    pub fn add(&self, listener: Arc<dyn MessageQueueListener>) -> ListenerId {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = ListenerId(NEXT.fetch_add(1, Ordering::Relaxed));
        Arc::make_mut(&mut lock(&self.0)).push((id, listener));
        id
    }

    pub fn remove(&self, id: ListenerId) -> bool {
        // Dropped after the lock is released: a listener can own a claim or a manager.
        let removed = {
            let mut list = lock(&self.0);
            list.iter().position(|(known, _)| *known == id).map(|at| Arc::make_mut(&mut list).remove(at))
        };
        removed.is_some()
    }

    pub fn any(&self) -> bool {
        !lock(&self.0).is_empty()
    }

    pub fn notify(&self, notices: &[Notice]) {
        if notices.is_empty() {
            return;
        }
        let listeners = lock(&self.0).clone();
        for notice in notices {
            if let Notice::Turn(event @ TurnEvent { change: TurnChange::GivenUp, .. }) = notice {
                tracing::warn!(ctx = %event.context.as_str().escape_debug(), turn = %event.turn, "a turn was given up");
            }
            for (_, listener) in listeners.iter() {
                let call = || match notice {
                    Notice::Input(event) => listener.on_event(event),
                    Notice::Turn(event) => listener.on_turn(event),
                };
                if catch_unwind(AssertUnwindSafe(call)).is_err() {
                    tracing::warn!("a queue listener panicked");
                }
            }
        }
    }
}
