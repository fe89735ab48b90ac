//! The power fails at every sync of a concurrent workload.

use std::sync::Mutex;

use fastrand::Rng;
use midturn::{ContextId, Contexts, Durability, EventCursor, MessageQueueManager, QueuedInput};

use crate::common::{events_after, keep_searching, setting};
use crate::image::Image;
use crate::shim::{Disk, Step};
use crate::workload::{Agent, broken_promise, open};

/// Four threads and two owners, from the creation of the file through three closings of it. One
/// more thread keeps reading the files. A follower catches up after each step, also with commits that
/// have yet to be synced.
fn record(durability: Durability, random: &mut Rng) -> Vec<Step> {
    let disk = Disk::new();
    let _searching = keep_searching(disk.file().parent().unwrap());
    let saved = Mutex::new(EventCursor::START);
    let follow = |queue: &MessageQueueManager| {
        let mut saved = saved.lock().unwrap();
        let events = events_after(queue, &Contexts::All, *saved);
        *saved = events.last().map_or(*saved, |event| event.cursor);
        disk.state().steps.extend(events.into_iter().map(Step::Followed));
    };
    for _ in 0..3 {
        let queues = [(); 2].map(|()| open(&disk.file(), durability).unwrap());
        std::thread::scope(|scope| {
            for queue in [&queues[0], &queues[0], &queues[0], &queues[1]] {
                let mut agent = Agent { disk: &disk, queue, random: random.fork() };
                scope.spawn(move || (0..40).for_each(|_| agent.step().map(|()| follow(queue)).unwrap()));
            }
        });
    }
    std::mem::take(&mut disk.state().steps)
}

/// Cuts just before each sync completes, when the most is unsynced and the most has been promised,
/// and at the end. Gives the number of cuts, or the first broken promise.
fn cut_at_every_sync(durability: Durability, seed: u64) -> Result<usize, String> {
    let (mut random, mut image, mut cuts) = (Rng::with_seed(seed), Image::default(), 0);
    for step in record(durability, &mut random).iter().chain([&Step::SyncFolder]) {
        if let Step::Sync(..) | Step::SyncFolder = step {
            cuts += 1;
            if let Some(broken) = broken_promise(&image.cut(&mut random).path().join("agent.db"), &image) {
                return Err(format!("seed {seed}, cut {cuts}: {broken}"));
            }
        }
        image.replay(step);
    }
    assert!(cuts > 20 && image.acked.len() > 100, "the workload was not recorded");
    Ok(cuts)
}

#[test]
fn no_power_cut_loses_an_enqueue_or_undoes_an_ack() {
    let (runs, seed) = (setting("MIDTURN_POWER_RUNS", 2), setting("MIDTURN_SEED", 1));
    let cuts = (seed..seed + runs).map(|seed| cut_at_every_sync(Durability::PowerSafe, seed).unwrap());
    println!("{} power cuts", cuts.sum::<usize>());
}

#[test]
fn with_relaxed_durability_the_same_test_fails() {
    let broken = cut_at_every_sync(Durability::Relaxed, setting("MIDTURN_SEED", 1)).unwrap_err();
    assert!(broken.ends_with("is lost") || broken.ends_with("is undone"));
}

/// Checks that `confirm` makes an input durable which is visible but not synced, as a producer killed in
/// mid-commit can leave it.
fn assert_makes_durable(confirm: impl FnOnce(&MessageQueueManager, &QueuedInput)) {
    let (disk, input) = (Disk::new(), QueuedInput::builder(&ContextId::new("main").unwrap(), "a").build().unwrap());
    let (careless, careful) =
        (open(&disk.file(), Durability::Relaxed).unwrap(), open(&disk.file(), Durability::PowerSafe).unwrap());
    careless.enqueue(input.clone()).unwrap();
    confirm(&careful, &input);

    let image = Image::of(&disk);
    for seed in 0..10 {
        let folder = image.cut(&mut Rng::with_seed(seed));
        assert!(
            open(&folder.path().join("agent.db"), Durability::Relaxed).unwrap().snapshot().unwrap().contains(&input)
        );
    }
}

#[test]
fn a_duplicate_receipt_is_as_durable_as_a_new_one() {
    assert_makes_durable(|queue, input| assert!(queue.enqueue(input.clone()).unwrap().is_duplicate()));
}

#[test]
fn an_empty_transaction_makes_what_was_seen_durable() {
    assert_makes_durable(|queue, _| drop(queue.transaction().commit().unwrap()));
}

#[test]
fn finding_nothing_and_claiming_take_no_sync() {
    let (disk, main) = (Disk::new(), ContextId::new("main").unwrap());
    let (queue, filter) = (open(&disk.file(), Durability::PowerSafe).unwrap(), midturn::Filter::context(&main));
    queue.enqueue(QueuedInput::builder(&main, "a").build().unwrap()).unwrap();
    let before = disk.syncs();
    let claim = queue.claim(&filter, midturn::Priority::Next).unwrap();
    assert!(queue.dequeue(&filter).unwrap().is_none());
    assert_eq!(disk.syncs(), before);
    claim.ack().unwrap();
    assert_eq!(disk.syncs(), before + 1);
}
