//! Due times, moves, passive input, and following events from another process.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use midturn::{
    Contexts, Edit, Filter, InputBuilder, MessageQueueManager, Mode, Position, Priority, QueuedInput, Receipt,
};

use crate::support::*;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const EVENTS: usize = 500;

fn say(number: usize) -> InputBuilder {
    QueuedInput::builder(&context(number), text(300))
}

fn filled(count: usize, each: impl Fn(usize) -> InputBuilder) -> MessageQueueManager {
    let queue = open(&new_file());
    queue.import((0..count).map(|number| each(number).build())).unwrap();
    queue
}

pub fn costs() {
    header("Beside inputs that are not due", ["10", "1M, 1 context", "1M, 10,000 contexts"]);
    // Half of the 10,000 contexts also have LATER input, which the worker does not take.
    let queues = [(10, 1), (1_000_000, 1), (1_000_000, 10_000)].map(|(count, contexts)| {
        let queue = filled(count, |number| say(number % contexts).delay(DAY));
        queue.import((1..contexts / 2).map(|number| say(number).priority(Priority::Later).build())).unwrap();
        queue
    });
    let each = |name, sample: &dyn Fn(&MessageQueueManager) -> Duration| {
        row(name, queues.iter().map(|queue| show(median(|| sample(queue)))));
    };
    let filter = Filter::context(&context(0));
    each("`claim`, nothing due", &|queue| timed(|| queue.claim(&filter, Priority::Next).unwrap()).0);
    each("`claim` one", &|queue| {
        queue.enqueue(input(&context(0))).unwrap();
        let (time, claim) = timed(|| queue.claim(&filter, Priority::Next).unwrap());
        claim.ack().map(|()| time).unwrap()
    });
    each("`next_turn` over all contexts", &|queue| {
        queue.enqueue(input(&context(0))).unwrap();
        let (time, turn) = timed(|| queue.next_turn(Contexts::All, Duration::ZERO).unwrap().unwrap());
        turn.transaction().ack(turn.take_seed()).finish().commit().map(|_| time).unwrap()
    });
    each("`enqueue` with a due time", &|queue| timed(|| queue.enqueue(say(0).delay(DAY).build().unwrap()).unwrap()).0);

    println!();
    header("At a depth of", ["100", "100,000"]);
    let moves = |position: fn(&[Receipt]) -> Position| {
        [100, 100_000].map(|depth| {
            let queue = open(&new_file());
            let receipts = queue.enqueue_all((0..depth).map(|_| input(&context(0))).collect()).unwrap();
            let mut moved = receipts.iter().rev().cycle().map(Receipt::uuid);
            show(median(|| {
                timed(|| queue.edit(moved.next().unwrap(), Edit::new().move_to(position(&receipts))).unwrap()).0
            }))
        })
    };
    row("a move to the front", moves(|_| Position::Front));
    row("a move to the middle", moves(|all| Position::After(all[all.len() / 2].uuid())));
    let mean_of_many = |depth: usize| {
        let queue = open(&new_file());
        let receipts = queue.enqueue_all((0..depth).map(|_| input(&context(0))).collect()).unwrap();
        let moved = receipts.iter().rev().cycle().take(10_000);
        let to_front =
            |receipt: &Receipt| drop(queue.edit(receipt.uuid(), Edit::new().move_to(Position::Front)).unwrap());
        show(timed(|| moved.for_each(to_front)).0 / 10_000)
    };
    row("the mean of 10,000 moves to the front in a row", [100, 100_000].map(mean_of_many));
    let adding = |each: fn() -> InputBuilder, filler: fn() -> InputBuilder| {
        [100, 100_000].map(|depth| {
            let queue = filled(depth, |_| filler());
            show(median(|| timed(|| drop(queue.submit(each().build().unwrap()).unwrap())).0))
        })
    };
    let (passive, later) = (|| say(0).mode(Mode::Passive), || say(0).priority(Priority::Later));
    row("`submit` of a passive input, behind passive ones", adding(passive, passive));
    row(
        "`submit` that replaces by its coalescing key",
        adding(|| say(0).priority(Priority::Later).coalescing_key("k"), later),
    );
}

pub fn delays() {
    header("How late", ["samples", "median", "p99", "maximum"]);
    let file = new_file();
    let queue = MessageQueueManager::open(&file).unwrap();
    let lateness = |take: &dyn Fn() -> midturn::Claim| {
        let sample = |_| {
            queue.enqueue(say(0).delay(Duration::from_millis(15)).build().unwrap()).unwrap();
            let claim = take();
            let late = (midturn::chrono::Utc::now() - claim.inputs()[0].due_at().unwrap()).to_std().unwrap();
            claim.ack().map(|()| late).unwrap()
        };
        (0..200).map(sample).collect()
    };
    let claim = || queue.wait_and_claim(&Filter::context(&context(0)), Priority::Next, DAY).unwrap();
    latencies("due input reaches `wait_and_claim`", lateness(&claim));
    let running = std::cell::RefCell::new(None::<midturn::Turn>);
    let seed = || {
        running.take().map(|turn| turn.transaction().finish().commit().unwrap());
        running.borrow_mut().insert(queue.next_turn(Contexts::All, DAY).unwrap().unwrap()).take_seed()
    };
    latencies("due input reaches `next_turn`", lateness(&seed));
    following(&queue, file.as_os_str());
}

/// Times each enqueue from its start until a follower in another process has its event.
pub fn following(queue: &MessageQueueManager, location: &std::ffi::OsStr) {
    let mut follower = Command::new(std::env::current_exe().unwrap());
    let mut follower = follower.arg("follower").arg(location).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    let idle = lines.next().unwrap();
    let sample = |_| {
        std::thread::sleep(Duration::from_millis(2));
        let sent = UNIX_EPOCH.elapsed().unwrap();
        queue.enqueue(input(&context(1))).unwrap();
        Duration::from_nanos(lines.next().unwrap().parse().unwrap()) - sent
    };
    latencies("`enqueue` begins, until `follow` in another process has it", (0..EVENTS).map(sample).collect());
    follower.wait().unwrap();
    println!("\nAn idle follower uses {idle}% of a core.");
}

/// The other process: prints its share of a core while idle, and then the time of each event.
pub fn follower(location: &str) {
    let builder = MessageQueueManager::builder().reap_every(None);
    let queue = match location.starts_with("postgresql:") {
        true => builder.build(midturn::PostgresRepository::connect(location).unwrap()).unwrap(),
        false => open(Path::new(location)),
    };
    let mut cursor = queue.event_cursor().unwrap();
    let mut follow = |seconds| queue.follow(context(1), &mut cursor, Duration::from_secs(seconds)).unwrap();
    follow(1);
    println!("{:.3}", cpu_share(|| drop(follow(5))));
    for _ in 0..EVENTS {
        assert_eq!(follow(60).len(), 1);
        println!("{}", UNIX_EPOCH.elapsed().unwrap().as_nanos());
    }
}
