//! The examples that run in a terminal.

use crate::support::*;

#[test]
fn crash_recovery_shows_each_input_once() {
    let output = finish(&mut example("crash_recovery"), b"").ok();
    assert!(output.contains("main claimed 3, of which 3 were repeats") && output.contains("exactly once"), "{output}");
}

#[cfg(unix)]
#[test]
fn the_repl_queues_steers_stops_and_resumes() {
    let place = Place::new();
    // A tool takes either an hour or no time, so the test never races one.
    let start = |tool_ms| Process::start(example("repl").arg(&place.file).env("TOOL_MS", tool_ms));
    let mut repl = start("3600000");
    repl.say("stop this");
    repl.until("[running read_file]");
    finish(std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", repl.child.id())]), b"").ok();
    repl.until("assistant: Stopped.");
    repl.until("queue-metrics");
    repl.say("research the parser");
    repl.until("[running read_file]");
    repl.say("use <lib.rs>\n/history");
    repl.until("[queued: 2]");
    repl.kill();

    // This is what the first tool would have saved at its end.
    place.sql().execute("INSERT INTO transcript VALUES ('tool', 'read_file')", ()).unwrap();
    let mut repl = start("0");
    let resumed = repl.until("[running delegate]").join("\n");
    assert!(resumed.contains("[resumed]") && !resumed.contains("read_file"), "{resumed}");
    repl.until("use <lib.rs>");
    repl.until("[running run_tests]");
    repl.until("assistant: Done, with 2 message(s)");
    // The command has kept its place, ahead of the sub-agent's report.
    repl.until("user: research the parser");
    repl.until("<sub-agent source=\"helper\">");
}

#[test]
fn the_repl_acks_no_attachment_that_it_has_not_saved() {
    let place = Place::new();
    let queue = place.open();
    let send = |text, file: &str| {
        let input = midturn::QueuedInput::builder(&id("main"), text).detect_command().attachment(file.into());
        queue.enqueue(input.build().unwrap()).unwrap().uuid()
    };
    send("a seed", "seed.png");
    let mut repl = Process::start(example("repl").arg(&place.file));
    repl.until("[running read_file]");
    send("steering", "steering.png");
    let command = send("/clear", "command.png");
    repl.until("[a command takes no attachments]");
    let saved = place.column("SELECT text FROM transcript WHERE role = 'attachments'");
    assert_eq!(saved, [r#"["seed.png"]"#, r#"["steering.png"]"#]);
    let dead = eventually(|| queue.status(command).unwrap().filter(|record| record.state == midturn::State::Dead));
    assert_eq!(dead.input.attachments(), ["command.png"]);
}

#[cfg(unix)]
#[test]
fn the_repl_tells_of_a_line_that_it_cannot_send_and_reads_on() {
    let place = Place::new();
    let (queue, typed) = (place.open(), place.beside(".typed"));
    queue.update_policy(|policy| policy.cap = Some(1)).unwrap();
    queue.pause(id("main")).unwrap();
    std::fs::write(&typed, b"caf\xe9\nkept\r\none too many\nand another\n").unwrap();
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", r#"exec "$0" "$1" < "$2""#]).arg(example("repl").get_program()).arg(&place.file).arg(typed);
    let (lines, status) = Process::start(&mut shell).rest();
    let refusals = Vec::from_iter(lines.iter().filter(|line| line.starts_with("[not sent: ")));
    assert!(status.success() && refusals.len() == 3, "{lines:?}");
    assert!(refusals[0].contains("UTF-8") && refusals[2].contains("full"), "{lines:?}");
    assert_eq!(texts(&queue.snapshot().unwrap()), ["kept"]);
}

#[test]
fn the_repl_does_not_obey_the_quit_of_an_earlier_run() {
    let place = Place::new();
    place.open().enqueue(midturn::QueuedInput::builder(&id("main"), "/quit").command(true).build().unwrap()).unwrap();
    assert!(finish(example("repl").arg(&place.file).env("TOOL_MS", "0"), b"hello\n").ok().contains("assistant: Done"));
}
