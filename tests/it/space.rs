//! The size of the files, what is left in them, and copies of them.

use std::collections::HashMap;
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use midturn::{Edit, Filter, MessageQueueManager, Priority, QueuedInput, State};

use crate::support::*;

fn length(place: &Place, suffix: &str) -> u64 {
    place.beside(suffix).metadata().map_or(0, |file| file.len())
}

/// The database and its WAL.
fn contents(place: &Place) -> String {
    String::from_utf8_lossy(&["", "-wal"].map(|suffix| fs::read(place.beside(suffix)).unwrap()).concat()).into()
}

#[test]
fn after_200_mb_is_acked_and_reaped_the_space_and_the_text_are_gone() {
    let place = Place::new();
    let queue = place.open();
    let text = "top secret".repeat(1000);
    for _ in 0..20 {
        queue.enqueue_all((0..1000).map(|_| input(&text)).collect()).unwrap();
    }
    let total = || length(&place, "") + length(&place, "-wal");
    let peak = total();
    assert!(peak > 200_000_000);
    queue.enqueue(QueuedInput::builder(&id("other"), "still waiting").build().unwrap()).unwrap();
    for _ in 0..20 {
        queue.claim(&main_filter().limit(1000), Priority::Next).unwrap().ack().unwrap();
    }
    queue.reap().unwrap();
    assert!(total() < peak / 20, "{} of {peak}", total());
    assert!(contents(&place).contains("still waiting") && !contents(&place).contains("secret"));
}

#[test]
fn erased_text_leaves_the_files_while_its_neighbours_stay() {
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(setting("MIDTURN_SEED", 1)));
    let queue = place.open();
    let mut waiting = Vec::new();
    for round in 0..20 {
        let marked =
            |n| input(&format!("<{round:02}.{n:03}>").repeat(random.usize(1..if n % 10 == 0 { 600 } else { 60 })));
        let batch: Vec<_> = (0..200).map(marked).collect();
        waiting.extend(queue.enqueue_all(batch).unwrap().iter().map(|receipt| receipt.uuid()));
        random.shuffle(&mut waiting);
        waiting.drain(..150).for_each(|uuid| assert!(queue.remove(uuid).unwrap()));
        queue.edit(waiting[0], Edit::new().text("edited")).unwrap();
    }
    queue.reap().unwrap();
    let marks = |text: &str| -> std::collections::BTreeSet<String> {
        // Marks have one length, so that the half of one which starts a page cannot pass for another.
        let is_mark = |mark: &&str| mark.len() == 6 && mark.split('.').all(|part| part.parse::<u8>().is_ok());
        text.split('<').filter_map(|rest| Some(rest.split_once('>')?.0)).filter(is_mark).map(Into::into).collect()
    };
    let kept = marks(&texts(&queue.snapshot().unwrap()).concat());
    let found = marks(&contents(&place));
    assert!(kept.len() > 900 && found.is_superset(&kept), "the search misses what is there");
    assert_eq!(Vec::from_iter(found.difference(&kept)), [""; 0]);
}

/// Runs `work` while other threads call `background` over and over.
fn during(threads: usize, background: impl Fn() + Sync, work: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    background();
                }
            });
        }
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        result.unwrap();
    });
}

#[test]
fn the_wal_stays_bounded_under_readers_that_always_overlap() {
    let place = Place::new();
    let queue = place.open();
    queue.enqueue(QueuedInput::builder(&id("idle"), "a").build().unwrap()).unwrap();
    // The predicate keeps each reader's transaction open.
    let slow = Filter::context(&id("idle")).matching(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        false
    });
    let (text, reading_since) = ("x".repeat(50_000), Mutex::new(HashMap::<_, Instant>::new()));
    let read = || {
        reading_since.lock().unwrap().insert(std::thread::current().id(), Instant::now());
        assert!(queue.peek(&slow).unwrap().is_none());
    };
    let write_200_mb = || {
        for _ in 0..2000 {
            // A reader that the system has stalled would rightly let the WAL grow.
            eventually(|| {
                reading_since.lock().unwrap().values().all(|since| since.elapsed().as_millis() < 100).then_some(())
            });
            put(&queue, &text);
            claim(&queue).ack().unwrap();
            assert!(length(&place, "-wal") < 48 << 20);
        }
    };
    during(3, read, write_200_mb);
}

#[test]
fn a_backup_taken_during_writes_holds_a_consistent_queue() {
    let place = Place::new();
    let queue = place.open();
    // Inputs come and go in threes, so any other count is half a transaction.
    let three = || queue.enqueue_all(vec![input("a"), input("b"), input("c")]).unwrap();
    let churn =
        || drop((three(), three(), queue.claim(&main_filter().limit(3), Priority::Next).unwrap().ack().unwrap()));
    churn();
    during(2, churn, || {
        for number in 0..10 {
            let copy = place.beside(&format!(".{number}"));
            queue.backup(&copy).unwrap();
            let copy = MessageQueueManager::open(copy).unwrap();
            assert_eq!(copy.check().unwrap(), [""; 0]);
            let waiting = texts(&copy.snapshot().unwrap()).concat();
            assert!(!waiting.is_empty() && waiting == "abc".repeat(waiting.len() / 3));
            assert_eq!(copy.stats().unwrap().states[&State::Acked] % 3, 0);
        }
    });
    assert!(queue.backup(place.beside(".0")).unwrap_err().to_string().contains("never overwrites"));
    assert!(queue.backup(place.beside("-journal")).unwrap_err().to_string().contains("SQLite would"));
    assert!(queue.backup(place.beside("/missing/copy")).is_err());
    assert!(
        !fs::read_dir(place.folder.path())
            .unwrap()
            .any(|file| file.unwrap().path().extension() == Some("partial".as_ref()))
    );
}
