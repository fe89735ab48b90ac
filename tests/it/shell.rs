//! The views, in the real `sqlite3` shell.

use std::process::Command;

use crate::support::*;

fn sqlite3(place: &Place, sql: &str) -> String {
    finish(Command::new("sqlite3").args(["-readonly", "-bail", place.location()]), sql.as_bytes()).ok()
}

#[test]
#[ignore = "needs the sqlite3 program"]
fn the_shell_shows_real_text_in_drain_order() {
    let place = Place::new();
    let expected = crate::import::import_real_texts(&place);
    let hex = |text: &String| String::from_iter(text.bytes().map(|byte| format!("{byte:02X}"))) + "\n";
    assert!(sqlite3(&place, "SELECT hex(text) FROM midturn_pending") == String::from_iter(expected.iter().map(hex)));
    for field in ["uuid", "priority", "enqueued_at"] {
        let shown = sqlite3(&place, &format!("SELECT {field} FROM midturn_pending"));
        assert_eq!(Vec::from_iter(shown.lines()), place.run("list --json").field(field));
    }
    assert_eq!(sqlite3(&place, "PRAGMA integrity_check"), "ok\n");
}

#[test]
#[ignore = "needs the sqlite3 program"]
fn the_documented_queries_answer_their_questions() {
    let place = Place::new();
    let queue = place.open();
    put(&queue, "held");
    let _turn = queue.next_turn(id("main"), PATIENCE).unwrap();
    put(&queue, "waits");
    place.run("enqueue --context fine healthy").ok();
    place.run("pause --context halted").ok();
    let uuid = "0198c0de-0000-7000-8000-000000000000";
    place.run(&format!("enqueue --context main --uuid {uuid} regretted")).ok();
    place.run(&format!("cancel {uuid}")).ok();

    let blocks = include_str!("../../docs/sqlite3.md").split("```sql\n").skip(1);
    let answers: Vec<_> = blocks.map(|block| sqlite3(&place, block.split("```").next().unwrap())).collect();
    let [waiting, stuck, fate] = &answers[..] else { panic!("{answers:?}") };
    assert_eq!(Vec::from_iter(waiting.lines().map(|line| line.rsplit('|').next().unwrap())), ["waits", "healthy"]);
    assert_eq!(Vec::from_iter(stuck.lines().map(|line| line.split('|').next().unwrap())), ["halted", "main"]);
    assert!(
        stuck.contains(&format!("main|1|{}|20", std::process::id())) && stuck.contains("paused on request"),
        "{stuck}"
    );
    assert!(fate.starts_with("main|cancelled|cancelled|"), "{fate}");
}
