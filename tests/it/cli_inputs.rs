//! Authors, modes, due times, keys and moves on the command line.

use std::time::Duration;

use chrono::{DateTime, Utc};
use midturn::{Mode, QueuedInput, Uuid};
use serde_json::json;

use crate::support::*;

fn enqueue(place: &Place, arguments: &str) -> String {
    place.run(&format!("enqueue --context main {arguments}")).ok().trim().into()
}

fn listed(place: &Place, field: &str) -> Vec<String> {
    place.run("list --json").field(field)
}

#[test]
fn enqueue_stores_each_option() {
    let place = Place::new();
    enqueue(&place, "--author Kim --mode Follow-Up --coalescing-key beat --at 2999-01-01T09:00:00+09:00 a");
    let stored = place.open().snapshot().unwrap().remove(0);
    assert_eq!((stored.author(), stored.mode(), stored.coalescing_key()), (Some("Kim"), Mode::FollowUp, Some("beat")));
    assert_eq!(stored.due_at(), "2999-01-01T00:00:00Z".parse().ok());
    assert_eq!(place.run("drain --context main").ok(), "");

    enqueue(&place, "--coalescing-key beat --delay 10h b");
    let stored = place.open().snapshot().unwrap();
    assert_eq!(texts(&stored), ["b"]);
    assert_eq!(stored[0].due_at(), Some(stored[0].enqueued_at() + Duration::from_secs(36_000)));
}

#[test]
fn a_command_is_detected_only_on_request_and_again_after_an_edit() {
    let place = Place::new();
    let uuids = ["/clear", "--detect-command /clear@my_bot", "--detect-command /usr/bin"].map(|it| enqueue(&place, it));
    assert_eq!(listed(&place, "command"), ["false", "true", "false"]);
    for (uuid, text) in uuids.iter().zip(["/model", "no", "/model"]) {
        place.run(&format!("edit {uuid} --text {text}")).ok();
    }
    assert_eq!(listed(&place, "command"), ["false", "false", "true"]);
}

#[test]
fn the_receipt_and_the_exit_code_tell_of_a_busy_context() {
    let place = Place::new();
    let first = enqueue(&place, "--reject-if-busy --key k a");
    place.run("enqueue --context main --reject-if-busy b").fails(4, "is busy");
    assert_eq!(listed(&place, "text"), ["a"]);

    let queue = place.open();
    let turn = queue.next_turn(id("main"), PATIENCE).unwrap().unwrap();
    assert_eq!(place.run("enqueue --context main --json c").field("duplicate"), ["false"]);
    assert_eq!(
        place.run("enqueue --context main --json --reject-if-busy --key k a").json(),
        [json!({
            "uuid": first, "sequence": 1, "state": "claimed", "duplicate": true, "depth": 1,
            "turn_running": true, "turn_id": turn.id(), "wait_reason": "running", "waits_until": null,
        })]
    );
}

