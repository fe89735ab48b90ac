//! The median time of each library call. Each sample leaves as many inputs waiting as it found.

use std::time::Duration;

use midturn::{Contexts, Edit, Filter, MessageQueueManager, Priority, QueuedInput, Result, State, Stop, Turn, Uuid};

use crate::support::*;

const NOW: Duration = Duration::ZERO;

struct Bench {
    file: std::path::PathBuf,
    queue: MessageQueueManager,
    twin: midturn::tokio::MessageQueueManager,
    runtime: tokio::runtime::Runtime,
}

fn time<T>(call: impl FnOnce() -> Result<T>) -> Duration {
    let (time, result) = timed(call);
    drop(result.unwrap());
    time
}

/// A context that no shape fills.
fn spare() -> midturn::ContextId {
    context(usize::MAX)
}

/// The prefix that every context has.
fn everything() -> Contexts {
    Contexts::prefix("c").unwrap()
}

fn first() -> Filter {
    Filter::context(&context(0)).limit(1)
}

impl Bench {
    fn put(&self) -> Uuid {
        self.queue.enqueue(input(&context(0))).unwrap().uuid()
    }

    fn claim(&self) -> midturn::Claim {
        self.queue.claim(&first(), Priority::Next).unwrap()
    }

    /// Times a call that adds one input.
    fn adding<T>(&self, call: impl FnOnce() -> Result<T>) -> Duration {
        let time = time(call);
        self.claim().ack().unwrap();
        time
    }

    /// Times a call that takes one input away, and is given the newest one's uuid.
    fn taking<T>(&self, call: impl FnOnce(Uuid) -> Result<T>) -> Duration {
        let uuid = self.put();
        time(|| call(uuid))
    }

    /// Times a call on the key of a new input.
    fn with_key<T>(&self, call: impl FnOnce(&str) -> Result<T>) -> Duration {
        let key = Uuid::new_v4().to_string();
        self.queue.enqueue(QueuedInput::builder(&context(0), text(300)).key(&key).build().unwrap()).unwrap();
        let time = time(|| call(&key));
        self.queue.remove_by_key(&context(0), &key).unwrap();
        time
    }

    fn settling<T>(&self, call: impl FnOnce(midturn::Claim) -> Result<T>) -> Duration {
        let claim = self.claim();
        time(|| call(claim))
    }

    /// A turn in a context of its own, since a seed takes all that waits.
    fn turn(&self) -> Turn {
        self.queue.begin_turn(&spare()).unwrap().unwrap()
    }

    fn in_turn<T>(&self, call: impl FnOnce(&Turn) -> Result<T>) -> Duration {
        let turn = self.turn();
        let time = time(|| call(&turn));
        self.queue.clear(turn.context()).unwrap();
        turn.finish().unwrap();
        time
    }

    fn beginning(&self, call: impl FnOnce() -> Result<Option<Turn>>) -> Duration {
        let (time, turn) = timed(call);
        let turn = turn.unwrap().unwrap();
        turn.take_seed().ack().unwrap();
        turn.finish().unwrap();
        time
    }
}

type Sample = fn(&Bench) -> Duration;

