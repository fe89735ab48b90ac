//! Large inputs under a limit on memory.
#![cfg(target_os = "linux")]

use std::os::unix::process::CommandExt;
use std::time::Duration;

use midturn::testing::ManualClock;
use midturn::{MessageQueueManager, QueuedInput};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::*;

const MIB: usize = 1 << 20;
/// The most that the program may allocate, the stacks of its threads included.
const CAP: usize = 40 * MIB;

fn run_capped(place: &Place, arguments: &str, input: &str) -> Finished {
    let limit = Rlimit { current: Some(CAP as u64), maximum: Some(CAP as u64) };
    let mut command = place.command(arguments);
    // SAFETY: between fork and exec this makes one system call, and neither locks nor allocates.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Data, limit)?)) };
    finish(command.env("RUST_BACKTRACE", "0"), input.as_bytes())
}

#[track_caller]
fn capped(place: &Place, arguments: &str, input: &str) -> String {
    let finished = run_capped(place, arguments, input);
    assert_eq!(finished.code, Some(0), "{arguments}: {}", finished.stderr);
    finished.stdout
}

/// Takes an input with these fields through every command that loads it, and expects `printed` whole.
fn lives_under_the_cap(fields: &str, printed: &str, drains: &[&str]) {
    let place = Place::new();
    let line = |uuid| format!(r#"{{"context_id": "main", "uuid": "{uuid}", {fields}}}"#);
    let uuid = midturn::Uuid::max();
    capped(&place, "import -", &line(uuid));
    for command in ["list", "check", &format!("edit {uuid} --priority now")] {
        capped(&place, command, "");
    }
    assert!(capped(&place, &format!("status {uuid}"), "").contains(printed));
    capped(&place, &format!("edit {uuid} --text b"), "");
    capped(&place, "list --json", "");
    capped(&place, "clear --context main", "");
    for (number, drain) in drains.iter().enumerate() {
        capped(&place, "import -", &line(midturn::Uuid::from_u128(number as u128 + 1)));
        assert!(capped(&place, &format!("drain --context main{drain}"), "").contains(printed), "{drain}");
    }
}

#[test]
fn an_attachment_of_many_small_values_is_never_expanded() {
    let attachments = format!("[[{}0]]", r#"{"a":0},"#.repeat(MIB / 8));
    let drains = ["", " -- cat", " --merge --json", " --reminder --json"];
    lives_under_the_cap(&format!(r#""text": "a", "attachments": {attachments}"#), &attachments, &drains);
}

#[test]
fn metadata_of_many_small_tags_is_never_expanded() {
    let metadata = format!(r#"{{{}"z":""}}"#, String::from_iter((0..300_000).map(|n| format!(r#""{n:05x}":"v","#))));
    lives_under_the_cap(&format!(r#""text": "a", "metadata": {metadata}"#), &metadata, &[" --json"]);
}

#[test]
fn a_table_does_not_hold_its_escapes() {
    let (text, escaped) = ("\u{7f}".repeat(2 * MIB), "\\u{7f}".repeat(2 * MIB));
    lives_under_the_cap(&format!(r#""text": "{text}""#), &escaped, &[""]);
}

#[test]
fn import_and_list_do_not_hold_the_file() {
    let (place, lines) = (Place::new(), 3 * CAP / MIB);
    let file = format!("{{\"context_id\": \"main\", \"text\": \"{}\"}}\n", "x".repeat(MIB / 2)).repeat(lines);
    std::fs::write(place.beside(".jsonl"), &file).unwrap();
    assert_eq!(capped(&place, "import agent.db.jsonl", ""), format!("imported {lines} inputs\n"));
    assert_eq!(capped(&place, "import -", &file), format!("imported {lines} inputs\n"));
    assert_eq!(capped(&place, "list", "").lines().count(), 1 + 2 * lines);
}

#[test]
fn an_error_does_not_quote_a_huge_value() {
    let huge = format!("\"{}\"", "\u{7f}".repeat(5 * MIB));
    let fields = ["command", "priority", "uuid", "ttl", "enqueued_at", "metadata", "attachments", "source"];
    let fields = fields.into_iter().chain(["mode", "due_at", "author", "coalescing_key", "detect_command"]);
    let lines = fields.map(|field| format!(r#"{{"context_id": "main", "text": "a", "{field}": {huge}}}"#));
    for line in lines.chain([format!("{{{huge}: 1}}"), huge.clone()]) {
        let refused = run_capped(&Place::new(), "import -", &line);
        assert!(refused.stderr.len() < 1000);
        refused.fails(1, "line 1: ");
    }
}

#[test]
fn reap_does_not_hold_what_it_has_yet_to_print() {
    let (place, clock, count) = (Place::new(), ManualClock::new(), 3 * CAP / MIB / 2);
    clock.rewind(Duration::from_secs(3600));
    let queue = MessageQueueManager::builder().reap_every(None).clock(clock).open(&place.file).unwrap();
    let overdue = |_| QueuedInput::builder(&id("main"), "x".repeat(MIB)).ttl(Duration::from_secs(60)).build();
    queue.import((0..count).map(overdue)).unwrap();
    assert_eq!(capped(&place, "reap --json", "").lines().count(), count);
}
