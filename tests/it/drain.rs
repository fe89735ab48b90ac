//! `midturn drain` and its command.

use midturn::QueuedInput;
use serde_json::json;

use crate::support::*;

/// A queue in which one input waits.
#[cfg(unix)]
fn place_with(text: &str) -> Place {
    let place = Place::new();
    place.open().enqueue(input(text)).unwrap();
    place
}

/// The failures of each input that waits. What a dead process still holds is not among them.
fn failures(place: &Place) -> Vec<String> {
    place.run("list --json").field("failures")
}

#[cfg(unix)]
#[test]
fn exit_code_65_abandons_a_signal_is_a_crash_and_any_other_failure_backs_off() {
    for (script, runs, state) in [("exit 65", 1, "dead"), ("kill -SEGV $$", 5, "dead"), ("exit 1", 7, "pending")] {
        let place = place_with("a");
        for _ in 0..runs {
            place.run("resume --context main").ok();
            finish(place.command("drain --context main -- sh -c").arg(script), b"").fails(1, "sh failed");
        }
        assert_eq!(place.column("SELECT state FROM midturn_status"), [state], "{script}");
        assert_eq!(place.run("drain --context main").ok(), "", "{script}");
    }
}

#[test]
fn a_message_is_acked_only_if_its_attachments_were_printed() {
    let place = Place::new();
    let store = || {
        let picture = QueuedInput::builder(&id("main"), "b").attachment(json!({"url": "x"})).attachment(json!(2));
        let inputs = vec![input("a"), picture.build().unwrap()];
        Vec::from_iter(place.open().enqueue_all(inputs).unwrap().iter().map(|receipt| receipt.uuid().to_string()))
    };
    let uuids = store();
    for form in ["--merge", "--reminder", "--merge -- cat", "--merge ko", "--reminder -- cat"] {
        let refused = place.run(&format!("drain --context main {form}"));
        assert_eq!(refused.stdout, "");
        refused.fails(1, "add --json");
        assert_eq!(failures(&place), ["0", "0"]);
    }
    assert_eq!(
        place.run("drain --context main --merge --json").json(),
        [json!({"text": "a\n\n[0 seconds later]\nb", "uuids": uuids, "attachments": [{"url": "x"}, 2]})]
    );
    let uuids = store();
    let reminder = |text| midturn::prompt::reminder(&input(text));
    assert_eq!(
        place.run("drain --context main --reminder --json").json(),
        [
            json!({"text": reminder("a"), "uuids": [uuids[0]], "attachments": []}),
            json!({"text": reminder("b"), "uuids": [uuids[1]], "attachments": [{"url": "x"}, 2]}),
        ]
    );
    assert_eq!(failures(&place), [""; 0]);
}

#[test]
fn merge_takes_a_language_and_both_kinds_of_message_are_in_the_order_of_arrival() {
    let place = Place::new();
    let drain = |form: &str| {
        let lines = br#"{"context_id": "main", "text": "a", "enqueued_at": "2030-01-01T00:00:00Z", "author": "Kim"}
                        {"context_id": "main", "text": "b", "enqueued_at": "2030-01-01T00:00:07Z", "priority": "now"}"#;
        finish(&mut place.command("import -"), lines).ok();
        place.run(&format!("drain --context main {form}"))
    };
    let (english, korean) =
        ("[author: Kim]\na\n\n[7 seconds later]\nb\n", "[author: Kim]\na\n\n[7초 뒤 추가 발화]\nb\n");
    for (form, merged) in [("", english), (" EN", english), (" english", english), ("=ko", korean), (" Korean", korean)]
    {
        assert_eq!(drain(&format!("--merge{form}")).ok(), merged);
        #[cfg(unix)]
        assert_eq!(drain(&format!("--merge{form} -- cat")).ok(), merged);
    }
    let a = QueuedInput::builder(&id("main"), "a").author("Kim").build().unwrap();
    let reminders = midturn::prompt::reminders(&[a, input("b")]).text;
    assert_eq!(drain("--reminder --json").field("text").join("\n"), reminders);
    assert_eq!(drain("--reminder").ok(), reminders + "\n");
}

#[cfg(unix)]
mod signals {
    use std::fs::File;
    use std::io::{Read, Write};
    use std::os::fd::FromRawFd;
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::{Child, Command, Stdio};
    use std::ptr::null_mut;

    use rustix::process::{Pid, Signal, ioctl_tiocsctty, kill_process, setsid};

    use super::*;

    /// A command with a child that prints `working`. Both hold drain's output open while they live.
    const FAMILY: &str = "(echo working; exec sleep 100) & wait";

