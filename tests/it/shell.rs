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
        stuck.contains(&format!("main|1|running||{}|20", std::process::id())) && stuck.contains("halted|0|paused|"),
        "{stuck}"
    );
    assert!(fate.starts_with("main|cancelled|cancelled|"), "{fate}");
}

/// Compares the view of either database with `stats`.
pub fn check_wait_reasons(queue: &midturn::MessageQueueManager, column: impl Fn(&str) -> Vec<String>) {
    let begin = |chat| queue.begin_turn(&id(chat)).unwrap().unwrap();
    let _running = begin("a");
    queue.pause(id("b")).unwrap();
    begin("c").suspend(Some(std::time::Duration::from_secs(600))).unwrap();
    (0..7).for_each(|_| begin("d").fail("503").unwrap());

    let time = |time: midturn::chrono::DateTime<_>| time.to_rfc3339_opts(midturn::chrono::SecondsFormat::Millis, true);
    let describe = |chat: &midturn::ContextStats| {
        let (reason, turn) = (chat.wait_reason.unwrap(), chat.turn.map(|turn| turn.to_string()));
        [Some(reason.name().into()), reason.until().map(time), turn, chat.owed_since.map(time)]
            .map(Option::unwrap_or_default)
            .join(",")
    };
    let expected = Vec::from_iter(queue.stats().unwrap().contexts.iter().map(describe));
    let names = Vec::from_iter(expected.iter().filter_map(|line| line.split(',').next()));
    assert_eq!(names, ["running", "paused", "suspended", "backing-off"]);
    let sql = "SELECT wait_reason || ',' || coalesce(waits_until, '') || ',' || coalesce(turn_id, '') || ',' \
               || coalesce(owed_since, '') FROM midturn_contexts ORDER BY context_id";
    assert_eq!(column(sql), expected);
}

#[test]
fn the_view_says_why_a_context_waits() {
    let place = Place::new();
    check_wait_reasons(&place.open(), |sql| place.column(sql));
}
