//! `PostgresRepository` on large queues, against a server of its own on loopback.

#[allow(dead_code)]
#[path = "../../tests/it/support/server.rs"]
mod server;
#[allow(dead_code)]
#[path = "../queue/workload.rs"]
mod workload;

use midturn::{Filter, MessageQueueManager, PostgresRepository, Priority};

use self::workload::rate;
use crate::support::*;

pub fn rates() {
    let server = server::Server::start();
    let queue = MessageQueueManager::new(PostgresRepository::connect(&server.url()).unwrap()).unwrap();
    let enqueue = |number| assert!(queue.enqueue(input(&context(number))).is_ok());
    let take = |number, limit| {
        queue.claim(&Filter::context(&context(number)).limit(limit), Priority::Next).unwrap().ack().unwrap()
    };
    let cycle = |number| {
        enqueue(number);
        take(number, 1);
    };
    let per_second = |name: &str, rate: f64| row(name, [format!("{rate:.0}/s")]);

    header("Work", ["Rate"]);
    let client = std::sync::Mutex::new(server.client());
    per_second("a bare round trip", rate(1, |_| client.lock().unwrap().batch_execute("SELECT 1").unwrap()));
    per_second("claim with nothing waiting", rate(1, |_| take(0, 1)));
    let batch = (0..100_000).map(|_| input(&context(1))).collect();
    per_second("`enqueue_all` of 100,000", 1e5 / timed(|| queue.enqueue_all(batch).unwrap()).0.as_secs_f64());
    per_second("enqueue, claim, ack; 100,000 waiting", rate(1, |_| cycle(1)));
    per_second("claim and ack of 100,000", 1e5 / timed(|| take(1, usize::MAX)).0.as_secs_f64());
    client.lock().unwrap().batch_execute("ANALYZE").unwrap();
    per_second("enqueue, claim, ack; 100,000 in history", rate(1, |_| cycle(1)));
    let other = MessageQueueManager::new(PostgresRepository::connect(&server.url()).unwrap()).unwrap();
    let across = |_| {
        other.enqueue(input(&context(1))).unwrap();
        take(1, 1);
    };
    per_second("the same, with another repository enqueueing", rate(1, across));
    println!();
    header("How late", ["samples", "median", "p99", "maximum"]);
    crate::chat::following(&queue, server.url().as_ref());
}
