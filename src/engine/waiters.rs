//! Who waits for which contexts. A change wakes only those who named its context, and of several
//! that want the same thing only the first, who wakes the next as it leaves.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use crate::model::{ContextId, Contexts, Priority, TurnOptions};
use crate::repository::Topic;
use crate::sync::lock;

/// What a waiter is after. Of two with the same contexts and want, either would do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Want {
    Inputs(Priority),
    Turn(TurnOptions),
    /// Something that nobody else could take in its place.
    Own,
    Events,
}

impl Want {
    pub fn topic(self) -> Topic {
        if self == Self::Events { Topic::Log } else { Topic::Contexts }
    }

    /// Whether waking the first of several waiters is enough.
    fn is_shared(self) -> bool {
        matches!(self, Self::Inputs(_) | Self::Turn(_))
    }
}

type Groups = HashMap<Want, BTreeMap<u64, Arc<Waiter>>>;

#[derive(Default)]
pub struct Waiters(Mutex<Registry>);

#[derive(Default)]
struct Registry {
    exact: HashMap<String, Groups>,
    prefixed: HashMap<String, Groups>,
    arrivals: u64,
    count: u32,
}

impl Registry {
    fn by_stem(&mut self, contexts: &Contexts) -> &mut HashMap<String, Groups> {
        match contexts {
            Contexts::One(_) => &mut self.exact,
            _ => &mut self.prefixed,
        }
    }
}

#[derive(Default)]
struct Waiter {
    is_woken: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

impl Waiter {
    fn wake(&self) {
        self.is_woken.store(true, Ordering::SeqCst);
        if let Some(waker) = lock(&self.waker).take() {
            waker.wake();
        }
    }
}

impl Waiters {
    pub fn watch(self: &Arc<Self>, contexts: &Contexts, want: Want) -> Watch {
        let waiter = Arc::<Waiter>::default();
        let mut registry = lock(&self.0);
        registry.arrivals += 1;
        registry.count += 1;
        let arrival = registry.arrivals;
        let groups = registry.by_stem(contexts).entry(contexts.stem().into()).or_default();
        groups.entry(want).or_default().insert(arrival, waiter.clone());
        Watch { waiters: self.clone(), contexts: contexts.clone(), want, arrival, waiter }
    }

    /// Wakes those who wait for a context, or for any.
    pub fn wake(&self, context: Option<&ContextId>) {
        self.wake_first(context, 1);
    }

    /// Wakes every waiter, also those for whom another of the same kind would look.
    pub fn wake_everyone(&self) {
        self.wake_first(None, usize::MAX);
    }

    fn wake_first(&self, context: Option<&ContextId>, of_each_kind: usize) {
        let registry = lock(&self.0);
        let mut woken: Vec<&Groups> = Vec::new();
        match context.map(ContextId::as_str) {
            _ if registry.count == 0 => return,
            None => woken.extend(registry.exact.values().chain(registry.prefixed.values())),
            Some(id) => {
                woken.extend(registry.exact.get(id));
                woken.extend((0..=id.len()).filter_map(|end| registry.prefixed.get(id.get(..end)?)));
            }
        }
        let waiters: Vec<_> = (woken.into_iter().flatten())
            .flat_map(|(want, waiters)| waiters.values().take(if want.is_shared() { of_each_kind } else { usize::MAX }))
            .cloned()
            .collect();
        drop(registry);
        waiters.iter().for_each(|waiter| waiter.wake());
    }
}

/// One waiter's place in the registry.
pub struct Watch {
    waiters: Arc<Waiters>,
    contexts: Contexts,
    want: Want,
    arrival: u64,
    waiter: Arc<Waiter>,
}

impl Watch {
    /// Ready if something changed since it was last ready.
    pub fn poll(&self, task: &Context<'_>) -> Poll<()> {
        *lock(&self.waiter.waker) = Some(task.waker().clone());
        if self.waiter.is_woken.swap(false, Ordering::SeqCst) { Poll::Ready(()) } else { Poll::Pending }
    }

    /// How many wait on this manager.
    pub fn crowd(&self) -> u32 {
        lock(&self.waiters.0).count
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut registry = lock(&self.waiters.0);
        registry.count -= 1;
        let by_stem = registry.by_stem(&self.contexts);
        let Some(groups) = by_stem.get_mut(self.contexts.stem()) else { return };
        let waiters = groups.entry(self.want).or_default();
        let was_first = waiters.keys().next() == Some(&self.arrival);
        waiters.remove(&self.arrival);
        let heir = waiters.values().next().filter(|_| was_first && self.want.is_shared()).cloned();
        if waiters.is_empty() {
            groups.remove(&self.want);
        }
        if groups.is_empty() {
            by_stem.remove(self.contexts.stem());
        }
        drop(registry);
        if let Some(heir) = heir {
            heir.wake();
        }
    }
}
