//! `midturn watch`.

use std::process::{Command, Stdio};

use midturn::Contexts;

use crate::support::*;

/// Gives the turn's id.
fn make_history(place: &Place) -> String {
    let queue = place.open();
    put(&queue, "secret");
    place.run("enqueue --context chat/1 secret").ok();
    let turn = queue.next_turn(id("main"), PATIENCE).unwrap().unwrap();
    let turn_id = turn.id().to_string();
    turn.abandon("no\n\u{1b}").unwrap();
    place.run("pause --prefix chat/").ok();
    queue.resume(Contexts::All).unwrap();
    turn_id
}

#[test]
fn json_has_the_fields_of_the_sql_view_and_a_cursor_to_go_on_from() {
    let place = Place::new();
    make_history(&place);
    let events = place.run("watch --from start --no-wait --json").json();
    let view = place.column(
        "SELECT json_object('at', at, 'change', change, 'context_id', context_id, 'uuid', uuid, 'turn_id', turn_id,
                            'reason', reason, 'is_prefix', json(iif(is_prefix, 'true', 'false'))) FROM midturn_events",
    );
    assert_eq!((events.len(), view.len()), (7, 7));
    for (at, (event, row)) in events.iter().zip(view).enumerate() {
        let mut event = event.as_object().unwrap().clone();
        let cursor = event.remove("cursor").unwrap();
        assert_eq!(event, serde_json::from_str(&row).unwrap());
        let rest = place.run(&format!("watch --from {} --no-wait --json", cursor.as_str().unwrap())).json();
        assert_eq!(rest, events[at + 1..]);
    }
}

#[test]
fn lines_are_escaped_and_can_be_limited_to_some_contexts() {
    let place = Place::new();
    let turn = make_history(&place);
    let lines = |scope: &str| {
        let printed = place.run(&format!("watch --from START --no-wait {scope}")).ok();
        assert!(!printed.contains("secret"));
        Vec::from_iter(printed.lines().map(|line| line.split_once("  ").unwrap().1.to_owned()))
    };
    let uuid = &place.run("list --json").field("uuid")[0];
    assert_eq!(lines("--prefix chat/"), [&format!("enqueued   chat/1  {uuid}"), "paused     chat/*", "resumed    *"]);
    assert!(lines("--context main").contains(&format!("given-up   main  turn {turn}  no\\n\\u{{1b}}")));
    assert_eq!(lines("--context chat"), ["resumed    *"]);
}

#[test]
fn a_cursor_that_is_too_old_or_malformed_is_refused() {
    let place = Place::new();
    place.run("enqueue --context main a").ok();
    let cursor = place.run("watch --from start --no-wait --json").field("cursor").remove(0);
    for command in ["enqueue --context main b", "policy --retention 0s", "reap"] {
        place.run(command).ok();
    }
    place.run(&format!("watch --from {cursor}")).fails(1, "older than the retention period");
    place.run("watch --from yesterday").fails(2, "not an event cursor");
    place.run("watch --no-wait").fails(2, "--from");
}

/// `command` makes the program's commands on one queue.
fn follows_from_now(command: impl Fn(&str) -> Command) {
    let enqueue = || finish(&mut command("enqueue --context main a"), b"").ok().trim().to_owned();
    let earlier = enqueue();
    let mut watch = Process::start(&mut command("watch"));
    // Nothing shows when it has begun to follow, so inputs are sent until it reports one.
    let mut sent = Vec::new();
    let first = eventually(|| {
        sent.push(enqueue());
        watch.next_so_far()
    });
    assert!(sent.iter().any(|uuid| first.contains(uuid)), "{first}");
    finish(&mut command("pause --context main"), b"").ok();
    watch.until("paused");
    let all = finish(&mut command("watch --from start --no-wait --json"), b"").field("uuid");
    assert_eq!(all, [vec![earlier], sent, vec!["null".into()]].concat());
}

#[test]
fn it_follows_other_processes_from_now() {
    let place = Place::new();
    follows_from_now(|arguments| place.command(arguments));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_follows_other_processes_on_postgresql() {
    let (server, place) = (Server::start(), Place::new());
    follows_from_now(|arguments| {
        let mut command = place.command(arguments);
        command.env("MIDTURN_DB", server.url());
        command
    });
}

#[cfg(target_os = "linux")]
#[test]
fn it_ends_quietly_on_ctrl_c_and_when_its_reader_leaves() {
    use std::io::{BufRead, BufReader};
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    use rustix::process::{Pid, Signal, kill_process};

    let place = Place::new();
    place.run("enqueue --context main a").ok();
    for interrupts in [true, false] {
        let mut command = place.command("watch --from start");
        // SAFETY: `signal` is async-signal-safe. A test that runs in the background inherits an ignored SIGINT.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut watch = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
        assert!(lines.next().unwrap().unwrap().contains("enqueued"));
        if interrupts {
            kill_process(Pid::from_child(&watch), Signal::INT).unwrap()
        } else {
            drop(lines)
        }
        let status = eventually(|| watch.try_wait().unwrap());
        assert_eq!((status.code(), status.signal()), if interrupts { (None, Some(2)) } else { (Some(0), None) });
        assert_eq!(watch.wait_with_output().unwrap().stderr, b"");
    }
}
