//! Opening files, good and bad.

use std::fs;

use midturn::{Error, MessageQueueManager, SqliteRepository};

use crate::support::*;

fn refusal(path: impl AsRef<std::path::Path>) -> String {
    MessageQueueManager::open(path).unwrap_err().to_string()
}

#[test]
fn a_file_that_is_not_a_database_is_refused_unchanged() {
    for content in ["x", "just notes\n", &"long notes\n".repeat(1000)] {
        let place = Place::new();
        fs::write(&place.file, content).unwrap();
        assert!(refusal(&place.file).contains("not a database"));
        assert_eq!(fs::read_to_string(&place.file).unwrap(), content);
        assert_eq!(fs::read_dir(place.folder.path()).unwrap().count(), 1);
    }
}

#[test]
fn a_bad_path_is_refused_with_its_cause() {
    let place = Place::new();
    assert!(refusal(place.folder.path().join("missing/agent.db")).contains("folder does not exist"));
    assert!(refusal(place.folder.path()).contains("folder or a device"));
    assert!(refusal(":memory:").contains("InMemoryRepository"));
    let missing = SqliteRepository::options().create(false).open(&place.file).unwrap_err();
    assert!(missing.to_string().contains("does not exist") && !place.file.exists());
}

#[test]
fn a_newer_schema_is_refused_unchanged_even_with_a_wal() {
    use midturn::rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;

    for leaves_wal in [false, true] {
        let place = Place::new();
        put(&place.open(), "a");
        let db = place.sql();
        db.set_db_config(SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, leaves_wal).unwrap();
        db.execute("UPDATE midturn_schema SET version = 99", ()).unwrap();
        drop(db);
        let contents = || [fs::read(&place.file).ok(), fs::read(place.beside("-wal")).ok()];
        let before = contents();
        assert!(matches!(MessageQueueManager::open(&place.file), Err(Error::NewerSchema { found: 99, supported: 2 })));
        assert!(contents() == before);
    }
}

