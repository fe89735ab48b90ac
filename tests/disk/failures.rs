//! Each write and each sync fails in turn.

use fastrand::Rng;
use midturn::{ContextId, Durability, Error, Filter, MessageQueueManager, Priority, QueuedInput, State, Uuid};

use crate::common::setting;
use crate::image::Image;
use crate::shim::{Disk, Step};
use crate::workload::{Agent, broken_promise, open};

fn is_typed(error: &Error, errno: i32) -> bool {
    let cause = if errno == libc::ENOSPC { "disk is full" } else { "disk I/O error" };
    matches!(error, Error::SyncFailed | Error::DiskFull | Error::Storage(_) | Error::Open { .. })
        && (matches!(error, Error::SyncFailed) || error.to_string().contains(cause))
}

/// Runs the workload with one call failing. False if it made fewer calls than that.
fn survives(threads: usize, call: u64, errno: i32, seed: u64) -> bool {
    let (disk, mut random) = (Disk::new(), Rng::with_seed(seed));
    disk.state().fault = Some((call, errno));
    let opened =
        open(&disk.file(), Durability::PowerSafe).inspect_err(|error| assert!(is_typed(error, errno), "{error:?}"));
    let has_failed_sync = || disk.state().steps.iter().any(|step| matches!(step, Step::FailedSync(_)));
    let synced_when_opened = !has_failed_sync();
    std::thread::scope(|scope| {
        for queue in opened.iter().cycle().take(threads) {
            let mut agent = Agent { disk: &disk, queue, random: random.fork() };
            let mut step = move || agent.step().unwrap_or_else(|error| assert!(is_typed(&error, errno), "{error:?}"));
            scope.spawn(move || (0..24 / threads).for_each(|_| step()));
        }
    });
    let has_struck = disk.state().calls >= call;
    disk.state().fault = None;

    let queue = match opened {
        Ok(queue) if synced_when_opened && has_failed_sync() => {
            assert!(matches!(queue.reap(), Err(Error::SyncFailed)), "it writes on after a failed sync");
            None
        }
        opened => opened.ok(),
    };
    // Nothing that was confirmed may depend on what failed, even if the power goes now.
    let image = Image::of(&disk);
    assert_eq!(broken_promise(&image.cut(&mut Rng::with_seed(seed + call)).path().join("agent.db"), &image), None);

    resumes(&queue.unwrap_or_else(|| open(&disk.file(), Durability::PowerSafe).unwrap()));
    assert_eq!(broken_promise(&disk.file(), &image), None);
    has_struck
}

/// Work goes on, and no claim or turn is left held by an owner that has let go of it.
fn resumes(queue: &MessageQueueManager) {
    for context in ["main", "sub"].map(|name| ContextId::new(name).unwrap()) {
        queue.resume(&context).unwrap();
        queue.begin_turn(&context).unwrap().expect("a turn is stranded").suspend(None).unwrap();
    }
    let other = ContextId::new("other").unwrap();
    queue.enqueue(QueuedInput::builder(&other, "a").uuid(Uuid::max()).build().unwrap()).unwrap();
    queue.claim(&Filter::context(&other), Priority::Next).unwrap().ack().unwrap();
    assert_eq!(queue.stats().unwrap().states[&State::Claimed], 0);
}

fn each_call_in_turn(threads: usize, errno: i32) {
    let seed = setting("MIDTURN_SEED", 1);
    let survives = |call: &u64| {
        let outcome = std::panic::catch_unwind(|| survives(threads, *call, errno, seed));
        outcome.unwrap_or_else(|_| panic!("when call {call} fails with errno {errno}"))
    };
    let calls = (1..).take_while(survives).count();
    println!("{calls} calls failed in turn");
    assert!(calls > 200);
}

#[test]
fn a_full_disk_at_each_call_heals_without_a_restart() {
    each_call_in_turn(1, libc::ENOSPC);
}

#[test]
fn an_io_error_at_each_call_is_reported_and_loses_nothing() {
    each_call_in_turn(1, libc::EIO);
}

#[test]
fn no_member_of_a_shared_commit_gets_a_false_ok() {
    each_call_in_turn(6, libc::ENOSPC);
    each_call_in_turn(6, libc::EIO);
}

fn put(queue: &MessageQueueManager, text: &str) -> midturn::Result<Uuid> {
    Ok(queue.enqueue(QueuedInput::builder(&ContextId::new("main")?, text).build()?)?.uuid())
}

#[test]
fn what_is_confirmed_after_a_failed_sync_and_a_reopening_survives_a_power_cut() {
    let disk = Disk::new();
    let queue = open(&disk.file(), Durability::PowerSafe).unwrap();
    put(&queue, "before").unwrap();
    disk.state().next_sync_fails = true;
    assert!(matches!(put(&queue, "unsure"), Err(Error::SyncFailed)));
    // The WAL stays, with a hole on the disk.
    drop(queue);

    let queue = open(&disk.file(), Durability::PowerSafe).unwrap();
    let confirmed = put(&queue, "after").unwrap();
    let folder = Image::of(&disk).cut(&mut Rng::with_seed(1));
    assert!(open(&folder.path().join("agent.db"), Durability::Relaxed).unwrap().status(confirmed).unwrap().is_some());
}

#[test]
fn a_drain_or_a_recall_whose_sync_fails_still_gives_what_it_took() {
    type Take = fn(&MessageQueueManager) -> midturn::Result<Vec<QueuedInput>>;
    let takes: [Take; 2] =
        [|queue| queue.drain_for_injection(&Filter::all(), Priority::Next), |queue| queue.recall(&Filter::all())];
    for take in takes {
        let disk = Disk::new();
        let queue = open(&disk.file(), Durability::PowerSafe).unwrap();
        put(&queue, "a").unwrap();
        disk.state().next_sync_fails = true;
        assert_eq!(take(&queue).map(|inputs| inputs.len()).ok(), Some(1));
        assert!(matches!(put(&queue, "b"), Err(Error::SyncFailed)));
    }
}
