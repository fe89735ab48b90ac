//! Files that are deleted, moved, replaced, cut or corrupted, and a lock that is never let go.
#![cfg(unix)]

use std::fs;
use std::process::Command;
use std::time::Duration;

use midturn::{Error, MessageQueueManager, Priority, SqliteRepository};

use crate::support::*;

fn shell(place: &Place, script: &str) {
    finish(Command::new("sh").current_dir(place.folder.path()).args(["-c", script]), b"").ok();
}

fn filled(place: &Place) -> MessageQueueManager {
    let queue = place.open();
    queue.enqueue_all((0..500).map(|_| input(&"x".repeat(500))).collect()).unwrap();
    queue.reap().unwrap();
    put(&queue, "a");
    queue
}

#[test]
fn a_file_that_is_deleted_moved_or_replaced_fails_every_call() {
    for suffix in ["", "-wal", "-shm"] {
        for script in ["rm FILE", "mv FILE moved", "cp FILE copy && mv copy FILE", "rm -r ./*"] {
            let place = Place::new();
            let queue = place.open();
            put(&queue, "a");
            let held = claim(&queue);
            shell(&place, &format!("{}; sleep 0.002", script.replace("FILE", &format!("agent.db{suffix}"))));
            let results = [
                queue.enqueue(input("b")).map(drop),
                held.ack(),
                queue.wait_and_claim(&main_filter(), Priority::Next, PATIENCE).map(drop),
                queue.size().map(drop),
                queue.reap().map(drop),
                queue.check().map(drop),
            ];
            assert!(
                results.iter().all(|result| matches!(result, Err(Error::FileMoved(_)))),
                "{script} {suffix}: {results:?}"
            );
        }
    }
}

#[test]
fn the_very_next_write_notices_a_deletion() {
    for suffix in ["", "-wal"] {
        let place = Place::new();
        let queue = place.open();
        put(&queue, "a b");
        fs::remove_file(place.beside(suffix)).unwrap();
        assert!(matches!(queue.enqueue(input("c")), Err(Error::FileMoved(_))));
    }
}

#[test]
fn closing_saves_what_was_in_a_deleted_wal() {
    let place = Place::new();
    let queue = place.open();
    put(&queue, "a");
    fs::remove_file(place.beside("-wal")).unwrap();
    assert!(queue.enqueue(input("b")).is_err());
    drop(queue);
    assert_eq!(texts(&place.open().snapshot().unwrap()), ["a"]);
}

#[test]
fn a_holder_whose_lock_file_is_deleted_is_told_and_carries_on() {
    for script in ["rm agent.db-midturn/owner-*", "rm -r agent.db-midturn", "mv agent.db-midturn moved"] {
        let place = Place::new();
        let (holder, other) = (place.open(), place.open());
        put(&holder, "a");
        let lost = claim(&holder);
        shell(&place, script);
        let taken = claim(&other);
        assert!(matches!(lost.ack(), Err(Error::ClaimLost)));
        taken.ack().unwrap();

        put(&holder, "b");
        let held = claim(&holder);
        assert!(claim(&other).is_empty());
        held.ack().unwrap();
    }
}

#[test]
fn a_file_that_is_cut_while_in_use_fails_the_next_write() {
    for script in [": > agent.db", ": > agent.db-wal", "dd if=/dev/null of=agent.db bs=1024 seek=100"] {
        let place = Place::new();
        let queue = filled(&place);
        put(&queue, "b");
        shell(&place, script);
        let result = queue.enqueue(input("c"));
        assert!(matches!(result, Err(Error::Corrupt(_))), "{script}: {result:?}");
    }
}

#[test]
fn another_owners_compaction_is_not_taken_for_damage() {
    let place = Place::new();
    let (queue, other) = (filled(&place), place.open());
    put(&queue, "b");
    // Nor may this writer go looking for damage, and trip over what is none of its business.
    place
        .sql()
        .execute_batch(
            "PRAGMA ignore_check_constraints = 1; CREATE TABLE own (n CHECK (n)); INSERT INTO own VALUES (0)",
        )
        .unwrap();
    claim(&other).ack().unwrap();
    other.reap().unwrap();
    put(&other, &"x".repeat(100_000));
    put(&queue, "c");
    assert_eq!(queue.size().unwrap(), 2);
}

#[test]
fn a_file_that_was_cut_or_corrupted_gives_an_error_and_never_a_short_batch() {
    for script in [
        "dd if=/dev/null of=agent.db bs=1024 seek=100",
        "yes | dd of=agent.db bs=1024 seek=100 count=50 iflag=fullblock conv=notrunc",
    ] {
        let place = Place::new();
        drop(filled(&place));
        shell(&place, script);
        let drained =
            MessageQueueManager::open(&place.file).and_then(|queue| queue.claim(&main_filter(), Priority::Next));
        assert!(drained.unwrap_err().to_string().contains("malformed"));
        assert_eq!(place.run("check").code, Some(1));
    }
}

#[test]
fn a_write_lock_that_is_held_too_long_is_an_error_and_readers_go_on() {
    let place = Place::new();
    let options = SqliteRepository::options().busy_timeout(Duration::from_millis(30));
    let queue = MessageQueueManager::builder().reap_every(None).build(options.open(&place.file).unwrap()).unwrap();
    put(&queue, "a");
    let held = claim(&queue);

    let hog = place.sql();
    hog.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(claim(&queue).is_empty() && queue.size().unwrap() == 0 && options.open(&place.file).is_ok());
    assert!(matches!(queue.enqueue(input("b")), Err(Error::Busy)));
    assert!(matches!(held.ack(), Err(Error::Busy)));
    drop(hog);

    // The release that the failed ack owed is made in the background.
    assert_eq!(texts(place.open().wait_and_claim(&main_filter(), Priority::Next, PATIENCE).unwrap().inputs()), ["a"]);
}