    /// Starts the command in a session of its own, with signals that the test runner may ignore.
    fn isolated(command: &mut Command) -> &mut Command {
        // SAFETY: between fork and exec this makes only system calls.
        unsafe {
            command.pre_exec(|| {
                for signal in [libc::SIGINT, libc::SIGHUP, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                Ok(setsid().map(drop)?)
            })
        }
    }

    fn working(place: &Place, options: &str, script: &str) -> Process {
        let mut command = place.command(&format!("drain --context main {options} -- sh -c"));
        let mut drain = Process::start(isolated(command.arg(script)));
        drain.until("working");
        drain
    }

    fn send(child: &Child, signal: Signal) {
        kill_process(Pid::from_child(child), signal).unwrap();
    }

    #[test]
    fn a_signal_ends_the_group_and_releases_the_batch() {
        // The command never reads this, so drain is also blocked writing it.
        let place = place_with(&"x".repeat(1 << 20));
        for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::TERM, Signal::TERM] {
            let mut drain = working(&place, "--grace 10m", FAMILY);
            send(&drain.child, signal);
            assert_eq!(drain.rest().1.signal(), Some(signal.as_raw()));
            assert_eq!(failures(&place), ["0"]);
        }
    }

    #[test]
    fn the_batch_is_held_until_the_last_of_the_group_has_ended() {
        let slow = "(trap 'sleep 0.3; \"$MIDTURN\" list --state claimed --json; exit' TERM; \
                    echo working; : > ready; while :; do sleep 0.05; done) &"
            .replace("$MIDTURN", env!("CARGO_BIN_EXE_midturn"));
        for (ending, failed) in [("kill $PPID; wait", "0"), ("exit 1", "1")] {
            let place = place_with("a");
            let script = format!("{slow} until [ -e ready ]; do sleep 0.01; done; {ending}");
            let (last_words, _) = working(&place, "--grace 10m", &script).rest();
            assert!(last_words.concat().contains(r#""state":"claimed""#), "{last_words:?}");
            assert_eq!(failures(&place), [failed]);
        }
    }

    #[test]
    fn a_group_that_ignores_the_signal_is_killed_after_the_grace() {
        let place = place_with("a");
        let mut drain = working(&place, "--grace 50ms", &format!("trap '' TERM; {FAMILY}"));
        send(&drain.child, Signal::TERM);
        drain.rest();
        assert_eq!(failures(&place), ["0"]);
    }

    #[test]
    fn the_group_does_not_outlive_a_killed_drain() {
        let stubborn = "trap 'echo asked' TERM; (trap '' TERM; echo working; exec sleep 100) & wait; wait";
        for is_in_grace in [false, true] {
            let place = place_with("a");
            let mut drain = working(&place, "--grace 10m", stubborn);
            if is_in_grace {
                send(&drain.child, Signal::TERM);
                drain.until("asked");
            }
            drain.kill();
            assert_eq!(drain.line(), None);
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_group_that_the_command_makes_for_itself_ends_too() {
        for signal in [Signal::TERM, Signal::KILL] {
            let place = place_with("a");
            // The batch is read first, so that drain has finished starting the command.
            let mut drain = working(&place, "--grace 10m", &format!("read batch; exec timeout 100 sh -c '{FAMILY}'"));
            send(&drain.child, signal);
            assert_eq!(drain.line(), None);
        }
    }

    #[test]
    fn what_a_successful_command_started_runs_on() {
        let place = place_with("a");
        let mut drain = working(&place, "--json", "mkfifo go; (read word < go; echo $word) & echo working");
        assert!(drain.child.wait().unwrap().success());
        std::thread::spawn(move || std::fs::write(place.folder.path().join("go"), "alive\n"));
        assert_eq!(drain.rest().0, ["alive"]);
    }

    #[test]
    fn a_signal_releases_a_batch_that_nobody_reads() {
        let place = place_with(&"x".repeat(1 << 20));
        let mut command = place.command("drain --context main --json");
        let mut drain = isolated(&mut command).stdout(Stdio::piped()).spawn().unwrap();
        drain.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        send(&drain, Signal::TERM);
        assert_eq!(eventually(|| drain.try_wait().unwrap()).signal(), Some(libc::SIGTERM));
        assert_eq!(failures(&place), ["0"]);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_signal_ends_the_wait_for_input_unless_it_is_ignored() {
        let place = Place::new();
        place.run("init").ok();
        let mut nohup = Command::new("nohup");
        nohup.args([env!("CARGO_BIN_EXE_midturn"), "--db", place.location(), "drain", "--context=main", "--wait=10m"]);
        let mut drain = Process::start(isolated(&mut nohup).stderr(Stdio::null()));
        let has = |set: &str, signal: i32| {
            let status = std::fs::read_to_string(format!("/proc/{}/status", drain.child.id())).unwrap();
            let mask = status.lines().find_map(|line| line.strip_prefix(set)).unwrap().trim();
            u64::from_str_radix(mask, 16).unwrap() & (1 << (signal - 1)) != 0
        };
        // SIGTERM shows as caught a moment before it is handled, but it is by the time that SIGINT shows.
        eventually(|| has("SigCgt:", libc::SIGINT).then_some(()));
        assert!(has("SigIgn:", libc::SIGHUP));
        send(&drain.child, Signal::TERM);
        assert_eq!(drain.rest().1.signal(), Some(libc::SIGTERM));
    }

    /// A shell script on a pseudo-terminal, in which `$DRAIN` runs drain on a command that asks twice.
    struct Terminal {
        shell: Child,
        keyboard: File,
        screen: String,
    }

    impl Terminal {
        fn start(place: &Place, script: &str) -> Self {
            let (mut master, mut slave) = (0, 0);
            // SAFETY: the call fills in two descriptors that nothing else owns.
            let (keyboard, device) = unsafe {
                assert_eq!(libc::openpty(&mut master, &mut slave, null_mut(), null_mut(), null_mut()), 0);
                (File::from_raw_fd(master), File::from_raw_fd(slave))
            };
            rustix::fs::fcntl_setfl(&keyboard, rustix::fs::OFlags::NONBLOCK).unwrap();
            // The command answers Ctrl-C with success, so its exit code does not show the interruption.
            let asks = "trap 'exit 0' INT; for n in 1 2; do read word < /dev/tty; echo \"heard $word\"; done";
            std::fs::write(place.folder.path().join("asks"), asks).unwrap();
            let mut command = Command::new("bash");
            command.args(["-c", &script.replace("$DRAIN", "\"$0\" drain --context main -- sh asks")]);
            command.arg(env!("CARGO_BIN_EXE_midturn")).env("MIDTURN_DB", &place.file).current_dir(&place.folder);
            command.stdin(device.try_clone().unwrap()).stdout(device.try_clone().unwrap());
            isolated(command.stderr(device.try_clone().unwrap()));
            // SAFETY: between fork and exec this makes one system call.
            let shell = unsafe { command.pre_exec(move || Ok(ioctl_tiocsctty(&device)?)) }.spawn().unwrap();
            Self { shell, keyboard, screen: String::new() }
        }

        #[track_caller]
        fn answers(&mut self, keys: &str, expected: &str) {
            self.keyboard.write_all(keys.as_bytes()).unwrap();
            eventually(|| {
                let _ = self.keyboard.read_to_string(&mut self.screen);
                self.screen.contains(expected).then_some(())
            });
        }
    }

    impl Drop for Terminal {
        fn drop(&mut self) {
            let _ = self.shell.kill();
            let _ = self.shell.wait();
        }
    }

    /// With job control, drain is a job of its own, as at a prompt. Without, it is part of a script.
    const JOB_CONTROL: [&str; 2] = ["set -m", "set +m"];

    #[test]
    fn a_command_can_use_the_terminal_and_gives_it_back() {
        for mode in JOB_CONTROL {
            let place = place_with("a");
            let mut terminal = Terminal::start(&place, &format!("{mode}; $DRAIN; read word; echo \"shell $word\""));
            terminal.answers("one\ntwo\nthree\n", "shell three");
            assert_eq!(place.run("list --state acked --json").json().len(), 1);
        }
    }

    #[test]
    fn ctrl_c_is_a_release_and_reaches_the_script() {
        for mode in JOB_CONTROL {
            let place = place_with("a");
            let mut terminal = Terminal::start(&place, &format!("{mode}; $DRAIN; sleep 100; exit"));
            terminal.answers("one\n", "heard one");
            terminal.answers("\x03", "");
            eventually(|| terminal.shell.try_wait().unwrap());
            assert_eq!(failures(&place), ["0"]);
        }
    }

    #[test]
    fn ctrl_z_stops_the_job_until_it_is_continued() {
        let place = place_with("a");
        let mut terminal = Terminal::start(&place, "set -m; $DRAIN; echo suspended; fg; echo \"ended $?\"");
        terminal.answers("one\n", "heard one");
        terminal.answers("\x1a", "suspended");
        terminal.answers("two\n", "ended 0");
    }
}

#[cfg(unix)]
#[test]
fn a_batch_stays_queued_if_the_output_is_not_open_for_writing() {
    let place = place_with("a");
    let read_only = std::fs::write(place.beside(".out"), "").and(std::fs::File::open(place.beside(".out"))).unwrap();
    let output = place.command("drain --context main --json").stdout(read_only).output().unwrap();
    assert_eq!((output.status.code(), failures(&place)), (Some(1), vec!["0".into()]));
}
