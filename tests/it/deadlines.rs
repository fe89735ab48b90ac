//! A call has one deadline, however many others wait with it, and its clean-up is included.

use std::thread;
use std::time::{Duration, Instant};

use midturn::{Claim, Error, MessageQueueManager, Priority, Result, SqliteRepository};

use crate::support::*;

/// Has four `ack_with` calls and other writes wait together behind `hold`. Two time-outs in a row would fail this.
fn all_give_up_in_time<Lock>(open: impl Fn() -> MessageQueueManager, timeout: Duration, hold: impl FnOnce() -> Lock) {
    let (queue, other) = (open(), open());
    put(&queue, "a b c d e f");
    let one = || queue.claim(&main_filter().limit(1), Priority::Next).unwrap();
    let (claims, last) = ([(); 4].map(|()| one()), one());
    let (turn, lock) = (queue.begin_turn(&id("main")).unwrap().unwrap(), hold());
    let in_time = |start: Instant| assert!(start.elapsed() < timeout * 19 / 10, "{:?}", start.elapsed());
    let gives_up = |call: Box<dyn FnOnce() -> Result<()> + '_>| {
        let (start, result) = (Instant::now(), call());
        assert!(matches!(result, Err(Error::Busy)), "{result:?}");
        in_time(start);
    };
    let is_sqlite = timeout < Duration::from_secs(10);
    let ack_with = |claim: Claim| match is_sqlite {
        true => claim.ack_with(|_: &mut midturn::rusqlite::Connection| Ok::<_, Error>(())),
        false => claim.ack_with(|_: &mut midturn::postgres::Client| Ok::<_, Error>(())),
    };
    thread::scope(|scope| {
        for claim in claims {
            scope.spawn(|| gives_up(Box::new(|| ack_with(claim))));
        }
        scope.spawn(|| gives_up(Box::new(|| turn.finish().map(drop))));
        scope.spawn(|| gives_up(Box::new(|| queue.enqueue(input("x")).map(drop))));
        // A latecomer's time begins with its call, not when the others have given up.
        thread::sleep(timeout / 20);
        if is_sqlite {
            scope.spawn(|| gives_up(Box::new(|| queue.reap().map(drop))));
        }
        scope.spawn(|| gives_up(Box::new(|| other.enqueue(input("z")).map(drop))));
        gives_up(Box::new(|| queue.enqueue(input("y")).map(drop)));
    });
    let start = Instant::now();
    drop((last, queue));
    assert!(start.elapsed() < Duration::from_secs(5).max(timeout * 9 / 10), "{:?}", start.elapsed());
    drop(lock);
}

#[test]
fn behind_sqlites_write_lock() {
    let (place, timeout) = (Place::new(), Duration::from_secs(4));
    let repository = || SqliteRepository::options().busy_timeout(timeout).open(&place.file).unwrap();
    all_give_up_in_time(
        || MessageQueueManager::new(repository()).unwrap(),
        timeout,
        || {
            let sql = place.sql();
            sql.execute_batch("BEGIN IMMEDIATE").unwrap();
            sql
        },
    );
    assert_eq!(texts(claim(&place.open()).inputs()), ["a", "b", "c", "d", "e", "f"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn behind_a_context_that_is_locked_on_postgresql() {
    let server = Server::start();
    all_give_up_in_time(
        || MessageQueueManager::new(server.repository()).unwrap(),
        Duration::from_secs(10),
        || {
            let mut client = server.client();
            client.batch_execute("BEGIN; SELECT FROM midturn_context_rows FOR UPDATE").unwrap();
            client
        },
    );
    assert_eq!(texts(claim(&server.open()).inputs()), ["a", "b", "c", "d", "e", "f"]);
}

#[test]
fn a_claim_that_finds_nothing_waits_for_no_writer_even_just_after_an_enqueue() {
    let place = Place::new();
    let (queue, hog) = (place.open(), place.sql());
    put(&queue, "a");
    claim(&place.open()).ack().unwrap();
    hog.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(claim(&queue).is_empty());
}
