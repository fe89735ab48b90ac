//! Rows changed behind the queue's back.

use midturn::rusqlite::ErrorCode;
use midturn::{Contexts, Error, Filter, Priority, State};

use crate::support::*;

#[test]
fn constraints_refuse_a_bad_edit() {
    let place = Place::new();
    put(&place.open(), &format!("a {}", "long".repeat(200)));
    for edit in [
        "midturn_inputs SET priority = 7",
        "midturn_inputs SET priority = 'now'",
        "midturn_inputs SET state = 'done'",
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
        assert!(queue.next_turn(Contexts::All, std::time::Duration::ZERO).unwrap().is_none());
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
