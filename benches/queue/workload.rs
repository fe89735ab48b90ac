//! The workloads, compiled unchanged into midturn's benchmark and into each peer's.

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

pub const WARM_UP: Duration = Duration::from_millis(300);
pub const MEASURE: Duration = Duration::from_secs(1);

/// A queue under test. One without contexts ignores them.
pub trait Queue: Sized + Send + Sync {
    /// Whether it has contexts, a way to wait for another handle's input, and a relaxed mode.
    const IS_FULL_FEATURED: bool;

    /// Unless `power_safe`, it may be set to survive a kill only.
    fn open(file: &Path, power_safe: bool) -> Self;

    fn enqueue(&self, context: usize, text: &str);

    /// Claims and acks what waits. False if nothing did.
    fn take(&self, context: usize) -> bool;

    /// Calls `got` as soon as it holds each of `count` inputs of context 0, and then acks.
    fn wait(&self, _count: usize, _got: impl Fn()) {}
}

/// A queue under test on a PostgreSQL server. Each client is one thread.
#[allow(dead_code, reason = "the SQLite peers have no use for it")]
pub trait ServerQueue: Sync {
    /// Sets up an empty database, with a context for each client. The clients are spread over
    /// `repositories`, which share nothing but the server, as hosts would.
    fn connect(url: &str, clients: usize, repositories: usize) -> Self;

    fn enqueue(&self, client: usize, context: usize, text: &str);

    /// Claims what waits, and then acks it. False if nothing did.
    fn take(&self, client: usize, context: usize) -> bool;
}

pub fn text() -> String {
    "Please also check the error path in the parser, and keep the public names. ".repeat(4)
}

/// Runs one workload on the database at `url`, and prints its rate.
#[allow(dead_code, reason = "the SQLite peers have no use for it")]
pub fn contend_on_server<Q: ServerQueue>(workload: &str, url: &str) {
    let words: Vec<_> = workload.split('-').collect();
    let clients = words[1].parse().unwrap();
    let queue = Q::connect(url, clients, if words.contains(&"repositories") { 4 } else { 1 });
    let (text, is_cycle) = (text(), words[0] == "cycle");
    let has_own_context = is_cycle || words.contains(&"contexts");
    let call = |client| {
        let context = if has_own_context { client } else { 0 };
        queue.enqueue(client, context, &text);
        assert!(!is_cycle || queue.take(client, context));
    };
    // A queue that connects on demand does so here, and not while it is measured.
    thread::scope(|scope| (0..clients).for_each(|client| drop(scope.spawn(move || call(client)))));
    println!("{}", rate(clients, call));
}

/// Runs one workload in `folder`, and prints its figure if it has one.
pub fn contend<Q: Queue>(workload: &str, folder: &Path) {
    let file = folder.join("queue.db");
    let (workload, power_safe) = workload.strip_suffix("-relaxed").map_or((workload, true), |name| (name, false));
    if !power_safe && !Q::IS_FULL_FEATURED {
        return;
    }
    let queue = Q::open(&file, power_safe);
    let text = text();
    let cycle = |context| {
        queue.enqueue(context, &text);
        assert!(queue.take(context));
    };
    let figure = match workload.split_once('-').map(|(name, threads)| (name, threads.parse().unwrap())) {
        Some(("enqueue", threads)) => rate(threads, |_| queue.enqueue(0, &text)),
        Some(("cycle", threads)) if threads == 1 || Q::IS_FULL_FEATURED => rate(threads, cycle),
        Some(("empty", threads)) if Q::IS_FULL_FEATURED => 1e6 / rate(threads, |_| assert!(!queue.take(0))),
        Some(("wake", _)) if Q::IS_FULL_FEATURED => wake(&queue, &Q::open(&file, power_safe), &text),
        _ => return,
    };
    println!("{figure}");
}

/// Calls a second, over all threads.
pub fn rate(threads: usize, call: impl Fn(usize) + Sync) -> f64 {
    let start = Instant::now() + WARM_UP;
    let count = |thread| {
        let mut calls = 0;
        loop {
            call(thread);
            match Instant::now().checked_duration_since(start) {
                Some(elapsed) if elapsed >= MEASURE => return calls,
                Some(_) => calls += 1,
                None => {}
            }
        }
    };
    let calls: u64 = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|thread| scope.spawn(move || count(thread))).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).sum()
    });
    calls as f64 / MEASURE.as_secs_f64()
}

/// The median microseconds from the start of an enqueue until a waiter on another handle has it.
fn wake<Q: Queue>(producer: &Q, consumer: &Q, text: &str) -> f64 {
    const ROUNDS: usize = 300;
    let (sender, arrivals) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || consumer.wait(ROUNDS, || sender.send(Instant::now()).unwrap()));
        let round = |round| {
            // Uneven, so that a waiter that polls is met at every point of its cycle.
            thread::sleep(Duration::from_micros(3000 + round as u64 * 137 % 1000));
            let start = Instant::now();
            producer.enqueue(0, text);
            (arrivals.recv().unwrap() - start).as_secs_f64() * 1e6
        };
        median((0..ROUNDS).map(round).collect())
    })
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
