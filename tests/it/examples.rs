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
    repl.until("use &lt;lib.rs&gt;");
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
