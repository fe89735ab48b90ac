//! The caller's SQL in the ack's transaction, on SQLite.

use midturn::rusqlite::{self, Connection};
use midturn::{Error, InMemoryRepository, MessageQueueManager};

use crate::support::*;

const SAVE: &str = "INSERT INTO transcript VALUES ('a')";

fn with_one_input() -> (Place, MessageQueueManager) {
    let place = Place::new();
    let queue = place.open();
    place.sql().execute_batch("CREATE TABLE transcript (text UNIQUE CHECK (text <> ''))").unwrap();
    put(&queue, "a");
    (place, queue)
}

#[test]
fn the_callers_rows_and_triggers_commit_with_the_ack() {
    let (place, queue) = with_one_input();
    let search = "CREATE VIRTUAL TABLE search USING fts5 (text); \
                  CREATE TRIGGER indexing AFTER INSERT ON transcript BEGIN INSERT INTO search VALUES (new.text); END";
    place.sql().execute_batch(search).unwrap();
    assert_eq!(claim(&queue).ack_with(|db: &mut Connection| db.execute(SAVE, ())).unwrap(), 1);
    assert_eq!(place.column("SELECT text FROM search('a')"), ["a"]);
    assert_eq!(place.column("SELECT state FROM midturn_history"), ["acked"]);
    put(&queue, "b");
    assert_eq!((queue.size().unwrap(), queue.check().unwrap()), (1, vec![]));
}

#[test]
fn sql_that_fails_or_ends_the_transaction_changes_nothing() {
    let (place, queue) = with_one_input();
    place
        .sql()
        .execute_batch("CREATE TABLE replies (text REFERENCES transcript (text) DEFERRABLE INITIALLY DEFERRED)")
        .unwrap();
    type Work = fn(&mut Connection) -> rusqlite::Result<()>;
    const ROLL_BACK: &str = "INSERT OR ROLLBACK INTO transcript VALUES ('')";
    let attempts: [Work; 8] = [
        |db| db.execute_batch("INSERT INTO replies VALUES ('to nothing')"),
        |db| db.execute_batch("INSERT INTO missing VALUES (1)"),
        |db| db.execute_batch("COMMIT"),
        |db| db.prepare_cached("COMMIT")?.execute(()).map(drop),
        |db| db.execute_batch("PRAGMA secure_delete = 0"),
        |db| db.execute_batch(ROLL_BACK).or(Ok(())),
        |db| db.execute_batch(ROLL_BACK).or_else(|_| db.execute_batch(SAVE)).or(Ok(())),
        |db| db.execute_batch(ROLL_BACK).or_else(|_| db.execute_batch(&format!("SAVEPOINT again; {SAVE}"))),
    ];
    for (number, attempt) in attempts.into_iter().enumerate() {
        let result = claim(&queue).ack_with(|db: &mut Connection| db.execute_batch(SAVE).and_then(|()| attempt(db)));
        assert!(matches!(result, Err(Error::AckWith(_))), "attempt {number}: {result:?}");
        assert_eq!(
            (place.column("SELECT text FROM transcript"), queue.size().unwrap()),
            (vec![], 1),
            "attempt {number}"
        );
        assert_eq!(place.column("SELECT failures FROM midturn_pending"), [(number + 1).to_string()]);
        queue.resume(id("main")).unwrap();
    }
    claim(&queue).ack_with(|db: &mut Connection| db.execute(SAVE, ())).unwrap();
}

#[test]
fn a_panic_rolls_back_and_counts_a_failure() {
    let (place, queue) = with_one_input();
    let held = claim(&queue);
    let ack = || held.ack_with(|db: &mut Connection| db.execute(SAVE, ()).map(|_| panic!("on purpose")));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(ack)).is_err());
    assert_eq!(place.column("SELECT failures FROM midturn_pending UNION ALL SELECT text FROM transcript"), ["1"]);
    claim(&queue).ack().unwrap();
}

#[test]
fn misuse_is_an_error() {
    let (_place, queue) = with_one_input();
    let reentered = claim(&queue).ack_with(|_: &mut Connection| queue.enqueue(input("b")));
    assert!(matches!(reentered, Err(Error::AckWith(cause)) if matches!(cause.downcast_ref(), Some(Error::Reentrant))));
    queue.resume(id("main")).unwrap();
    let other_database = claim(&queue).ack_with(|_: &mut midturn::postgres::Client| Ok::<_, Error>(()));
    assert!(matches!(other_database, Err(Error::Invalid(_))));

    let lost = claim(&queue);
    queue.release(&id("main")).unwrap();
    assert!(matches!(
        lost.ack_with(|_: &mut Connection| -> Result<(), Error> { panic!("it ran") }),
        Err(Error::ClaimLost)
    ));

    let memory = MessageQueueManager::new(InMemoryRepository::new()).unwrap();
    put(&memory, "a");
    assert!(matches!(claim(&memory).ack_with(|db: &mut Connection| db.execute(SAVE, ())), Err(Error::Unsupported(_))));
    assert_eq!(memory.size().unwrap(), 1);
}

#[test]
fn a_turn_that_was_taken_away_saves_nothing_through_an_empty_claim() {
    let (place, queue) = with_one_input();
    let turn = queue.begin_turn(&id("main")).unwrap().unwrap();
    let empty = turn.steer().unwrap();
    queue.release(&id("main")).unwrap();
    assert!(matches!(empty.ack_with(|db: &mut Connection| db.execute(SAVE, ())), Err(Error::TurnLost)));
    assert_eq!(place.column("SELECT text FROM transcript"), [""; 0]);
}
