//! Files that are renamed, deleted, linked or copied over, and `restore`.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use midturn::{Error, MessageQueueManager, SqliteRepository};

use crate::support::*;

/// What waits in a file, which must be whole.
#[track_caller]
fn contents(file: impl AsRef<Path>) -> String {
    let queue = MessageQueueManager::open(file).unwrap();
    assert_eq!(queue.check().unwrap(), [""; 0]);
    texts(&queue.snapshot().unwrap()).concat()
}

#[track_caller]
fn refusal(file: impl AsRef<Path>) -> String {
    SqliteRepository::options().busy_timeout(Duration::ZERO).open(file).unwrap_err().to_string()
}

/// The files of the folder whose names contain `part`.
fn named(place: &Place, part: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(place.folder.path()).unwrap().map(|entry| entry.unwrap());
    files.filter(|file| file.file_name().to_str().unwrap().contains(part)).map(|file| file.path()).collect()
}

/// A queue with "a" in its database, and "b" only in the WAL of an agent that was killed.
fn killed() -> Place {
    let place = Place::new();
    Script::start(&place, &["open", "put a", "reap", "put b"]).kill();
    place
}

#[test]
fn a_file_that_is_renamed_in_use_has_everything_once_it_is_closed() {
    for reopens_at_once in [false, true] {
        let (place, new) = (Place::new(), Place::new());
        let mut agent = Script::start(&place, &["open", "put a b"]);
        fs::rename(&place.file, &new.file).unwrap();
        agent.fails("put c", "moved");
        assert!(refusal(&new.file).contains("under another name"));
        let successor = reopens_at_once.then(|| Script::start(&place, &["open", "put x"]));
        agent.run(&["close"]);
        // Plain SQLite finds it all, so nothing depends on the WAL that was left behind.
        assert_eq!(new.column("SELECT text FROM midturn_pending"), ["a", "b"]);
        successor.into_iter().for_each(Script::kill);
        assert_eq!([contents(&place.file), contents(&new.file)], [if reopens_at_once { "x" } else { "" }, "ab"]);
    }
}

#[test]
fn a_killed_agents_file_finds_its_wal_after_a_move() {
    // The second folder is on another file system.
    for folder in [tempfile::tempdir().unwrap(), tempfile::tempdir_in("/dev/shm").unwrap()] {
        for successors in 0..3 {
            let (place, new) = (killed(), folder.path().join(format!("{successors}.db")));
            finish(Command::new("mv").arg(&place.file).arg(&new), b"").ok();
            for _ in 0..successors {
                let _ = fs::remove_file(&place.file);
                Script::start(&place, &["open", "put x"]).kill();
            }
            assert_eq!([contents(&new), contents(&place.file)], ["ab", if successors > 0 { "x" } else { "" }]);
        }
    }
}

#[test]
fn a_killed_agents_file_finds_its_wal_when_its_folder_is_renamed_too() {
    for has_successor in [false, true] {
        let (place, new) = (killed(), Place::new());
        fs::rename(&place.file, place.beside(".old")).unwrap();
        if has_successor {
            put(&place.open(), "x");
        }
        fs::rename(place.folder.path(), new.folder.path()).unwrap();
        assert_eq!(contents(new.beside(".old")), "ab");
    }
}

#[test]
fn a_file_that_is_moved_away_and_back_finds_its_wal() {
    let place = killed();
    fs::rename(&place.file, place.beside(".away")).unwrap();
    Script::start(&place, &["open", "put x"]).kill();
    fs::rename(place.beside(".away"), &place.file).unwrap();
    assert_eq!(contents(&place.file), "ab");
}

#[test]
fn a_copy_leaves_the_original_its_wal_and_a_copied_folder_has_its_own() {
    for flags in ["-a", "-r"] {
        let (place, copies) = (killed(), Place::new());
        let copy = |from: &Path, to: &Path| finish(Command::new("cp").arg(flags).args([from, to]), b"").ok();
        copy(&place.file, &copies.file);
        copy(place.folder.path(), &copies.beside(".folder"));
        let files = [copies.file.clone(), copies.beside(".folder/agent.db"), place.file.clone()];
        assert_eq!(files.map(contents), ["a", "ab", "ab"]);
    }
}

#[test]
fn the_wal_of_a_deleted_or_emptied_file_is_kept_and_never_applied() {
    for lose in [|file: &Path| fs::remove_file(file), |file: &Path| fs::write(file, "")] {
        let place = killed();
        let wal = fs::read(place.beside("-wal")).unwrap();
        lose(&place.file).unwrap();
        assert_eq!([contents(&place.file), contents(&place.file)], ["", ""]);
        assert!(Vec::from_iter(named(&place, "-wal").iter().map(|kept| fs::read(kept).unwrap())) == [wal]);
    }
}

