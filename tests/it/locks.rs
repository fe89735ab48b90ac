//! SQLite's locks, when other code in the process opens and closes the same files.
//!
//! A process that never opens a queue takes plain POSIX locks, as midturn 0.1 and `sqlite3` do.
#![cfg(target_os = "linux")]

use std::os::unix::fs::MetadataExt;

use crate::support::*;

const READ: &str = "sql SELECT count(*) FROM sqlite_schema";
const LOCKED: &str = "database is locked";

/// Whether another process is kept from writing.
fn is_write_locked(place: &Place) -> bool {
    Script::start(place, &["connect"]).ask("sql BEGIN IMMEDIATE; ROLLBACK").contains(LOCKED)
}

/// Whether another process sees that the file is open. If it does not, its closing deletes the WAL.
fn is_seen_open(place: &Place) -> bool {
    Script::start(place, &["connect", READ, "disconnect"]);
    place.beside("-wal").exists()
}

/// Whether the last close checkpointed, and left the database alone in its folder.
fn is_closed(place: &Place) -> bool {
    !place.beside("-wal").exists() && !place.beside("-shm").exists()
}

#[test]
fn reading_the_folder_costs_no_lock_and_no_input() {
    let place = Place::new();
    let mut agent = Script::start(&place, &["open", "put a", "claim", "begin-turn", "search"]);
    place.run("enqueue --context main b").ok();
    assert!(is_seen_open(&place));
    assert_eq!(Script::start(&place, &["open", "reap"]).ask("texts"), "b");

    agent.run(&["begin-write", "search"]);
    assert!(is_write_locked(&place));
    agent.run(&["end-write", "put c"]);
    agent.kill();
    assert_eq!(texts(&place.open().snapshot().unwrap()), ["b", "c"]);
}

#[test]
fn a_program_with_posix_locks_excludes_and_is_excluded() {
    let place = Place::new();
    let mut agent = Script::start(&place, &["open", "put a"]);
    let mut shell = Script::start(&place, &["connect", "sql BEGIN IMMEDIATE"]);
    agent.fails("put b", "busy");
    shell.run(&["sql COMMIT"]);
    agent.run(&["claim", "begin-write"]);
    shell.fails("sql BEGIN IMMEDIATE", LOCKED);
    agent.run(&["end-write", "close"]);
    assert!(!is_closed(&place));
    shell.run(&["disconnect"]);
    assert!(is_closed(&place));
}

#[test]
fn the_users_own_connection_keeps_its_locks_whenever_it_opens_and_closes() {
    let openings: [&[&str]; 5] = [
        &["open", "connect", READ],
        &["connect", READ, "open"],
        &["connect", "sql PRAGMA journal_mode = DELETE", "open", READ],
        // It is inside a transaction while the queue opens.
        &["connect", "sql BEGIN IMMEDIATE", "open", "sql COMMIT"],
        &["connect", "sql BEGIN", READ, "open", "sql COMMIT"],
    ];
    for (opening, [first, last]) in
        openings.into_iter().flat_map(|steps| [(steps, ["close", "disconnect"]), (steps, ["disconnect", "close"])])
    {
        println!("{opening:?}, {first}");
        let place = Place::new();
        place.run("init").ok();
        let mut agent = Script::start(&place, opening);
        assert!(!is_write_locked(&place));
        agent.run(&["put a", "reap"]);
        assert_eq!(place.beside("-wal").metadata().unwrap().len(), 0, "a lock was left behind");
        agent.run(&["sql BEGIN IMMEDIATE", "search"]);
        assert!(is_write_locked(&place));
        agent.run(&["sql COMMIT", "put b", first, "search"]);
        assert!(is_seen_open(&place));
        agent.run(&[last]);
        assert!(is_closed(&place));
    }
}

#[test]
#[ignore = "needs the system's SQLite library"]
fn a_second_copy_of_sqlite_takes_none_of_our_locks() {
    let place = Place::new();
    let mut agent = Script::start(&place, &["open", "put a", "claim", "begin-write", "second-connect"]);
    agent.fails("second-sql BEGIN IMMEDIATE", LOCKED);
    agent.run(&["second-disconnect"]);
    assert!(is_write_locked(&place));
    agent.run(&["end-write", "put b", "close"]);
    assert!(is_closed(&place));
}

#[test]
#[ignore = "needs the system's SQLite library"]
fn closing_a_queue_takes_no_lock_from_a_second_copy_of_sqlite() {
    let place = Place::new();
    place.run("init").ok();
    let mut agent = Script::start(&place, &["second-connect", "second-sql BEGIN IMMEDIATE", "open"]);
    agent.fails("put a", "busy");
    agent.run(&["close"]);
    assert!(is_write_locked(&place));
    agent.run(&["second-sql COMMIT", "open", "put a", "close"]);
    assert!(is_seen_open(&place));
    agent.run(&["second-disconnect"]);
    assert!(is_closed(&place));
}

#[test]
fn other_databases_keep_their_posix_locks() {
    let (place, other) = (Place::new(), Place::new());
    let connect = format!("connect {}", other.location());
    let _agent = Script::start(&place, &["open", &connect, "sql CREATE TABLE t (x); BEGIN IMMEDIATE"]);
    // Each lock is listed with its kind and its inode. A list that changes while it is read can skip some.
    let kinds = |place: &Place| {
        let inode = format!(":{} ", place.file.metadata().unwrap().ino());
        eventually(|| {
            let locks = std::fs::read_to_string("/proc/locks").unwrap();
            Some(locks.lines().find(|lock| lock.contains(&inode))?.split_whitespace().nth(1)?.to_owned())
        })
    };
    assert_eq!([kinds(&place), kinds(&other)], ["OFDLCK", "POSIX"]);
}

#[test]
fn queues_on_one_file_come_and_go_without_losing_locks_or_leaking_descriptors() {
    let place = Place::new();
    let mut agent = Script::start(&place, &["open", "open", "put a", "texts", "close", "search"]);
    assert!(is_seen_open(&place));
    let other = place.open();
    agent.run(&["close"]);
    let before: usize = agent.ask("descriptors").parse().unwrap();
    (0..20).for_each(|_| agent.run(&["open", "texts", "close"]));
    assert_eq!(agent.ask("descriptors"), before.to_string());

    drop(other);
    agent.run(&["open", "close"]);
    assert!(is_closed(&place));
    // The two descriptors of each file were kept only while another process held locks on it.
    assert_eq!(agent.ask("descriptors"), (before - 4).to_string());
}
