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
    let start = || Process::start(example("repl").arg(&place.file));
    let mut repl = start();
    repl.say("research the parser");
    repl.until("[running read_file]");
    repl.say("use <lib.rs>\n/history");
    repl.until("[queued: 2]");
    repl.until("use <lib.rs>");
    repl.until("[running delegate]");
    repl.kill();

    let mut repl = start();
    let resumed = repl.until("[running run_tests]").join("\n");
    assert!(resumed.contains("[resumed]") && !resumed.contains("read_file"), "{resumed}");
    finish(std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", repl.child.id())]), b"").ok();
    repl.until("assistant: Stopped.");
    repl.until("queue-metrics");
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