#[test]
fn the_agents_own_tables_share_the_file() {
    let place = Place::new();
    place
        .sql()
        .execute_batch("CREATE TABLE notes (text); INSERT INTO notes VALUES ('mine'); PRAGMA user_version = 7")
        .unwrap();
    let queue = place.open();
    put(&queue, "a");
    claim(&queue).ack().unwrap();
    queue.reap().unwrap();
    assert_eq!(place.column("SELECT text || user_version FROM notes, pragma_user_version"), ["mine7"]);
    assert_eq!(place.column("SELECT name FROM sqlite_schema WHERE name NOT LIKE '%midturn_%'"), ["notes"]);
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn every_file_is_private() {
        let place = Place::new();
        let queue = place.open();
        put(&queue, "a");
        let _claim = claim(&queue);
        queue.backup(place.beside(".copy")).unwrap();
        let mode = |suffix| place.beside(suffix).metadata().unwrap().mode() & 0o777;
        assert_eq!(
            ["", "-wal", "-shm", ".copy", "-midturn/bell", "-midturn"].map(mode),
            [0o600, 0o600, 0o600, 0o600, 0o600, 0o700]
        );
    }

    #[test]
    fn a_symlink_leads_to_the_same_owners() {
        let (place, elsewhere) = (Place::new(), Place::new());
        let queue = place.open();
        std::os::unix::fs::symlink(&place.file, &elsewhere.file).unwrap();
        put(&queue, "a");
        let _claim = claim(&queue);
        assert!(claim(&elsewhere.open()).is_empty());
    }

    #[test]
    fn a_read_only_folder_or_file_is_named_as_the_cause() {
        // A copy, because another user may not be able to reach the build folder.
        let (place, tools) = (Place::new(), Place::new());
        assert!(Command::new("cp").arg(env!("CARGO_BIN_EXE_midturn")).arg(&tools.file).status().unwrap().success());
        let chmod = |path: &std::path::Path, mode| fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        let enqueue = |file: &std::path::Path| {
            let mut command = Command::new(&tools.file);
            unprivileged().map(|user| command.uid(user).gid(user));
            finish(command.arg("--db").arg(file).args(["enqueue", "--context", "main", "b"]), b"")
        };
        put(&place.open(), "a");
        chmod(tools.folder.path(), 0o755);
        chmod(place.folder.path(), 0o555);
        enqueue(&place.beside(".new")).fails(1, "cannot create a file in its folder: Permission denied");
        chmod(&place.file, 0o666);
        enqueue(&place.file).fails(1, "its folder is read-only");
        chmod(&place.file, 0o444);
        enqueue(&place.file).fails(1, "the file is read-only");
        chmod(place.folder.path(), 0o755);
        chmod(&place.file, 0o600);
        assert_eq!(texts(&place.open().snapshot().unwrap()), ["a"]);
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_system_without_statx_opens_the_file() {
        for errno in [libc::ENOSYS, libc::EPERM] {
            let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
            let mut filter = [
                step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
                step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_statx as u32, 1),
                step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
                step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
            ];
            let place = Place::new();
            let mut command = place.command("enqueue --context main a");
            // SAFETY: the closure only makes two system calls, and the filter outlives them.
            unsafe {
                command.pre_exec(move || {
                    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
                    libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
                    match libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) {
                        0 => Ok(()),
                        _ => Err(std::io::Error::last_os_error()),
                    }
                })
            };
            finish(&mut command, b"").ok();
            assert_eq!(texts(&place.open().snapshot().unwrap()), ["a"]);
        }
    }

    #[test]
    #[ignore = "needs unshare and user namespaces"]
    fn opening_on_a_full_disk_says_so_and_works_once_there_is_room() {
        let fillers = ["cat /dev/zero > filler", "n=0; while touch filler$((n += 1)); do :; done"];
        for (before, fill) in ["", "enqueue"].into_iter().flat_map(|before| fillers.map(|fill| (before, fill))) {
            let script = format!(
                r#"enqueue() {{ "$0" --db agent.db enqueue --context main a; }}
                mount -t tmpfs -o size=1m,nr_inodes=30 none "$1" && cd "$1" || exit 9
                {before}
                ({fill}) 2> /dev/null
                enqueue && exit 8
                rm filler* && enqueue"#
            );
            let place = Place::new();
            let mut command = Command::new("unshare");
            command.args(["-rm", "sh", "-c", &script, env!("CARGO_BIN_EXE_midturn")]).arg(place.folder.path());
            finish(&mut command, b"").fails(0, "the disk is full");
        }
    }

    #[test]
    #[ignore = "needs root or sudo, to act as two users"]
    fn the_claim_of_a_killed_consumer_returns_to_another_user_of_the_group() {
        let (place, tools) = (Place::new(), Place::new());
        put(&place.open(), "a");
        // The program is copied because other users may not be able to reach the build folder. The
        // first consumer's command kills it.
        let script = r#"cp "$1" "$2/midturn" && chmod 755 "$2" && chgrp 60000 . agent.db && chmod g+rwX . agent.db || exit
            as() { user=$1; shift; setpriv --reuid $user --regid $user --groups 60000 "$@"; }
            as 60001 "$2/midturn" --db agent.db list 2>&1 | grep -q "group and permissions" || exit
            chgrp -R 60000 agent.db* && chmod -R g+rwX agent.db*
            as 60001 "$2/midturn" --db agent.db drain --context main -- sh -c 'kill -KILL $PPID'
            as 60002 "$2/midturn" --db agent.db drain --context main --json
            rm -r ./*"#;
        let mut command = Command::new(if unprivileged().is_some() { "env" } else { "sudo" });
        command.args(["sh", "-c", script, "sh", env!("CARGO_BIN_EXE_midturn")]).arg(tools.folder.path());
        assert_eq!(finish(command.current_dir(place.folder.path()), b"").field("text"), ["a"]);
    }
}

#[test]
fn a_power_cut_that_undid_the_switch_to_wal_mode_but_left_the_wal_does_no_harm() {
    let place = Place::new();
    place.sql().execute_batch("CREATE TABLE own (text); INSERT INTO own VALUES ('kept')").unwrap();
    std::fs::write(place.beside("-wal"), [0; 32]).unwrap();
    put(&place.open(), "a");
    assert_eq!(place.column("SELECT text FROM own UNION ALL SELECT text FROM midturn_pending"), ["kept", "a"]);
}
