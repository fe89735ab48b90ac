//! The step from format 1 to format 2 under difficulties, and writers that it leaves behind.

use std::time::Duration;

use midturn::{Contexts, Error, EventCursor, MessageQueueManager, Priority, Result, SqliteRepository};

use crate::format_1::{format_1_file, format_1_server, holds_the_fixture, open_then};
use crate::support::*;

const VERSION: &str = "SELECT version FROM midturn_schema";

/// What a user may have added or changed. It is valid on both databases.
const BY_HAND: &str = "\
    CREATE VIEW my_sizes AS SELECT size FROM midturn_inputs; \
    CREATE VIEW my_chats AS SELECT context_id FROM midturn_contexts; \
    CREATE VIEW my_pauses AS SELECT paused, unfinished FROM midturn_context_state; \
    INSERT INTO midturn_context_state (context_id, retry_at, place_priority, place_ticket) \
    VALUES ('far', 9223372036854775807, 1, 9); ";

#[test]
fn what_was_only_in_the_wal_is_kept() -> Result<()> {
    let (old, place) = (format_1_file(), Place::new());
    let sql = old.sql();
    sql.execute_batch("PRAGMA journal_mode = WAL; UPDATE midturn_inputs SET short_text = 'logged' WHERE sequence = 10")
        .unwrap();
    for suffix in ["", "-wal"] {
        std::fs::copy(old.beside(suffix), place.beside(suffix)).unwrap();
    }
    assert!(!std::fs::read(&place.file).unwrap().windows(6).any(|bytes| bytes == b"logged"));
    let queue = open_then(SqliteRepository::open(&place.file)?);
    assert!(texts(&queue.snapshot()?).contains(&"logged"));
    Ok(())
}