/// Each kind of backup that holds only "a", and an agent that has since gone further.
fn backups() -> Vec<(Place, Script)> {
    let kinds: [fn(&Place, &Path); 5] = [
        |place, to| place.open().backup(to).unwrap(),
        // Opening it puts a backup in WAL mode.
        |place, to| drop((place.open().backup(to), contents(to))),
        |place, to| place.sql().execute("VACUUM INTO ?", [to.to_str()]).map(drop).unwrap(),
        |place, to| fs::copy(&place.file, to).map(drop).unwrap(),
        // Another queue's change counter is random, and so may be only some millions ahead.
        |place, to| {
            put(&MessageQueueManager::open(to).unwrap(), "a");
            let (own, mut other) = (fs::read(&place.file).unwrap(), fs::read(to).unwrap());
            let counter = u32::from_be_bytes(own[24..28].try_into().unwrap()).wrapping_add(1 << 27).to_be_bytes();
            [24, 92].into_iter().for_each(|at| other[at..at + 4].copy_from_slice(&counter));
            fs::write(to, other).unwrap();
        },
    ];
    let prepare = |back_up: fn(&Place, &Path)| {
        let place = Place::new();
        let mut agent = Script::start(&place, &["open", "put a", "reap"]);
        back_up(&place, &place.beside(".backup"));
        agent.run(&["put b", "reap", "put c"]);
        (place, agent)
    };
    kinds.map(prepare).into()
}

#[test]
fn a_backup_that_is_copied_or_moved_over_a_killed_agents_file_opens_whole() {
    for program in ["cp", "mv"] {
        for (place, agent) in backups() {
            agent.kill();
            finish(Command::new(program).arg(place.beside(".backup")).arg(&place.file), b"").ok();
            assert_eq!(contents(&place.file), "a");
            assert_eq!(named(&place, "-wal").len(), 1);
        }
    }
}

/// A queue with "a", "b" and a table of the agent's, whose last `steps` are all that its WAL holds. Beside it are a
/// plain copy and a backup that has been opened, which both have only "a".
fn killed_after(steps: &[&str]) -> Place {
    let place = Place::new();
    put(&place.open(), "a");
    place.sql().execute_batch("CREATE TABLE own AS SELECT 1 AS n").unwrap();
    finish(Command::new("cp").arg("-a").arg(&place.file).arg(place.beside(".copy")), b"").ok();
    place.open().backup(place.beside(".backup")).unwrap();
    assert_eq!(contents(place.beside(".backup")), "a");
    Script::start(&place, &[&["open", "connect", "put b", "reap"], steps].concat()).kill();
    place
}

#[test]
fn a_backup_opens_whole_beside_a_wal_that_has_only_the_agents_own_sql() {
    for (backup, restores) in [(".backup", false), (".copy", false), (".copy", true)] {
        let place = killed_after(&["sql UPDATE own SET n = 2"]);
        if restores {
            fs::rename(&place.file, place.beside(".broken")).unwrap();
            SqliteRepository::restore(place.beside(backup), &place.file).unwrap();
        } else {
            fs::copy(place.beside(backup), &place.file).unwrap();
        }
        assert_eq!((contents(&place.file), named(&place, "-wal").len()), ("a".into(), 1));
        assert_eq!(place.column("SELECT n FROM own"), ["1"]);
    }
}

#[test]
fn the_agents_own_sql_on_a_backup_is_kept_although_it_is_in_the_old_wal() {
    let place = killed_after(&[]);
    fs::copy(place.beside(".backup"), &place.file).unwrap();
    // File times are coarse, so it writes until the WAL's is plainly the later one.
    let (mut agent, changed) = (Script::start(&place, &["connect"]), |file: &Path| file.metadata()?.modified());
    let mut updates = 1;
    eventually(|| {
        agent.run(&["sql UPDATE own SET n = n + 1"]);
        updates += 1;
        (changed(&place.beside("-wal")).unwrap() > changed(&place.file).unwrap() + Duration::from_millis(20))
            .then_some(())
    });
    agent.kill();
    assert_eq!((contents(&place.file), place.column("SELECT n FROM own")), ("a".into(), vec![updates.to_string()]));
}

#[test]
fn a_backup_that_is_copied_over_a_file_in_use_stops_its_users_and_opens_whole_after_them() {
    for (place, mut agent) in backups() {
        fs::copy(place.beside(".backup"), &place.file).unwrap();
        assert!(refusal(&place.file).contains("close it in every process"));
        agent.fails("put d", "replaced");
        agent.run(&["close"]);
        assert_eq!(contents(&place.file), "a");
    }
}

#[test]
fn a_file_that_is_replaced_in_use_shares_no_wal_with_its_successor() {
    for (place, mut agent) in backups() {
        fs::rename(place.beside(".backup"), &place.file).unwrap();
        let mut successor = Script::start(&place, &["open", "put x"]);
        agent.fails("put d", "replaced");
        agent.run(&["close"]);
        successor.run(&["put y"]);
        successor.kill();
        assert_eq!(contents(&place.file), "axy");
    }
}

#[test]
fn a_file_that_is_replaced_in_use_by_its_own_copy_keeps_its_wal() {
    let place = Place::new();
    let mut agent = Script::start(&place, &["open", "put a", "reap", "put b"]);
    fs::copy(&place.file, place.beside(".copy")).and(fs::rename(place.beside(".copy"), &place.file)).unwrap();
    assert!(refusal(&place.file).contains("close it in every process"));
    agent.run(&["close"]);
    assert_eq!(contents(&place.file), "ab");
}

