//! Two points of observation: every event, and every turn.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::engine::ListenerId;
use crate::manager::MessageQueueManager;
use crate::model::{Activity, Change, ContextId, Contexts, Event, EventCursor, MessageQueueListener};
use crate::sync::lock;

#[derive(Debug, Default)]
struct Counts {
    enqueued: AtomicU64,
    drained: AtomicU64,
    updated: AtomicU64,
    removed: AtomicU64,
}

impl Counts {
    fn count(&self, change: Change) {
        let counter = match change {
            Change::Enqueued => &self.enqueued,
            Change::Drained => &self.drained,
            Change::Updated => &self.updated,
            Change::Removed(_) => &self.removed,
        };
        counter.fetch_add(1, Relaxed);
    }
}

/// Counts events, and logs each at DEBUG without its text. Clones share their counters, so add a
/// clone and keep one to read.
#[derive(Debug, Clone, Default)]
pub struct LoggingMessageQueueListener(Arc<Counts>);

impl LoggingMessageQueueListener {
    /// A listener with every counter at zero.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many inputs were stored or requeued.
    pub fn enqueued_count(&self) -> u64 {
        self.0.enqueued.load(Relaxed)
    }

    /// How many were drained or acked.
    pub fn drained_count(&self) -> u64 {
        self.0.drained.load(Relaxed)
    }

    /// How many edits were made.
    pub fn updated_count(&self) -> u64 {
        self.0.updated.load(Relaxed)
    }

    /// How many inputs left undelivered.
    pub fn removed_count(&self) -> u64 {
        self.0.removed.load(Relaxed)
    }
}

impl MessageQueueListener for LoggingMessageQueueListener {
    fn on_event(&self, event: &Event) {
        self.0.count(event.change());
        let input = event.input();
        let reason = match event.change() {
            Change::Removed(removal) => Some(tracing::field::display(removal.state())),
            _ => None,
        };
        tracing::debug!(
            change = %event.change().name(),
            uuid = %input.uuid(),
            priority = %input.priority().name().to_uppercase(),
            ctx = %input.context().as_str().escape_debug(),
            ageMs = event.age().as_millis() as u64,
            source = %input.source().unwrap_or("repl").escape_debug(),
            reason,
            "queue-event"
        );
    }
}

/// Measures the queue around each turn of an agent, and logs one line for each at INFO. It counts
/// what any process did in the turn's context. Clones share their counters.
#[derive(Debug, Clone)]
pub struct QueueMetricsInterceptor {
    queue: MessageQueueManager,
    executions: Arc<AtomicU64>,
    totals: Arc<Counts>,
    follower: Arc<Mutex<Follower>>,
}

/// Reads the log once for all the turns under measurement.
#[derive(Debug, Default)]
struct Follower {
    cursor: Option<EventCursor>,
    turns: HashMap<ContextId, Vec<Arc<Counts>>>,
}

impl Follower {
    fn begin(&mut self, queue: &MessageQueueManager, context: &ContextId) -> Arc<Counts> {
        self.catch_up(queue);
        self.turns.entry(context.clone()).or_default().push_mut(Arc::default()).clone()
    }

    fn end(&mut self, queue: &MessageQueueManager, context: &ContextId, counts: &Arc<Counts>) {
        self.catch_up(queue);
        let mut others = self.turns.remove(context).unwrap_or_default();
        others.retain(|other| !Arc::ptr_eq(other, counts));
        self.turns.extend((!others.is_empty()).then(|| (context.clone(), others)));
    }

    /// Counts the events up to this moment.
    fn catch_up(&mut self, queue: &MessageQueueManager) {
        let Ok(end) = queue.event_cursor() else { return };
        let mut cursor = self.cursor.replace(end).filter(|_| !self.turns.is_empty()).unwrap_or(end);
        while cursor < end
            && let Ok(events) = queue.follow(Contexts::All, &mut cursor, Duration::ZERO)
            && !events.is_empty()
        {
            for event in events.into_iter().filter(|event| event.cursor <= end) {
                if let Activity::Input(event) = event.activity {
                    self.turns.get(&event.context).into_iter().flatten().for_each(|counts| counts.count(event.change));
                }
            }
        }
    }
}

impl QueueMetricsInterceptor {
    /// An interceptor with every counter at zero.
    pub fn new(queue: &MessageQueueManager) -> Self {
        Self { queue: queue.clone(), executions: Arc::default(), totals: Arc::default(), follower: Arc::default() }
    }

    /// Measures `turn`, even if it fails or panics.
    pub fn intercept<T>(&self, context: &ContextId, turn: impl FnOnce() -> T) -> T {
        let _guard = self.begin(context);
        turn()
    }

    /// Measures from now until the guard is dropped. Both ends block while they read the depth and the
    /// events since this interceptor last did, so share one between turns.
    pub fn begin(&self, context: &ContextId) -> MetricsGuard {
        let counts = Arc::<Counts>::default();
        let (watched, seen) = (context.clone(), counts.clone());
        let listener = self.queue.add_listener(move |event: &Event| {
            if *event.input().context() == watched {
                seen.count(event.change());
            }
        });
        MetricsGuard {
            interceptor: self.clone(),
            context: context.clone(),
            logged: lock(&self.follower).begin(&self.queue, context),
            pre_depth: self.queue.depth(context).ok(),
            started: Instant::now(),
            counts,
            listener,
        }
    }

    /// How many turns have ended.
    pub fn executions_observed(&self) -> u64 {
        self.executions.load(Relaxed)
    }

    /// How many inputs arrived during those turns.
    pub fn enqueued_during_executions(&self) -> u64 {
        self.totals.enqueued.load(Relaxed)
    }

    /// How many inputs were drained or acked during those turns.
    pub fn drained_during_executions(&self) -> u64 {
        self.totals.drained.load(Relaxed)
    }
}

/// One turn under measurement; see [`QueueMetricsInterceptor::begin`].
#[derive(Debug)]
#[must_use = "the measurement ends when the guard is dropped"]
pub struct MetricsGuard {
    interceptor: QueueMetricsInterceptor,
    context: ContextId,
    logged: Arc<Counts>,
    pre_depth: Option<u64>,
    started: Instant,
    /// What its own manager did, which counts where the log cannot be read or was pruned meanwhile.
    counts: Arc<Counts>,
    listener: ListenerId,
}

impl Drop for MetricsGuard {
    fn drop(&mut self) {
        let QueueMetricsInterceptor { queue, executions, totals, follower } = &self.interceptor;
        queue.remove_listener(self.listener);
        lock(follower).end(queue, &self.context, &self.logged);
        let most = |counter: fn(&Counts) -> &AtomicU64| {
            counter(&self.logged).load(Relaxed).max(counter(&self.counts).load(Relaxed))
        };
        let (enqueued, drained) = (most(|counts| &counts.enqueued), most(|counts| &counts.drained));
        totals.enqueued.fetch_add(enqueued, Relaxed);
        totals.drained.fetch_add(drained, Relaxed);
        executions.fetch_add(1, Relaxed);
        tracing::info!(
            ctx = %self.context.as_str().escape_debug(),
            preDepth = self.pre_depth,
            postDepth = queue.depth(&self.context).ok(),
            enqueuedInTurn = enqueued,
            drainedInTurn = drained,
            durationMs = self.started.elapsed().as_millis() as u64,
            "queue-metrics"
        );
    }
}
