//! Costs that must not grow with the queue, and what background work costs everyone else.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use midturn::{ContextId, Contexts, Filter, MessageQueueManager, Overflow, Priority, QueuedInput, Turn};

use crate::support::*;

pub fn costs() {
    let capped = |depth: u64| {
        let (queue, id) = (open(&new_file()), context(0));
        queue
            .update_policy(|policy| {
                (policy.cap, policy.total_cap, policy.overflow) = (Some(depth), Some(depth * 2), Overflow::DropOldest)
            })
            .unwrap();
        queue.enqueue_all((0..depth).map(|_| input(&id)).collect()).unwrap();
        show(median(|| timed(|| queue.enqueue(input(&id)).unwrap()).0))
    };
    // The others are ahead of the `named` ones, and are left as `leave` says.
    let next_turn = |others: usize, named: usize, leave: fn(&MessageQueueManager, usize) -> Vec<Turn>| {
        let (queue, own) = (open(&new_file()), |n| ContextId::new(format!("own/{n}")).unwrap());
        queue.enqueue_all((0..others).map(|n| input(&context(n))).collect()).unwrap();
        let _running = leave(&queue, others);
        let contexts = if queue.size().unwrap() > 0 { Contexts::prefix("own/").unwrap() } else { Contexts::All };
        queue.enqueue_all((0..named).map(|n| input(&own(n))).collect()).unwrap();
        show(median(|| {
            let (time, turn) = timed(|| queue.next_turn(&contexts, Duration::ZERO).unwrap().unwrap());
            turn.transaction().ack(turn.take_seed()).finish().enqueue(input(turn.context())).commit().unwrap();
            time
        }))
    };
    fn begin(queue: &MessageQueueManager, count: usize) -> impl Iterator<Item = Turn> {
        let next = || queue.next_turn(Contexts::All, Duration::ZERO).unwrap().unwrap();
        (0..count).map(move |_| next()).inspect(|turn| turn.take_seed().ack().unwrap())
    }
    header("Call", ["small", "large"]);
    row("`enqueue` that evicts, under both caps, at a depth of 100 and of 100,000", [100, 100_000].map(capped));
    let beside = |others: &str, named, leave| {
        row(
            &format!("`next_turn` beside 10 and 10,000 {others}"),
            [10, 10_000].map(|others| next_turn(others, named, leave)),
        );
    };
    beside("idle contexts", 1, |queue, count| begin(queue, count).filter_map(|turn| turn.finish().unwrap()).collect());
    beside("running turns", 1, |queue, count| begin(queue, count).collect());
    beside("suspended turns", 1, |queue, count| {
        begin(queue, count).for_each(|turn| turn.suspend(Some(Duration::from_secs(3600))).unwrap());
        Vec::new()
    });
    beside("contexts that wait outside its prefix", 1, |_, _| Vec::new());
    beside("of those, with 1,000 waiting inside it", 1000, |_, _| Vec::new());

    let (queue, id) = (open(&new_file()), context(0));
    let twin = midturn::tokio::MessageQueueManager::from(queue.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _inside = runtime.enter();
    let by_hand = |call: fn(&MessageQueueManager)| {
        let queue = queue.clone();
        runtime.block_on(tokio::task::spawn_blocking(move || call(&queue))).unwrap();
    };
    // Taken in turn, so that all three meet the same disk.
    let side_by_side = |calls: [&dyn Fn(); 3]| {
        let samples: Vec<_> = (0..2000).map(|_| calls.map(|call| timed(call).0)).collect();
        [0, 1, 2].map(|call| show(percentile(&mut Vec::from_iter(samples.iter().map(|sample| sample[call])), 0.5)))
    };
    println!();
    header("Call", ["sync", "sync in `spawn_blocking`", "async"]);
    let claim: fn(&MessageQueueManager) =
        |queue| drop(queue.claim(&Filter::context(&context(0)), Priority::Next).unwrap());
    let async_claim = || drop(runtime.block_on(twin.claim(&Filter::context(&context(0)), Priority::Next)).unwrap());
    row("`claim`, nothing waiting", side_by_side([&|| claim(&queue), &|| by_hand(claim), &async_claim]));
    let enqueue: fn(&MessageQueueManager) = |queue| assert!(queue.enqueue(input(&context(0))).is_ok());
    let async_enqueue = || assert!(runtime.block_on(twin.enqueue(input(&id))).is_ok());
    row("`enqueue`", side_by_side([&|| enqueue(&queue), &|| by_hand(enqueue), &async_enqueue]));
}

pub fn reaping() {
    header("While 100,000 inputs expire", ["enqueues", "median", "p99", "maximum"]);
    for (name, is_elsewhere) in [("reaper in this process", false), ("`midturn reap` in another", true)] {
        let file = new_file();
        let queue = open(&file);
        let doomed = |_| QueuedInput::builder(&context(0), text(300)).ttl(Duration::from_millis(1)).build().unwrap();
        queue.enqueue_all((0..100_000).map(doomed).collect()).unwrap();
        std::thread::scope(|scope| {
            let reaper =
                scope.spawn(|| if is_elsewhere { run(&file, "reap") } else { timed(|| queue.reap().unwrap()).0 });
            let enqueue = || (!reaper.is_finished()).then(|| timed(|| queue.enqueue(input(&context(0))).unwrap()).0);
            latencies(name, std::iter::from_fn(enqueue).collect());
        });
    }
}

pub fn idle() {
    let queue = MessageQueueManager::open(file(DEEP)).unwrap();
    let wait = |seconds| {
        queue.wait_and_claim(&Filter::context(&context(1)), Priority::Next, Duration::from_secs(seconds)).unwrap()
    };
    drop(wait(3));
    println!("An idle waiter and the reaper use {:.3}% of a core.", cpu_share(|| drop(wait(20))));
}

/// One of the writing processes: prints the nanoseconds that each enqueue took.
pub fn writer(file: &std::path::Path) {
    let (queue, id, start) = (MessageQueueManager::open(file).unwrap(), context(0), Instant::now());
    let enqueue = || (start.elapsed().as_secs() < 5).then(|| timed(|| queue.enqueue(input(&id)).unwrap()).0);
    println!(
        "{}",
        String::from_iter(
            Vec::from_iter(std::iter::from_fn(enqueue)).iter().map(|time| format!("{} ", time.as_nanos()))
        )
    );
}

pub fn processes() {
    let (file, this) = (new_file(), std::env::current_exe().unwrap());
    let writers =
        [(); 4].map(|()| Command::new(&this).arg("writer").arg(&file).stdout(Stdio::piped()).spawn().unwrap());
    header("Four writing processes, 5 s", ["enqueues", "median", "p99", "maximum"]);
    for (number, writer) in writers.into_iter().enumerate() {
        let output = String::from_utf8(writer.wait_with_output().unwrap().stdout).unwrap();
        let samples = output.split_whitespace().map(|nanos| Duration::from_nanos(nanos.parse().unwrap()));
        latencies(&format!("process {}", number + 1), samples.collect());
    }
}