#[test]
fn a_key_names_an_input_also_before_it_arrives() {
    let place = Place::new();
    // Telegram's groups have negative ids.
    let run = |command: &str, key: &str| place.run(&format!("{command} --context -1001 --key {key}"));
    run("enqueue a", "1").ok();
    assert_eq!(run("edit --text A", "1").ok(), "edited\n");
    assert_eq!(run("status --json", "1").field("text"), ["A"]);
    assert_eq!(run("cancel", "1").ok(), "cancelled\n");
    run("cancel", "1").fails(1, "it is cancelled");
    run("edit --text B", "1").fails(1, "it is cancelled");

    run("status", "2").fails(1, r#"no input has key "2" in context "-1001""#);
    run("edit --front", "2").fails(1, "only the text can be changed");
    assert!(run("edit --text B", "2").ok().contains("has not arrived"));
    run("edit --front", "2").fails(1, "before its input");
    assert_eq!(run("cancel", "3").ok(), "cancelled before it arrived\n");
    run("enqueue b", "2").ok();
    assert_eq!(run("enqueue --json c", "3").field("state"), ["cancelled"]);
    assert_eq!(listed(&place, "text"), ["B"]);
    run(&format!("edit --after {}", Uuid::nil()), "2").fails(1, "no input has uuid 0000");
}

#[test]
fn edit_moves_an_input_and_changes_its_mode_and_due_time() {
    let place = Place::new();
    let [a, b, c] = ["a", "b", "c"].map(|text| enqueue(&place, text));
    for (edit, order) in [
        (format!("{c} --front"), "cab"),
        (format!("{a} --back"), "cba"),
        (format!("{a} --before {b}"), "cab"),
        (format!("{c} --after {a}"), "acb"),
        (format!("{a} --at 2999-01-01T00:00:00Z --mode passive"), "cba"),
    ] {
        assert_eq!(place.run(&format!("edit {edit}")).ok(), "");
        assert_eq!(listed(&place, "text").concat(), order, "{edit}");
    }
    assert_eq!([&listed(&place, "mode")[2], &listed(&place, "due_at")[2]], ["passive", "2999-01-01T00:00:00.000Z"]);

    let (before, delay) = (Utc::now(), Duration::from_secs(36_000));
    place.run(&format!("edit {c} --delay 10h")).ok();
    let due_at: DateTime<Utc> = place.run(&format!("status {c} --json")).field("due_at")[0].parse().unwrap();
    assert!((before..Utc::now() + Duration::from_millis(1)).contains(&(due_at - delay)));
    place.run(&format!("edit {a} --delay 0s --front")).ok();
    assert_eq!(place.run("drain --context main --json").field("text"), ["a", "b"]);
}

#[test]
fn bad_input_names_its_cause_and_changes_nothing() {
    let place = Place::new();
    let [held, a, later] = ["held", "a", "--delay 10h later"].map(|arguments| enqueue(&place, arguments));
    let other = place.run("enqueue --context other b").ok().trim().to_owned();
    let queue = place.open();
    let _claim = queue.claim(&main_filter().limit(1), midturn::Priority::Next).unwrap();
    let before = place.run("list --json").ok();
    for (command, code, cause) in [
        (format!("edit {a} --text x --before {other}"), 1, "in another context"),
        (format!("edit {held} --back"), 1, "it is claimed"),
        (format!("edit {later} --front"), 1, "not due yet"),
        (format!("edit {a} --text x --delay 9999999y"), 1, "1970 to 9999"),
        (format!("edit {a} --front --back"), 2, "cannot be used with"),
        (format!("edit {a} --delay 1s --at 2030-01-01T00:00:00Z"), 2, "cannot be used with"),
        (format!("cancel {a} --context main --key k"), 2, "cannot be used with"),
        ("cancel --key k".into(), 2, "--context"),
        ("cancel --context main".into(), 2, "--key"),
        ("cancel --context main --key=".into(), 1, "the key is empty"),
        ("status".into(), 2, "<UUID>"),
        ("enqueue --context main --at 2030-01-31T09:00:00 x".into(), 2, "Z or an offset"),
        ("enqueue --context main --delay 9000y x".into(), 1, "1970 to 9999"),
        ("enqueue --context main --mode later x".into(), 2, "steer, follow-up, passive"),
        ("enqueue --context main --mode passive --command /x".into(), 1, "cannot be a command"),
        ("enqueue --context main --author= x".into(), 1, "the author is empty"),
        ("drain --context main --merge klingon".into(), 2, "english, korean, en, ko"),
    ] {
        place.run(&command).fails(code, cause);
        assert_eq!(place.run("list --json").ok(), before, "{command}");
    }
}

#[test]
fn a_table_has_a_column_only_once_an_input_needs_it() {
    let place = Place::new();
    let header = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let headers = |command: &str| {
        Vec::from_iter(place.run(command).ok().lines().filter(|line| line.starts_with("UUID")).map(header))
    };
    let plain = "UUID CONTEXT PRIORITY ENQUEUED SOURCE TEXT";
    place.open().import((0..1000).map(|_| Ok(input("a")))).unwrap();
    assert_eq!(headers("list"), [plain]);

    let full = QueuedInput::builder(&id("main"), "b").author("Kim\u{1b}").mode(Mode::Passive).coalescing_key("beat\n");
    let uuid = place.open().enqueue(full.delay(std::time::Duration::from_secs(3600)).build().unwrap()).unwrap().uuid();
    place.run(&format!("edit {uuid} --delay 0s")).ok();
    assert_eq!(headers("list"), [plain, "UUID CONTEXT PRIORITY MODE ENQUEUED DUE COALESCING KEY SOURCE AUTHOR TEXT"]);
    for command in ["list", &format!("status {uuid}"), "drain --context main"] {
        let shown = place.run(command).ok();
        assert!(["Kim\\u{1b}", "passive", "beat\\n"].iter().all(|cell| shown.contains(cell)), "{command}");
        assert!(shown.to_lowercase().contains("due  "), "{command}");
    }
}
