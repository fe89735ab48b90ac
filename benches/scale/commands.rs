//! The median time of each command, from the start of its process to its exit.

use std::time::Duration;

use crate::support::*;

/// What to run first, untimed, and the command. `U` is the uuid of an input that waits, `K` a new key,
/// and `E` the log's end.
const COMMANDS: [(&str, &str); 22] = [
    ("", "init"),
    ("drain --context c0 --limit 1", "enqueue --context c0 hello"),
    ("enqueue --context c0 hello", "drain --context c0 --limit 1"),
    ("", "status U"),
    ("", "edit U --text new"),
    ("", "requeue U"),
    ("", "cancel U"),
    ("enqueue --context other hello", "clear --context other"),
    ("resume --context other", "pause --context other"),
    ("pause --context other", "resume --context other"),
    ("", "interrupt --context c0"),
    ("", "interrupt --prefix c"),
    ("enqueue --context other --key K hello", "status --context other --key K"),
    ("", "watch --from E --no-wait"),
    ("", "release --context c0"),
    ("", "policy"),
    ("", "reap"),
    ("", "purge --state evicted"),
    ("", "stats"),
    ("", "list --json"),
    ("", "check"),
    ("", "backup B"),
];

pub fn on_each_file() {
    let files = SHAPES.map(file);
    header("Command", SHAPES.map(|(name, ..)| name));
    for (before, command) in COMMANDS {
        let sample = |file: &std::path::Path| -> Duration {
            let (key, copy) = (midturn::Uuid::new_v4().to_string(), new_file());
            let (before, mut command) = (before.replace('K', &key), command.replace('K', &key));
            if command.contains('U') {
                let uuid = open(file).enqueue(input(&context(usize::MAX))).unwrap().uuid();
                command = command.replace('U', &uuid.to_string());
            }
            if command.contains('E') {
                command = command.replace('E', &open(file).event_cursor().unwrap().to_string());
            }
            if !before.is_empty() {
                run(file, &before);
            }
            let time = run(file, &command.replace('B', copy.to_str().unwrap()));
            let _ = std::fs::remove_file(copy);
            time
        };
        row(&format!("`{command}`"), files.iter().map(|file| show(median(|| sample(file)))));
    }
    println!();
    header("Peak memory", SHAPES.map(|(name, ..)| name));
    for command in ["list", "list --json", "stats", "check"] {
        row(
            &format!("`{command}`"),
            files.iter().map(|file| format!("{} MiB", peak_mebibytes(program(file, command)))),
        );
    }
}

/// Sampled from `/proc`, since the figure that `wait4` gives includes this process's own peak.
pub fn peak_mebibytes(mut command: std::process::Command) -> u64 {
    let (mut child, mut peak) = (command.spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let line = status.lines().find(|line| line.starts_with("VmHWM"));
        peak = line.and_then(|line| line.split_whitespace().nth(1)?.parse().ok()).unwrap_or(peak);
        std::thread::sleep(Duration::from_micros(200));
    }
    u64::div_ceil(peak, 1024)
}
