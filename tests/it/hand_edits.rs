//! Rows changed behind the queue's back.

use std::time::Duration;

use midturn::rusqlite::ErrorCode;
use midturn::testing::ManualClock;
use midturn::{
    Clock, Contexts, Error, Filter, MessageQueueManager, MessageQueueRepository, Mode, Priority, QueuedInput, State,
};

use crate::support::*;

#[test]
fn constraints_refuse_a_bad_edit() {
    let place = Place::new();
    put(&place.open(), &format!("a {}", "long".repeat(200)));
    for edit in [
        "midturn_inputs SET priority = 7",
        "midturn_inputs SET priority = 'now'",
        "midturn_inputs SET state = 'done'",
        "midturn_inputs SET due_at = -1",
        "midturn_inputs SET state = 'claimed'",
        "midturn_inputs SET uuid = 'x'",
        "midturn_inputs SET context_id = ''",
        "midturn_inputs SET short_text = ''",
        "midturn_contents SET text = ''",
        "midturn_contents SET metadata = 'not json'",
        "midturn_settings SET cap = 0",
    ] {
        let error = place.sql().execute(&format!("UPDATE {edit}"), ()).expect_err(edit);
        assert_eq!(error.sqlite_error_code(), Some(ErrorCode::ConstraintViolation), "{edit}: {error}");
    }
}

#[test]
fn a_spoiled_row_becomes_dead_and_blocks_nothing() {
    for spoil in [
        "UPDATE midturn_contents SET text = CAST(x'ff' AS TEXT)",
        "UPDATE midturn_contents SET text = ''",
        "UPDATE midturn_contents SET metadata = '{\"k\": 1}'",
        "UPDATE midturn_contents SET attachments = '['",
        "DELETE FROM midturn_contents",
        "UPDATE midturn_inputs SET short_text = NULL",
        "UPDATE midturn_inputs SET short_text = CAST(x'ff' AS TEXT)",
        "UPDATE midturn_inputs SET uuid = 'x'",
        "UPDATE midturn_inputs SET deliveries = -1",
        "UPDATE midturn_inputs SET mode = 7",
        "UPDATE midturn_inputs SET source = CAST(x'ff' AS TEXT)",
    ] {
        let place = Place::new();
        let queue = place.open();
        let length = if spoil.contains("midturn_contents") { 200 } else { 1 };
        put(&queue, &format!("{} a b", "spoiled".repeat(length)));
        place.sql().execute_batch(&format!("PRAGMA ignore_check_constraints = 1; {spoil} WHERE sequence = 1")).unwrap();
        assert_eq!(queue.list(&Filter::all()).map(Result::unwrap).count(), 3);
        place.run("check").fails(1, "the check failed");

        let turn = queue.next_turn(Contexts::All, PATIENCE).unwrap().unwrap();
        assert_eq!(texts(turn.take_seed().inputs()), ["a", "b"], "{spoil}");
        assert_eq!(
            place.column("SELECT state || ': ' || reason FROM midturn_history"),
            ["dead: the stored row cannot be read"]
        );
        assert_eq!(queue.purge(State::Dead).unwrap(), 1);
        assert_eq!(queue.check().unwrap(), [""; 0]);
    }
}

#[test]
fn a_row_that_no_search_can_find_blocks_nothing_and_fails_the_check() {
    for spoil in ["priority = 7", "state = 'done'", "context_id = CAST(x'ff' AS TEXT)"] {
        let place = Place::new();
        let queue = place.open();
        put(&queue, "spoiled a");
        let sql = format!("PRAGMA ignore_check_constraints = 1; UPDATE midturn_inputs SET {spoil} WHERE sequence = 1");
        place.sql().execute_batch(&sql).unwrap();
        assert!(!queue.check().unwrap().is_empty(), "{spoil}");
        assert_eq!(texts(&queue.drain_for_injection(&Filter::all(), Priority::Later).unwrap()), ["a"]);
        assert!(queue.next_turn(Contexts::All, Duration::ZERO).unwrap().is_none());
    }
}