#[test]
fn a_file_whose_wal_or_index_is_deleted_in_use_is_refused_until_it_is_closed() {
    for suffix in ["-wal", "-shm"] {
        let place = Place::new();
        let mut agent = Script::start(&place, &["open", "put a"]);
        fs::remove_file(place.beside(suffix)).unwrap();
        assert!(refusal(&place.file).contains("close it"));
        agent.run(&["close"]);
        assert_eq!(contents(&place.file), "a");
    }
}

#[test]
fn a_hard_link_is_refused_while_the_file_is_open_under_its_other_name() {
    for steps in [&["open", "put b"], &["connect", "sql SELECT * FROM midturn_pending"]] {
        let (place, link) = (Place::new(), Place::new());
        place.run("enqueue --context main a").ok();
        fs::hard_link(&place.file, &link.file).unwrap();
        let user = Script::start(&place, steps);
        assert!(refusal(&link.file).contains("under another name"));
        user.kill();
        assert_eq!(contents(&link.file), if steps[0] == "open" { "ab" } else { "a" });
        let _queue = link.open();
        assert!(refusal(&place.file).contains("under another name"));
    }
}

#[test]
#[ignore = "needs unshare and user namespaces"]
fn a_file_that_is_mounted_without_its_folder_is_refused_and_a_mounted_folder_is_shared() {
    let (place, container) = (Place::new(), Place::new());
    let queue = place.open();
    fs::write(&container.file, "").unwrap();
    let enqueue = |from: &Path, to: &Path| {
        let script = r#"mount --bind "$1" "$2" && "$3" --db "$4" enqueue --context main a"#;
        let arguments = [from, to, env!("CARGO_BIN_EXE_midturn").as_ref(), &container.file];
        finish(Command::new("unshare").args(["-rm", "sh", "-c", script, "sh"]).args(arguments), b"")
    };
    enqueue(&place.file, &container.file).fails(1, "mount the folder instead");
    enqueue(place.folder.path(), container.folder.path()).ok();
    assert_eq!(texts(&queue.snapshot().unwrap()), ["a"]);
}

#[test]
fn restore_refuses_a_file_in_use_and_keeps_what_it_replaces() {
    for (place, agent) in backups() {
        let (backup, bytes) = (place.beside(".backup"), fs::read(place.beside(".backup")).unwrap());
        let error = SqliteRepository::restore(&backup, &place.file).unwrap_err();
        assert!(error.to_string().contains("it is in use"), "{error}");
        agent.kill();

        SqliteRepository::restore(&backup, &place.file).unwrap();
        assert_eq!(place.column("SELECT text FROM midturn_pending"), ["a"]);
        assert_eq!(contents(&place.file), "a");
        assert_eq!(contents(named(&place, ".replaced-").iter().min().unwrap()), "abc");
        assert!(fs::read(&backup).unwrap() == bytes && named(&place, "partial").is_empty());
    }
}

#[test]
fn restore_takes_a_database_with_its_wal_to_a_new_name() {
    let (backup, place) = (killed(), Place::new());
    SqliteRepository::restore(&backup.file, &place.file).unwrap();
    assert_eq!(named(&place, ""), std::slice::from_ref(&place.file));
    assert_eq!([contents(&place.file), contents(&backup.file)], ["ab", "ab"]);
}

#[test]
fn restore_finds_the_wal_of_a_renamed_file_and_leaves_it_to_that_file() {
    for restores_the_renamed_file in [false, true] {
        let (place, other) = (killed(), Place::new());
        put(&other.open(), "x");
        let old = place.beside(".old");
        fs::rename(&place.file, &old).unwrap();
        SqliteRepository::restore(if restores_the_renamed_file { &old } else { &other.file }, &place.file).unwrap();
        assert_eq!([contents(&place.file), contents(old)], [if restores_the_renamed_file { "ab" } else { "x" }, "ab"]);
    }
}

#[test]
fn restore_refuses_a_bad_backup_and_changes_nothing() {
    let (place, backup) = (killed(), Place::new());
    let refuses = |cause: &str| {
        let error = SqliteRepository::restore(&backup.file, &place.file).unwrap_err();
        let message = error.to_string();
        assert!(
            matches!(error, Error::Open { .. }) && message.contains(cause) && message.contains(backup.location()),
            "{error}"
        );
    };
    refuses("does not exist");
    fs::write(&backup.file, "just notes").unwrap();
    refuses("not a database");
    fs::write(&backup.file, "").unwrap();
    refuses("no midturn queue");
    let queue = backup.open();
    put(&queue, &"x".repeat(100_000));
    refuses("in use");
    drop(queue);
    let mut bytes = fs::read(&backup.file).unwrap();
    let length = bytes.len();
    bytes[length - 50_000..length - 40_000].fill(7);
    fs::write(&backup.file, bytes).unwrap();
    refuses("damaged");
    assert!(named(&place, ".replaced").is_empty() && named(&place, "partial").is_empty());
    assert_eq!(contents(&place.file), "ab");
}
