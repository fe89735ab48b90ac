//! Children that are forked from a process with an open queue, and never call `exec`.
#![cfg(target_os = "linux")]

use std::fs::File;

use crate::support::*;

const FORKED: &str = "before a fork";

#[test]
fn children_of_one_parent_make_their_own_uuids_and_owner_ids() {
    let place = Place::new();
    let mut parent = Script::start(&place, &["open", "put a", "claim", "ack"]);
    let mut children = [(); 3].map(|()| parent.fork());
    for child in &mut children {
        child.run(&["open", "put b c"]);
        assert_eq!(child.ask("claim"), "bc");
    }
    assert_eq!(parent.ask("claim"), "");
    children.iter_mut().for_each(|child| child.run(&["ack"]));
}

#[test]
fn what_a_child_inherits_gives_an_error_and_its_drop_harms_nothing() {
    let place = Place::new();
    let mut parent = Script::start(&place, &["open", "put a", "claim", "begin-turn", "open-repository"]);
    parent.run(&["read-repository", "connect", "sql SELECT * FROM midturn_pending"]);
    let mut child = parent.fork();
    for step in ["put b", "texts", "reap", "steer", "ack", "read-repository", "compact-repository"] {
        child.fails(step, FORKED);
    }
    child.run(&["drop-all"]);
    parent.fork().run(&["drop-all"]);
    let mut reopened = parent.fork();
    reopened.run(&["open", "drop-all"]);

    let mut other = Script::start(&place, &["open"]);
    assert_eq!(other.ask("claim"), "");
    other.fails("begin-turn", "held");
    parent.run(&["ack", "put c", "read-repository"]);
    assert_eq!(other.ask("texts"), "c");
}

#[test]
fn dropping_an_inherited_repository_leaves_the_parents_wal() {
    let place = Place::new();
    let mut parent = Script::start(&place, &["open-repository", "read-repository"]);
    parent.fork().run(&["drop-all"]);
    assert!(place.beside("-wal").exists());
    parent.run(&["compact-repository"]);
}

#[test]
fn a_child_that_lives_on_keeps_no_lock_of_its_dead_parent() {
    let place = Place::new();
    let mut parent = Script::start(&place, &["open", "put a", "claim", "begin-turn", "begin-write"]);
    let mut child = parent.fork();
    parent.kill();

    let mut other = Script::start(&place, &["open"]);
    assert_eq!(other.ask("claim"), "a");
    other.run(&["begin-turn", "ack", "drop-all"]);
    assert!(!place.beside("-wal").exists(), "the file still seems to be open");
    child.run(&["open", "put b"]);
}

#[test]
fn a_child_does_not_keep_its_dead_parents_place_among_the_waiting_writers() {
    let place = Place::new();
    let mut parent = Script::start(&place, &["open"]);
    let _child = parent.fork();
    let _hog = Script::start(&place, &["connect", "sql BEGIN IMMEDIATE"]);
    parent.run(&["keep-putting"]);
    let waiting = File::open(place.beside("-midturn/waiting")).unwrap();
    eventually(|| waiting.try_lock().map(|()| waiting.unlock()).err());
    parent.kill();
    waiting.try_lock().unwrap();
}

#[test]
fn a_child_opens_the_file_again_and_holds_locks_of_its_own() {
    // The parent is in a write transaction, so SQLite's inherited record says that the lock is taken.
    let place = Place::new();
    let mut parent = Script::start(&place, &["open", "put a", "texts", "claim", "begin-write"]);
    let mut child = parent.fork();
    child.run(&["open"]);
    child.fails("put b", "busy");
    parent.run(&["end-write"]);
    child.run(&["put b", "claim", "begin-write"]);
    parent.fails("put c", "busy");
    child.run(&["end-write", "put c"]);

    let mut grandchild = child.fork();
    grandchild.run(&["open"]);
    parent.run(&["close"]);
    child.run(&["put d", "close"]);
    grandchild.run(&["put e"]);
    assert_eq!(texts(&place.open().snapshot().unwrap()), ["c", "d", "e"]);
    grandchild.run(&["close"]);
    assert!(!place.beside("-wal").exists());
}

#[test]
fn a_child_can_open_the_file_whatever_the_parents_other_threads_were_doing() {
    let place = Place::new();
    let mut parent = Script::start(&place, &["open", "keep-reading"]);
    (0..100).for_each(|_| parent.fork().run(&["open", "put a", "texts", "close"]));
    assert_eq!(parent.ask("texts").len(), 100);
}
