//! The workloads on a file, and midturn's part in them.

use std::path::Path;
use std::time::Duration;

use midturn::{ContextId, Durability, Filter, MessageQueueManager, Priority, QueuedInput, SqliteRepository};

use crate::Workload;
use crate::workload::Queue;

pub const PEERS: [&str; 3] = ["honker", "qoxide", "persistent-queue"];

pub const WORKLOADS: [Workload; 15] = [
    ("enqueue-1", "enqueue, 1 thread", false),
    ("enqueue-8", "enqueue, 8 threads", false),
    ("enqueue-64", "enqueue, 64 threads", false),
    ("cycle-1", "enqueue, claim, ack; 1 thread", false),
    ("cycle-8", "the same, 8 agents in 8 contexts", false),
    ("empty-1", "claim with nothing waiting", true),
    ("wake-1", "enqueue until another handle's waiter has it", true),
    ("enqueue-1-relaxed", "not power-safe: enqueue, 1 thread", false),
    ("cycle-1-relaxed", "not power-safe: enqueue, claim, ack", false),
    ("turn-1", "submit, ack_with, finish; 1 agent", false),
    ("turn-8", "the same, 8 agents", false),
    ("serve-1", "a question answered by the async server; 1 chat", false),
    ("serve-8", "the same, 8 chats", false),
    ("repositories-4", "enqueue, claim, ack; 4 repositories", false),
    ("tasks-1000", "async enqueue, 1,000 tasks", false),
];

pub struct Midturn {
    queue: MessageQueueManager,
    contexts: Vec<ContextId>,
}

impl Queue for Midturn {
    const IS_FULL_FEATURED: bool = true;

    fn open(file: &Path, power_safe: bool) -> Self {
        let durability = if power_safe { Durability::PowerSafe } else { Durability::Relaxed };
        let repository = SqliteRepository::options().durability(durability).open(file).unwrap();
        let contexts = (0..8).map(|n| ContextId::new(format!("agent-{n}")).unwrap()).collect();
        Self { queue: MessageQueueManager::new(repository).unwrap(), contexts }
    }

    fn enqueue(&self, context: usize, text: &str) {
        self.queue.enqueue(QueuedInput::builder(&self.contexts[context], text).build().unwrap()).unwrap();
    }

    fn take(&self, context: usize) -> bool {
        let claim = self.queue.claim(&Filter::context(&self.contexts[context]), Priority::Next).unwrap();
        !claim.is_empty() && claim.ack().is_ok()
    }

    fn wait(&self, count: usize, got: impl Fn()) {
        let filter = Filter::context(&self.contexts[0]);
        for _ in 0..count {
            let claim = self.queue.wait_and_claim(&filter, Priority::Next, Duration::MAX).unwrap();
            got();
            claim.ack().unwrap();
        }
    }
}
