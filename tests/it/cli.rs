//! The command line, as a script and a person use it.

use std::process::Stdio;
use std::time::Duration;

use midturn::testing::ManualClock;
use midturn::{Interrupt, MessageQueueManager};

use crate::support::*;

fn enqueue(place: &Place, arguments: &str) -> String {
    place.run(&format!("enqueue --context main {arguments}")).ok().trim().into()
}

fn waiting(place: &Place) -> Vec<String> {
    place.run("list --json").field("text")
}

#[test]
fn only_init_enqueue_and_import_create_the_file() {
    let place = Place::new();
    for command in ["list", "stats", "reap", "check", "policy", "watch", "drain --context main", "backup copy"] {
        place.run(command).fails(1, "does not exist");
    }
    finish(&mut place.command("enqueue --context main -"), b"").fails(1, "the text is empty");
    finish(&mut place.command("enqueue --context main -"), &vec![b'x'; 17 << 20]).fails(1, "16 MiB");
    assert_eq!(std::fs::read_dir(place.folder.path()).unwrap().count(), 0);
    assert_eq!(place.run("init").ok() + &place.run("list").ok() + &place.run("drain --context main").ok(), "");
}

#[test]
fn exit_codes_tell_usage_from_failure_from_a_full_queue() {
    let place = Place::new();
    finish(place.command("list").env_remove("MIDTURN_DB"), b"").fails(2, "--db FILE or MIDTURN_DB");
    place.run("enqueue --context main --priority soon a").fails(2, "possible values: now, next, later");
    place.run("enqueue --context main --ttl soon a").fails(2, "--ttl");
    let uuid = enqueue(&place, "--key k a");
    place.run(&format!("edit {uuid}")).fails(2, "required");
    place.run(&format!("status {}", midturn::Uuid::nil())).fails(1, "no input has uuid");
    assert!(place.run("policy --cap 1 --retention 1h").ok().contains("retention     1h"));
    place.run("enqueue --context main b").fails(3, "cap of 1");
    assert_eq!(enqueue(&place, "--key k again"), uuid);
    assert!(place.run("policy --cap off").ok().contains("cap           off"));
}

#[test]
fn an_input_can_be_followed_through_its_life() {
    let place = Place::new();
    let uuids = ["a", "--priority LATER b", "c"].map(|arguments| enqueue(&place, arguments));
    place.run(&format!("edit {} --text B --priority now", uuids[1])).ok();
    place.run(&format!("cancel {}", uuids[2])).ok();
    place.run(&format!("cancel {}", uuids[2])).fails(1, "it is cancelled");
    place.run("pause --context main").ok();
    assert_eq!(place.run("drain --context main").ok(), "");
    assert!(place.run("stats").ok().contains("paused on request"));
    place.run("resume --context main").ok();

    assert_eq!(place.run("drain --context main --limit 1 --json").field("text"), ["B"]);
    let status = &place.run(&format!("status {} --json", uuids[1])).json()[0];
    assert_eq!((&status["state"], &status["text"], &status["deliveries"]), (&"acked".into(), &().into(), &1.into()));
    assert_eq!(place.run("clear --context main").ok(), "cancelled 1 input\n");
    assert_eq!(place.run("stats --json").field("cancelled"), ["2"]);
    assert_eq!(place.run("purge --state cancelled").ok(), "purged 2 inputs\n");
    place.run("backup copy.db").ok();
    assert_eq!(place.run("--db copy.db list --state acked --json").field("uuid"), [uuids[1].clone()]);
}

#[test]
fn tables_are_aligned_and_escape_control_characters() {
    let (place, clock) = (Place::new(), ManualClock::new());
    clock.rewind(Duration::from_secs(200));
    let queue = MessageQueueManager::builder().clock(clock).open(&place.file).unwrap();
    let uuid = queue
        .enqueue(midturn::QueuedInput::builder(&id("한\t\u{1b}"), "a\n\u{1b}[2J\u{202e}").build().unwrap())
        .unwrap()
        .uuid();
    assert_eq!(
        place.run("list").ok(),
        format!(
            "UUID                                  CONTEXT     PRIORITY  ENQUEUED  SOURCE  TEXT\n\
             {uuid}  한\\t\\u{{1b}}  next      3m ago    -       a\\n\\u{{1b}}[2J\\u{{202e}}\n"
        )
    );
    assert!(
        [format!("status {uuid}"), "stats".into()].iter().all(|command| !place.run(command).ok().contains('\u{1b}'))
    );
}

