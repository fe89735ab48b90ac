//! The workloads on PostgreSQL, their server, and midturn's part in them.

use std::time::Duration;

use midturn::{ContextId, Filter, MessageQueueManager, PostgresRepository, Priority, QueuedInput};

use crate::server::{PASSWORD, Server};
use crate::workload::ServerQueue;
use crate::{Workload, delay};

pub const PEERS: [&str; 1] = ["pgmq"];

pub const WORKLOADS: [Workload; 12] = [
    ("enqueue-1", "enqueue, 1 client", false),
    ("enqueue-8", "enqueue, 8 clients in 1 context", false),
    ("enqueue-8-contexts", "enqueue, 8 clients in 8 contexts", false),
    ("enqueue-64", "enqueue, 64 clients in 1 context", false),
    ("cycle-1", "enqueue, claim, ack; 1 agent", false),
    ("cycle-8", "the same, 8 agents in 8 contexts", false),
    ("cycle-64", "the same, 64 agents in 64 contexts", false),
    ("cycle-8-repositories", "the same, 8 agents on 4 repositories", false),
    ("enqueue-1-delayed", "1 ms away: enqueue, 1 client", false),
    ("enqueue-8-delayed", "1 ms away: enqueue, 8 clients in 1 context", false),
    ("cycle-1-delayed", "1 ms away: enqueue, claim, ack; 1 agent", false),
    ("cycle-8-delayed", "1 ms away: the same, 8 agents in 8 contexts", false),
];

/// One server with default settings, which gives each measurement an empty database.
pub struct Databases {
    server: Server,
    delayed_port: u16,
}

impl Databases {
    pub fn start() -> Self {
        let server = Server::start();
        Self { delayed_port: delay::proxy(server.port, Duration::from_millis(1)), server }
    }

    /// Replaces the last database with an empty one, and gives its URL.
    pub fn fresh(&self, workload: &str) -> String {
        let mut client = self.server.client();
        for sql in ["DROP DATABASE IF EXISTS bench (FORCE)", "CREATE DATABASE bench", "CHECKPOINT"] {
            client.batch_execute(sql).unwrap();
        }
        let port = if workload.ends_with("-delayed") { self.delayed_port } else { self.server.port };
        format!("postgresql://midturn:{PASSWORD}@127.0.0.1:{port}/bench?sslmode=disable")
    }
}

pub struct Midturn {
    queues: Vec<MessageQueueManager>,
    contexts: Vec<ContextId>,
}

impl Midturn {
    fn queue(&self, client: usize) -> &MessageQueueManager {
        &self.queues[client % self.queues.len()]
    }
}

impl ServerQueue for Midturn {
    fn connect(url: &str, clients: usize, repositories: usize) -> Self {
        let open = |_| MessageQueueManager::new(PostgresRepository::connect(url).unwrap()).unwrap();
        let contexts = (0..clients).map(|n| ContextId::new(format!("agent-{n}")).unwrap()).collect();
        Self { queues: (0..repositories).map(open).collect(), contexts }
    }

    fn enqueue(&self, client: usize, context: usize, text: &str) {
        self.queue(client).enqueue(QueuedInput::builder(&self.contexts[context], text).build().unwrap()).unwrap();
    }

    fn take(&self, client: usize, context: usize) -> bool {
        let claim = self.queue(client).claim(&Filter::context(&self.contexts[context]), Priority::Next).unwrap();
        !claim.is_empty() && claim.ack().is_ok()
    }
}