const CALLS: &[(&str, Sample)] = &[
    ("`open`", |b| time(|| MessageQueueManager::open(&b.file))),
    ("`enqueue`", |b| b.adding(|| b.queue.enqueue(input(&context(0))))),
    ("`claim`, nothing waiting", |b| time(|| b.queue.claim(&Filter::context(&spare()), Priority::Next))),
    ("`claim` one", |b| time(|| b.queue.claim(&first(), Priority::Next))),
    ("`wait_and_claim` one", |b| time(|| b.queue.wait_and_claim(&first(), Priority::Next, NOW))),
    ("`Claim::ack`", |b| (b.put(), b.settling(|claim| claim.ack())).1),
    ("`Claim::release`", |b| b.settling(|claim| claim.release())),
    ("`Claim::fail`", |b| {
        b.queue.enqueue(input(&spare())).unwrap();
        let claim = b.queue.claim(&Filter::context(&spare()), Priority::Next).unwrap();
        (time(|| claim.fail("x")), b.queue.clear(&spare())).0
    }),
    ("`dequeue`, `drain_for_injection`", |b| b.taking(|_| b.queue.dequeue(&first()))),
    ("`remove`", |b| b.taking(|uuid| b.queue.remove(uuid))),
    ("`recall` one", |b| b.taking(|_| b.queue.recall(&first()))),
    ("`edit`", |b| {
        let uuid = b.put();
        b.adding(|| b.queue.edit(uuid, Edit::new().text("new")))
    }),
    ("`requeue`", |b| {
        let uuid = b.queue.dequeue(&first()).unwrap().unwrap().uuid();
        time(|| b.queue.requeue(uuid))
    }),
    ("`clear` one", |b| {
        b.queue.enqueue(input(&spare())).unwrap();
        time(|| b.queue.clear(&spare()))
    }),
    ("`pause` and `resume`", |b| time(|| b.queue.pause(context(0)).and(b.queue.resume(context(0))))),
    ("`interrupt`", |b| time(|| b.queue.interrupt(context(0), Stop::Keep))),
    ("`release`", |b| {
        let _claim = b.claim();
        time(|| b.queue.release(&context(0)))
    }),
    ("`submit`", |b| b.in_turn(|turn| b.queue.submit(input(turn.context())))),
    ("`begin_turn`", |b| b.beginning(|| b.queue.begin_turn(&spare()))),
    ("`next_turn`", |b| {
        let id = spare();
        b.queue.enqueue(input(&id)).unwrap();
        b.beginning(|| b.queue.next_turn(&id, NOW))
    }),
    ("`Turn::steer`, nothing waiting", |b| b.in_turn(|turn| turn.steer())),
    ("`Signal::check`", |b| b.in_turn(|turn| turn.signal().check())),
    ("`Turn::finish`", |b| {
        let turn = b.turn();
        time(|| turn.finish())
    }),
    ("`peek`", |b| time(|| b.queue.peek(&first()))),
    ("`depth`", |b| time(|| b.queue.depth(&context(0)))),
    ("`status`", |b| {
        let uuid = b.queue.peek(&first()).unwrap().unwrap().uuid();
        time(|| b.queue.status(uuid))
    }),
    ("`list` 100", |b| time(|| b.queue.list(&first().limit(100)).collect::<Result<Vec<_>>>())),
    ("`history` 100", |b| time(|| b.queue.history(context(0), 0, 100))),
    ("`update_policy`", |b| time(|| b.queue.update_policy(|policy| policy.max_failures ^= 1))),
    ("`reap`, nothing to do", |b| time(|| b.queue.reap())),
    ("async `enqueue`", |b| b.adding(|| b.runtime.block_on(b.twin.enqueue(input(&context(0)))))),
    ("async `claim` one", |b| time(|| b.runtime.block_on(b.twin.claim(&first(), Priority::Next)))),
    ("async `depth`", |b| time(|| b.runtime.block_on(b.twin.depth(&context(0))))),
    ("`Claim::ack_with`", |b| {
        (
            b.put(),
            b.settling(|claim| {
                claim.ack_with(|db: &mut midturn::rusqlite::Connection| {
                    db.execute("INSERT INTO transcript VALUES (?)", [text(300)])
                })
            }),
        )
            .1
    }),
    ("a transaction: ack, enqueue, finish", |b| {
        b.queue.enqueue(input(&spare())).unwrap();
        let turn = b.turn();
        b.adding(|| turn.transaction().ack(turn.take_seed()).enqueue(input(&context(0))).finish().commit())
    }),
    ("async transaction: ack, enqueue", |b| {
        let claim = b.runtime.block_on(b.twin.claim(&first(), Priority::Next)).unwrap();
        time(|| b.runtime.block_on(b.twin.transaction().ack(claim).enqueue(input(&context(0))).commit()))
    }),
    ("`skip_saved`", |b| {
        b.put();
        b.settling(|mut claim| claim.skip_saved([claim.inputs()[0].uuid()]))
    }),
    ("`Turn::steer_matching`, nothing waiting", |b| b.in_turn(|turn| turn.steer_matching(|_| true))),
    ("`Turn::wait_for_command`, none waiting", |b| b.in_turn(|turn| turn.wait_for_command(&["/approve"], NOW))),
    ("`interrupt_turn`", |b| b.in_turn(|turn| b.queue.interrupt_turn(turn.context(), turn.id(), Stop::Keep))),
    ("`status_by_key`", |b| b.with_key(|key| b.queue.status_by_key(&context(0), key))),
    ("`edit_by_key`", |b| b.with_key(|key| b.queue.edit_by_key(&context(0), key, Edit::new().text("new")))),
    ("`remove_by_key`", |b| b.with_key(|key| b.queue.remove_by_key(&context(0), key))),
    ("async `remove_by_key`", |b| b.with_key(|key| b.runtime.block_on(b.twin.remove_by_key(&context(0), key)))),
    ("`context_stats`", |b| time(|| b.queue.context_stats(&context(0)))),
    ("`follow`, one new event", |b| {
        let mut cursor = b.queue.event_cursor().unwrap();
        b.put();
        b.adding(|| b.queue.follow(context(0), &mut cursor, NOW))
    }),
    ("async `follow`, one new event", |b| {
        let mut cursor = b.queue.event_cursor().unwrap();
        b.put();
        b.adding(|| b.runtime.block_on(b.twin.follow(context(0), &mut cursor, NOW)))
    }),
    ("a prefix: `history` 100", |b| time(|| b.queue.history(everything(), 0, 100))),
    ("a prefix: `interrupt`", |b| time(|| b.queue.interrupt(everything(), Stop::Keep))),
    ("a prefix: `pause` and `resume`", |b| time(|| b.queue.pause(everything()).and(b.queue.resume(everything())))),
    ("all contexts: `claim` one", |b| time(|| b.queue.claim(&Filter::all().limit(1), Priority::Next))),
    ("all contexts: `history` 100", |b| time(|| b.queue.history(Contexts::All, 0, 100))),
    ("all contexts: `size`", |b| time(|| b.queue.size())),
    ("all contexts: `purge`, nothing to do", |b| time(|| b.queue.purge(State::Evicted))),
    ("all contexts: `stats`", |b| time(|| b.queue.stats())),
    ("all contexts: `snapshot`", |b| time(|| b.queue.snapshot())),
];

pub fn on_each_file() {
    let benches = SHAPES.map(|shape| {
        let (file, runtime) =
            (file(shape), tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap());
        midturn::rusqlite::Connection::open(&file).unwrap().execute_batch("CREATE TABLE transcript (text)").unwrap();
        let queue = open(&file);
        Bench { twin: queue.clone().into(), queue, file, runtime }
    });
    header("Call", SHAPES.map(|(name, ..)| name));
    for (name, sample) in CALLS {
        row(name, benches.iter().map(|bench| show(median(|| sample(bench)))));
    }
}