#[test]
fn drain_writes_reminders_merges_and_whole_tables() {
    let place = Place::new();
    enqueue(&place, "<a>");
    assert_eq!(
        place.run("drain --context main --reminder").ok(),
        "<system-reminder key=\"user-mid-turn-message\">\n<a>\n</system-reminder>\n"
    );
    let lines = br#"{"context_id": "main", "text": "a", "enqueued_at": "2030-01-01T00:00:00Z"}
                    {"context_id": "main", "text": "b", "enqueued_at": "2030-01-01T01:00:07+01:00"}"#;
    finish(&mut place.command("import -"), lines).ok();
    assert_eq!(place.run("drain --context main --merge").ok(), "a\n\n[7 seconds later]\nb\n");
    let long = "x".repeat(500);
    enqueue(&place, &long);
    assert!(place.run("drain --context main").ok().contains(&long));
}

#[cfg(unix)]
#[test]
fn drain_acks_only_if_its_command_succeeds() {
    let place = Place::new();
    place.run("init").ok();
    assert_eq!(place.run("drain --context main -- echo ran").ok(), "");
    let uuid = enqueue(&place, "a");
    place.run("drain --context main -- no-such-program").fails(1, "stays queued");
    place.run("policy --max-failures 2 --retry-for 0s").ok();
    (0..2).for_each(|_| place.run("drain --context main --wait 1m -- false").fails(1, "false failed"));
    assert_eq!(place.run("list --state dead --json").field("reason"), ["false failed (exit status: 1)"]);
    place.run(&format!("requeue {uuid}")).ok();
    assert_eq!(place.run("drain --context main -- cat").field("deliveries"), ["4"]);
    assert_eq!(waiting(&place), [""; 0]);
}

#[test]
fn a_closed_pipe_is_no_panic_and_loses_nothing() {
    let place = Place::new();
    enqueue(&place, "a");
    for (command, code) in [
        ("list", 0),
        ("list --json", 0),
        ("stats", 0),
        ("watch --from start", 0),
        ("completions bash", 0),
        ("drain --context main", 1),
        ("drain --context main --json", 1),
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        // A process that another test is starting can hold the other end for a moment.
        eventually(|| std::io::Write::write(&mut &closed, b"x").err());
        let output = place.command(command).stdout(closed).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), output.stderr.is_empty()), (Some(code), code == 0), "{command}");
    }
    assert_eq!(waiting(&place), ["a"]);
    assert!(place.run("completions zsh").ok().contains("--max-priority"));
}

#[test]
fn drain_waits_for_another_process() {
    let place = Place::new();
    place.run("init").ok();
    let mut drain = Process::start(&mut place.command("drain --context main --wait 1m --merge"));
    enqueue(&place, "hello");
    assert_eq!(drain.rest().0, ["hello"]);
}

#[test]
fn only_reap_runs_the_reaper() {
    let (place, clock) = (Place::new(), ManualClock::new());
    clock.rewind(Duration::from_secs(3600));
    let builder =
        MessageQueueManager::builder().clock(clock).policy(|policy| policy.ttl = Some(Duration::from_secs(60)));
    put(&builder.open(&place.file).unwrap(), "a b");
    assert_eq!(place.run("list").ok() + &place.run("drain --context main").ok(), "");
    assert_eq!(place.run("reap --json").field("state"), ["expired", "expired"]);
    assert_eq!(place.run("reap").ok(), "expired 0, evicted 0, recovered 0, pruned 0\n");
}

#[test]
fn interrupt_and_release_reach_a_running_agent() {
    let place = Place::new();
    let queue = place.open();
    put(&queue, "a");
    let turn = queue.next_turn(id("main"), PATIENCE).unwrap().unwrap();
    put(&queue, "b");
    let mut stop = Process::start(&mut place.command("interrupt --context main --waiting discard"));
    assert_eq!(turn.signal().wait(PATIENCE).unwrap(), Some(Interrupt::Stopped));
    assert_eq!(stop.rest().0, ["told the turn to stop"]);
    assert_eq!(place.run("release --context main").ok(), "released 1 input and the turn\n");
    assert!(turn.finish().is_err());
    assert_eq!(place.run("list --state cancelled --json").field("reason"), ["discarded by Stop"; 2]);
}