#[test]
fn deleting_and_moving_rows_leaves_caps_depths_and_sequences_right() {
    let place = Place::new();
    let queue = place.open();
    queue.update_policy(|policy| (policy.cap, policy.total_cap) = (Some(3), Some(4))).unwrap();
    put(&queue, "held");
    let held = claim(&queue);
    put(&queue, "a b");
    let edits = "DELETE FROM midturn_inputs WHERE sequence <> 2; UPDATE midturn_inputs SET context_id = 'other'";
    place.sql().execute_batch(edits).unwrap();
    assert!(matches!(held.ack(), Err(Error::ClaimLost)));

    let receipts = ["c", "d", "e"].map(|text| queue.enqueue(input(text)).unwrap());
    assert_eq!(receipts.map(|receipt| (receipt.sequence(), receipt.depth())), [(4, 1), (5, 2), (6, 3)]);
    assert!(matches!(queue.enqueue(input("f")), Err(Error::QueueFull { cap: 3, .. })));
    place.run("enqueue --context third g").fails(3, "cap of 4");
    assert_eq!((queue.depth(&id("other")).unwrap(), queue.check().unwrap()), (1, vec![]));

    place.sql().execute_batch("UPDATE midturn_context_state SET pending = 9").unwrap();
    assert!(queue.check().unwrap()[0].contains("stored counts"));
}

#[test]
fn a_row_made_more_urgent_by_hand_is_found_among_all_contexts() {
    for edit in [
        "UPDATE midturn_inputs SET priority = 0",
        "INSERT INTO midturn_inputs (uuid, context_id, enqueued_at, changed_at, priority, short_text) \
         VALUES ('00000000-0000-0000-0000-000000000001', 'main', 0, 0, 0, 'b')",
    ] {
        let place = Place::new();
        let queue = place.open();
        put(&queue, "a");
        place.sql().execute_batch(edit).unwrap();
        assert_eq!(queue.claim(&Filter::all(), Priority::Now).unwrap().len(), 1, "{edit}");
    }
}

/// Each edit is of every row, in history too.
fn due_times_and_modes_strand_nothing(
    repository: impl MessageQueueRepository,
    sql: impl Fn(&str),
) -> midturn::Result<()> {
    let (clock, hour) = (ManualClock::new(), Duration::from_secs(3600));
    let queue = MessageQueueManager::builder().clock(clock.clone()).reap_every(None).build(repository)?;
    let set = |change: &str| sql(&format!("UPDATE midturn_inputs SET {change}"));
    let due_in = |span: Duration| set(&format!("due_at = {}", (clock.now() + span).timestamp_millis()));
    let store = |input: midturn::InputBuilder| queue.enqueue(input.build()?);
    let say = |text| QueuedInput::builder(&id("main"), text);
    for contexts in [Contexts::All, Contexts::prefix("m")?, id("main").into()] {
        let answer = || {
            let Some(turn) = queue.next_turn(&contexts, Duration::ZERO)? else { return Ok(String::new()) };
            let seed = turn.take_seed();
            let text = texts(seed.inputs()).join(" ");
            seed.ack().and_then(|()| turn.finish()).map(|_| text)
        };
        for sooner in ["due_at = NULL", "due_at = 0"] {
            store(say("a").delay(hour))?;
            assert_eq!(answer()?, "");
            set(sooner);
            assert_eq!(answer()?, "a", "{sooner}");
        }
        for input in [say("b"), say("b").delay(hour), say("b").delay(24 * hour)] {
            store(input)?;
            due_in(2 * hour);
            clock.advance(hour);
            assert_eq!(answer()?, "");
            clock.advance(hour);
            assert_eq!(answer()?, "b");
        }

        store(say("c").mode(Mode::Passive))?;
        assert_eq!(answer()?, "");
        set("mode = 1");
        assert_eq!(answer()?, "c");
        store(say("d"))?;
        set("mode = 2");
        assert_eq!(answer()?, "");
        store(say("e"))?;
        assert_eq!(answer()?, "d e");
        queue.reap()?;
        assert_eq!((queue.size()?, queue.check()?), (0, vec![]));
    }
    Ok(())
}

#[test]
fn changing_a_due_time_or_a_mode_strands_nothing_on_sqlite() -> midturn::Result<()> {
    let place = Place::new();
    let repository = midturn::SqliteRepository::open(&place.file)?;
    due_times_and_modes_strand_nothing(repository, |sql| place.sql().execute_batch(sql).unwrap())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn changing_a_due_time_or_a_mode_strands_nothing_on_postgresql() -> midturn::Result<()> {
    let server = Server::start();
    due_times_and_modes_strand_nothing(server.repository(), |sql| server.client().batch_execute(sql).unwrap())
}
