#[path = "../../queue/workload.rs"]
mod workload;

use honker::{Database, EnqueueOpts, QueueOpts};

struct Peer {
    _database: Database,
    queues: Vec<honker::Queue>,
}

impl workload::Queue for Peer {
    const IS_FULL_FEATURED: bool = true;

    fn open(file: &std::path::Path, power_safe: bool) -> Self {
        let database = Database::open(file).unwrap();
        if power_safe {
            database.with_conn(|connection| connection.execute_batch("PRAGMA synchronous = FULL")).unwrap();
        }
        let queues = (0..8).map(|n| database.queue(&format!("agent-{n}"), QueueOpts::default())).collect();
        Self { _database: database, queues }
    }

    fn enqueue(&self, context: usize, text: &str) {
        self.queues[context].enqueue(&text, EnqueueOpts::default()).unwrap();
    }

    fn take(&self, context: usize) -> bool {
        self.queues[context].claim_one("worker").unwrap().is_some_and(|job| job.ack().unwrap())
    }

    fn wait(&self, count: usize, got: impl Fn()) {
        let waker = self.queues[0].claim_waker();
        for _ in 0..count {
            let job = waker.next("worker").unwrap().unwrap();
            got();
            job.ack().unwrap();
        }
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    workload::contend::<Peer>(&arguments[1], arguments[2].as_ref());
}