#[test]
fn an_error_names_its_cause_once() {
    let place = Place::new();
    enqueue(&place, "a");
    place.sql().execute_batch("ALTER TABLE midturn_contents RENAME TO elsewhere").unwrap();
    let stderr = finish(&mut place.command("enqueue --context main -"), &[b'x'; 5000]).stderr;
    assert_eq!(stderr.matches("no such table").count(), 1, "{stderr}");
}

#[test]
fn restore_brings_a_backup_back_unless_the_file_is_open() {
    let place = Place::new();
    enqueue(&place, "a");
    place.run("backup copy").ok();
    enqueue(&place, "b");
    let open = place.open();
    place.run("restore copy").fails(1, "open");
    drop(open);
    place.run("restore missing").fails(1, "missing");
    assert_eq!(waiting(&place), ["a", "b"]);
    place.run("restore copy").ok();
    assert_eq!(waiting(&place), ["a"]);
}

#[test]
fn check_repairs_wrong_counts_only_when_asked() {
    let place = Place::new();
    enqueue(&place, "a");
    place.sql().execute_batch("UPDATE midturn_context_state SET pending = 7").unwrap();
    place.run("check").fails(1, "the check failed");
    assert_eq!(place.run("check --repair").ok() + &place.run("check").ok(), "ok\nok\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_url_names_a_queue_on_postgresql_and_its_password_is_never_shown() {
    let (server, place) = (Server::start(), Place::new());
    let run_on = |url: &str, arguments: &str| {
        let finished = finish(place.command(arguments).env("MIDTURN_DB", url), b"");
        assert!(!format!("{finished:?}").contains("horse"), "{finished:?}");
        finished
    };
    let (url, tables) = (server.url(), "SELECT tablename FROM pg_tables WHERE schemaname = 'public'");
    let run = |arguments: &str| run_on(&url, arguments);
    for command in ["list", "stats", "reap", "check --repair", "policy --cap 1", "drain --context main"] {
        run(command).fails(1, "holds no queue");
    }
    assert!(server.column(tables).is_empty());
    for help in ["--help", "help list", "list -h", "completions bash"] {
        run(help).ok();
    }
    run("enqueue --context main a").ok();
    server.client().batch_execute("DELETE FROM midturn_context_rows").unwrap();
    run("check").fails(1, "the check failed");
    run("check --repair").ok();
    assert_eq!(run_on(&url.replace("postgresql:", "postgres:"), "drain --context main -- cat").field("text"), ["a"]);
    run("backup copy").fails(1, "does not support");
    run("restore copy").fails(1, "is for SQLite");
    run_on(&url.replace("postgresql:", "postgresql+asyncpg:"), "init").fails(1, "begins with postgresql://");
    run_on(&format!("host=127.0.0.1 port={} password={PASSWORD}", server.port), "init").fails(1, "begins with");
    let refused = run_on(&url.replace("battery", "wrong"), "list");
    assert_eq!(refused.stderr.matches("authentication failed").count(), 1, "{refused:?}");
    assert_eq!(std::fs::read_dir(place.folder.path()).unwrap().count(), 0);
}

#[test]
fn stop_names_a_turn_or_a_prefix_and_stats_show_why_a_context_waits() {
    let place = Place::new();
    let (queue, chat) = (place.open(), || place.run("stats --json").json()[0]["contexts"][0].take());
    let turn = queue.begin_turn(&id("chat/1")).unwrap().unwrap();
    let named = format!("interrupt --context chat/1 --turn {}", turn.id());
    turn.suspend(Some(std::time::Duration::from_secs(600))).unwrap();
    assert!(chat()["wait_reason"] == "suspended" && named.ends_with(chat()["turn_id"].as_str().unwrap()));
    assert!(place.run("stats").ok().contains(&format!("suspended until {}", chat()["waits_until"].as_str().unwrap())));
    assert_eq!([place.run(&named).ok(), place.run(&named).ok()], ["told the turn to stop\n", "that turn is over\n"]);

    place.run("pause --prefix chat/").ok();
    place.run("enqueue --context chat/2 a").ok();
    assert_eq!(
        (chat()["wait_reason"].as_str(), place.run("drain --context chat/2").ok().as_str()),
        (Some("paused"), "")
    );
    place.run("resume --prefix chat/").ok();
    assert_eq!(place.run("drain --context chat/2 --merge").ok(), "a\n");
    for wrong in ["pause", "pause --context a --prefix b", "interrupt --context a --turn 7"] {
        place.run(wrong).fails(2, "error");
    }
    assert!(place.run("policy --retry-for 10m").ok().contains("10m"));
}