#[test]
fn a_users_views_triggers_and_spoiled_rows_do_not_stop_it_on_sqlite() -> Result<()> {
    let place = format_1_file();
    let more = "CREATE VIEW my_broken AS SELECT * FROM gone; \
                PRAGMA ignore_check_constraints = ON; UPDATE midturn_inputs SET priority = 9 WHERE sequence = 3; \
                CREATE TABLE my_log (size); CREATE TRIGGER my_trigger AFTER UPDATE ON midturn_inputs \
                BEGIN INSERT INTO my_log VALUES (new.size); END; DROP TRIGGER midturn_on_move; DROP VIEW midturn_contexts";
    place.sql().execute_batch(&format!("{BY_HAND}{more}")).unwrap();
    let queue = open_then(SqliteRepository::open(&place.file)?);
    assert_eq!(texts(claim(&queue).inputs()), ["claimed", "pending"]);
    assert_eq!([place.column("SELECT * FROM my_sizes").len(), place.column("SELECT * FROM my_chats").len()], [10, 4]);
    assert!(!place.column("SELECT * FROM my_log").is_empty());
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_users_views_triggers_and_spoiled_rows_do_not_stop_it_on_postgresql() {
    let server = format_1_server();
    let more = "ALTER TABLE midturn_inputs DROP CONSTRAINT midturn_inputs_priority_check; \
                UPDATE midturn_inputs SET priority = 9 WHERE sequence = 3; CREATE TABLE my_log (state text); \
                CREATE FUNCTION my_note() RETURNS trigger LANGUAGE plpgsql \
                AS 'BEGIN INSERT INTO my_log VALUES (new.state); RETURN NULL; END'; \
                CREATE TRIGGER my_trigger AFTER UPDATE ON midturn_inputs FOR EACH ROW EXECUTE FUNCTION my_note(); \
                DROP TRIGGER midturn_on_truncate ON midturn_inputs";
    server.client().batch_execute(&format!("{BY_HAND}{more}")).unwrap();
    let queue = open_then(server.repository());
    assert_eq!(texts(claim(&queue).inputs()), ["claimed", "pending"]);
    assert_eq!([server.column("SELECT * FROM my_sizes").len(), server.column("SELECT * FROM my_chats").len()], [10, 4]);
    assert!(!server.column("SELECT * FROM my_log").is_empty());
}

/// Gives `main` an id that 0.1 allowed. The triggers must be off, so that its counts go with it.
const MAKE_BLANK: &str = "\
    UPDATE midturn_inputs SET context_id = ' ' WHERE context_id = 'main'; \
    UPDATE midturn_context_state SET context_id = ' ' WHERE context_id = 'main'";

fn serves_the_blank_context(queue: &MessageQueueManager) -> Result<()> {
    assert_eq!(queue.check()?, [""; 0]);
    let history = queue.history(Contexts::All, 0, usize::MAX)?;
    assert_eq!(Vec::from_iter(history.iter().map(|record| record.input.context().as_str())), [" "; 6]);

    let turn = queue.next_turn(Contexts::All, Duration::ZERO)?.expect("its turn is owed");
    let blank = turn.context().clone();
    assert!(blank.as_str() == " " && turn.is_resumed());
    for (claim, text) in [(turn.take_seed(), "claimed"), (turn.steer()?, "pending")] {
        assert_eq!(texts(claim.inputs()), [text]);
        claim.ack()?;
    }
    assert!(turn.finish()?.is_none());
    let events = events_after(queue, &blank.into(), EventCursor::START);
    let names = Vec::from_iter(events.iter().map(|event| event.activity.name()));
    assert_eq!(names, ["failed", "begun", "drained", "drained", "finished"]);
    assert_eq!(queue.check()?, [""; 0]);
    Ok(())
}

#[test]
fn a_blank_context_id_opens_and_is_served_on_sqlite() -> Result<()> {
    let place = format_1_file();
    place.sql().execute_batch(&format!("DROP TRIGGER midturn_on_move; {MAKE_BLANK}")).unwrap();
    serves_the_blank_context(&open_then(SqliteRepository::open(&place.file)?))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_blank_context_id_opens_and_is_served_on_postgresql() -> Result<()> {
    let server = format_1_server();
    server.client().batch_execute(&format!("SET session_replication_role = replica; {MAKE_BLANK}")).unwrap();
    serves_the_blank_context(&open_then(server.repository()))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_agents_role_keeps_its_access_when_an_administrator_migrates() -> Result<()> {
    let give_tables = "DO $$ DECLARE name text; BEGIN \
                       FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'public' \
                       LOOP EXECUTE format('ALTER TABLE %I OWNER TO agent', name); END LOOP; END $$";
    for access in ["GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO agent", give_tables] {
        let server = format_1_server();
        server.client().batch_execute(&format!("CREATE ROLE agent LOGIN PASSWORD '{PASSWORD}'; {access}")).unwrap();
        drop(server.repository());
        let url = server.url().replace("//midturn:", "//agent:");
        holds_the_fixture(&open_then(midturn::PostgresRepository::connect(&url)?))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_processes_migrate_at_once_on_postgresql() -> Result<()> {
    let server = format_1_server();
    let mut holder = server.client();
    holder.batch_execute("BEGIN; LOCK midturn_inputs").unwrap();
    let [first, _] = std::thread::scope(|scope| {
        let openers = [(); 2].map(|()| scope.spawn(|| server.repository()));
        eventually(|| server.column("SELECT pid FROM pg_locks WHERE NOT granted").get(1).cloned());
        holder.batch_execute("COMMIT").unwrap();
        openers.map(|opener| opener.join().unwrap())
    });
    holds_the_fixture(&open_then(first))
}

#[test]
fn a_kill_halfway_leaves_format_1_whole_on_sqlite() -> Result<()> {
    let place = format_1_file();
    // The migration's last statement sets this off. It spills the transaction into the WAL, and then never ends.
    let stall = "CREATE TABLE ballast (bytes); CREATE VIEW endless AS \
                 WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n FROM up) SELECT count(*) FROM up; \
                 CREATE TRIGGER stall AFTER UPDATE ON midturn_schema \
                 BEGIN INSERT INTO ballast VALUES (randomblob(40000000)); SELECT * FROM endless; END";
    place.sql().execute_batch(stall).unwrap();
    let mut migrating = Process::start(&mut place.command("init"));
    eventually(|| place.beside("-wal").metadata().ok().filter(|wal| wal.len() > 1 << 20));
    migrating.kill();
    assert_eq!([place.column(VERSION), place.column("SELECT count(size) FROM midturn_inputs")], [["1"], ["10"]]);
    place.sql().execute_batch("DROP TRIGGER stall").unwrap();
    holds_the_fixture(&open_then(SqliteRepository::open(&place.file)?))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_kill_halfway_leaves_format_1_whole_on_postgresql() -> Result<()> {
    let (server, place) = (format_1_server(), Place::new());
    // The migration waits for this lock near its end.
    let mut holder = server.client();
    holder.batch_execute("BEGIN; SELECT FROM midturn_schema FOR UPDATE").unwrap();
    let mut migrating = Process::start(place.command("init").env("MIDTURN_DB", server.url()));
    eventually(|| server.column("SELECT pid FROM pg_locks WHERE NOT granted").pop());
    migrating.kill();
    drop(holder);
    assert_eq!([server.column("SELECT count(size) FROM midturn_inputs"), server.column(VERSION)], [["10"], ["1"]]);
    holds_the_fixture(&open_then(server.repository()))
}

/// Each transaction of 0.1 that changes an input, a context or the policy has a statement with these columns.
#[test]
fn every_write_of_0_1_fails_afterwards_on_sqlite() -> Result<()> {
    let place = format_1_file();
    let old = place.sql();
    let statements = [
        "INSERT OR FAIL INTO midturn_inputs (sequence, uuid, context_id, source, is_command, enqueued_at, ttl_ms, \
         priority, changed_at, expires_at, size, short_text) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        "UPDATE OR FAIL midturn_inputs SET priority = ?, state = ?, changed_at = ?, expires_at = ?, owner = ?, \
         deliveries = ?, failures = ?, size = ?, reason = ? WHERE sequence = ?",
        // It reads a row before it deletes it.
        "SELECT size FROM midturn_inputs",
        "INSERT OR FAIL INTO midturn_context_state (context_id, paused, unfinished, failures) VALUES (?, ?, ?, ?)",
        "UPDATE midturn_settings SET ttl_ms = ?, cap = ?, total_cap = ?, trim_due = ?",
    ];
    let mut prepared = statements.map(|sql| old.prepare(sql).unwrap());
    let queue = open_then(SqliteRepository::open(&place.file)?);
    for statement in &mut prepared {
        let error = statement.raw_query().next().map(drop).unwrap_err();
        assert!(error.to_string().contains("column"), "{error}");
    }
    holds_the_fixture(&queue)
}

/// 0.1 begins every write with this statement.
#[test]
#[ignore = "needs PostgreSQL"]
fn every_write_of_0_1_fails_afterwards_on_postgresql() -> Result<()> {
    let server = format_1_server();
    let begin = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SELECT FROM midturn_settings FOR UPDATE";
    let (mut under_way, mut late) = (server.client(), server.client());
    let wait_for =
        |count| eventually(|| (server.column("SELECT 1 FROM pg_locks WHERE NOT granted").len() == count).then_some(()));
    under_way.batch_execute(begin).unwrap();
    std::thread::scope(|scope| {
        let migrating = scope.spawn(|| open_then(server.repository()));
        wait_for(1);
        let waiting = scope.spawn(|| late.batch_execute(begin));
        wait_for(2);
        under_way.batch_execute("UPDATE midturn_inputs SET size = size; COMMIT").unwrap();
        assert!(waiting.join().unwrap().is_err() && under_way.batch_execute(begin).is_err());
        holds_the_fixture(&migrating.join().unwrap())
    })
}

/// `migrate` gets the statement that raises the version.
fn says_that_the_format_is_newer(queue: &MessageQueueManager, migrate: impl FnOnce(&str)) {
    let uuid = put(queue, "a b")[1];
    let held = queue.claim(&main_filter().limit(1), Priority::Next).unwrap();
    let turn = queue.begin_turn(&id("other")).unwrap().unwrap();
    migrate("UPDATE midturn_schema SET version = 99");
    let results = [
        queue.enqueue(input("c")).map(drop),
        queue.submit(input("c")).map(drop),
        queue.claim(&main_filter(), Priority::Next).map(drop),
        queue.next_turn(Contexts::All, Duration::ZERO).map(drop),
        queue.remove(uuid).map(drop),
        queue.pause(id("main")),
        queue.update_policy(|policy| policy.cap = Some(1)).map(drop),
        queue.repair(),
        held.ack(),
        turn.finish().map(drop),
    ];
    assert!(results.iter().all(|result| matches!(result, Err(Error::NewerSchema { found: 99, .. }))), "{results:#?}");
}

/// A later format may leave the tables as they are, or may change them under the statements of this one.
const LATER_CHANGES: [&str; 2] =
    ["", "ALTER TABLE midturn_inputs RENAME bytes TO weight; ALTER TABLE midturn_inputs ADD more text;"];

#[test]
fn a_running_writer_notices_a_newer_format_on_sqlite() {
    for change in LATER_CHANGES {
        let place = Place::new();
        says_that_the_format_is_newer(&place.open(), |raise| {
            place.sql().execute_batch(&format!("{change}{raise}")).unwrap()
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_running_writer_notices_a_newer_format_on_postgresql() {
    for change in LATER_CHANGES.into_iter().chain(["DROP VIEW midturn_input_rows CASCADE; DROP TABLE midturn_policy;"])
    {
        let server = Server::start();
        says_that_the_format_is_newer(&server.open(), |raise| {
            server.client().batch_execute(&format!("{change}{raise}")).unwrap()
        });
    }
}
