//! `PostgresRepository` against a real server, beyond the contract.

use std::time::Duration;

use midturn::postgres::Client;
use midturn::{Error, MessageQueueManager, PostgresRepository, Priority, QueuedInput};

use crate::kills::Agents;
use crate::processes;
use crate::support::*;

const SAVE: &str = "INSERT INTO transcript (uuid) VALUES ('a')";

fn open(server: &Server) -> MessageQueueManager {
    MessageQueueManager::builder().reap_every(None).build(PostgresRepository::connect(&server.url()).unwrap()).unwrap()
}

fn start() -> (Server, MessageQueueManager) {
    let server = Server::start();
    server.client().batch_execute("CREATE TABLE transcript (id serial, uuid text)").unwrap();
    let queue = open(&server);
    (server, queue)
}

fn column(server: &Server, sql: &str) -> Vec<String> {
    server.client().query(sql, &[]).unwrap().iter().map(|row| row.get(0)).collect()
}

fn transcript(server: &Server) -> Vec<String> {
    column(server, "SELECT uuid FROM transcript ORDER BY id")
}

fn agents_url(server: &Server) -> String {
    format!("{}?application_name=agent", server.url())
}

/// The server's side of a killed agent can still commit.
fn wait_for_agents_to_go(server: &Server) {
    eventually(|| {
        server.column("SELECT pid FROM pg_stat_activity WHERE application_name = 'agent'").is_empty().then_some(())
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn four_processes_create_the_tables_at_once_and_never_run_two_turns() {
    let server = Server::start();
    processes::create_and_drain_together(&server.url(), 4);
    processes::race_submit_and_finish(&server.url(), 4, 100);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn killing_a_process_frees_what_it_held() {
    let (server, queue) = start();
    processes::holder(&server.url(), &queue).kill();
    assert!(queue.wait_and_claim(&main_filter(), Priority::Next, PATIENCE).unwrap().inputs()[0].is_repeat());
    assert!(queue.begin_turn(&id("main")).unwrap().unwrap().is_resumed());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn four_agents_lose_and_repeat_nothing_under_kills() {
    let ((server, queue), seed) = (start(), setting("MIDTURN_SEED", 1));
    let url = agents_url(&server);
    let mut agents = Agents::start(&url, &queue, 4, seed);
    agents.kill_and_restart(25, Duration::from_millis(1000));
    assert!(agents.verify(|| (wait_for_agents_to_go(&server), queue).1, || transcript(&server)).0 > 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn agents_outlive_a_crash_of_the_server_and_lose_nothing() {
    let ((server, queue), seed) = (start(), setting("MIDTURN_SEED", 1));
    let url = agents_url(&server);
    let mut agents = Agents::start(&url, &queue, 2, seed);
    let mut each_says = |text, times: usize| {
        for which in (0..2).cycle().take(2 * times) {
            let lines = agents.running[which].until(text);
            for error in agents.note(lines) {
                let is_clear = ["PostgreSQL", "no longer held"].iter().any(|cause| error.contains(cause));
                assert!(is_clear && !error.contains(PASSWORD), "{error}");
            }
        }
    };
    for _ in 0..2 {
        each_says("stored", 50);
        server.crash();
        each_says("Connection refused", 1);
        server.up();
    }
    each_says("stored", 50);
    agents.verify(|| (wait_for_agents_to_go(&server), queue).1, || transcript(&server));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_owner_whose_connection_was_cut_cannot_settle() {
    let (server, queue) = start();
    put(&queue, "a");
    let turn = queue.next_turn(id("main"), PATIENCE).unwrap().unwrap();
    let cut = "SELECT pg_terminate_backend(pid, 60000) FROM pg_locks WHERE locktype = 'advisory'";
    server.client().batch_execute(cut).unwrap();
    assert!(matches!(turn.take_seed().ack_with(|db: &mut Client| db.batch_execute(SAVE)), Err(Error::ClaimLost)));
    assert!(matches!(turn.signal().check(), Err(Error::TurnLost)));
    assert!(matches!(turn.finish(), Err(Error::TurnLost)));
    claim(&queue).ack_with(|db: &mut Client| db.batch_execute(SAVE)).unwrap();
    assert_eq!((transcript(&server), queue.size().unwrap()), (vec!["a".into()], 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_failed_connection_names_its_cause_and_never_the_password() {
    let (server, _) = start();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let refusal = |url: &str, cause| {
        let error = PostgresRepository::connect(url).unwrap_err();
        assert!(error.to_string().contains(cause) && !format!("{error} {error:?}").contains("horse"), "{error}");
    };
    refusal(&server.url().replace("battery", "wrong"), "password authentication failed");
    refusal(&server.url().replace("correct-", "correct@"), "percent-encoded");
    refusal("host=127.0.0.1 user=midturn password=correct horse=battery", "key=value");
    let port = silent.local_addr().unwrap().port();
    refusal(&format!("postgresql://midturn:horse@127.0.0.1:{port}/x?connect_timeout=1"), "did not answer");
    assert!(!format!("{:?}", PostgresRepository::connect(&server.url())).contains("horse"));
    server.client().batch_execute("UPDATE midturn_schema SET version = 99").unwrap();
    refusal(&server.url(), "schema version 99");
    server.crash();
    refusal(&server.url(), "Connection refused");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn sql_that_fails_or_ends_the_transaction_changes_nothing() {
    let (server, queue) = start();
    put(&queue, "a");
    for attempt in ["SELECT 1 / 0", "COMMIT", "ROLLBACK", "ROLLBACK; BEGIN"] {
        let work = |db: &mut Client| Ok::<_, Error>([SAVE, attempt, SAVE].map(|sql| db.batch_execute(sql).is_ok()));
        assert!(matches!(claim(&queue).ack_with(work), Err(Error::AckWith(_))), "{attempt}");
        assert_eq!((transcript(&server), queue.size().unwrap()), (vec![], 1), "{attempt}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_server_that_dies_under_the_callers_sql_is_named_as_the_cause() {
    let (server, queue) = start();
    put(&queue, "a");
    let error = claim(&queue).ack_with(|db: &mut Client| (server.crash(), db.batch_execute(SAVE)).1).unwrap_err();
    assert!(matches!(error, Error::Storage(_)) && error.to_string().contains("PostgreSQL"), "{error}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn waiting_input_moves_from_a_file_in_order_and_shows_in_the_views() {
    let ((server, new), place) = (start(), Place::new());
    let expected = crate::import::import_real_texts(&place);
    let shown = |sql: &str| (column(&server, sql), place.column(sql));
    let old = place.open();
    let times = place.column("SELECT enqueued_at FROM midturn_pending");
    move_input(&old, &new).unwrap();
    assert!(texts(&new.snapshot().unwrap()) == expected && old.size().unwrap() == 0);

    let visible: Vec<_> = expected.iter().map(|text| text.replace('\0', "␀")).collect();
    assert!(column(&server, "SELECT text FROM midturn_pending") == visible);
    assert_eq!(column(&server, "SELECT enqueued_at FROM midturn_pending"), times);
    for queue in [&old, &new] {
        let input = QueuedInput::builder(&id("other"), "a").key("k").build().unwrap();
        queue.remove(queue.enqueue(input).unwrap().uuid()).unwrap();
        queue.pause(id("other")).unwrap();
    }
    for sql in [
        "SELECT uuid || state || reason || priority FROM midturn_history",
        "SELECT pending || pause_reason FROM midturn_contexts",
    ] {
        let (postgres, sqlite) = shown(&format!("{sql} WHERE context_id = 'other'"));
        assert!(postgres == sqlite && postgres.len() == 1);
    }

    server.client().batch_execute("DELETE FROM midturn_inputs WHERE priority > 0").unwrap();
    assert_eq!((new.size().unwrap(), new.check().unwrap()), (expected.len().div_ceil(3) as u64, vec![]));
}

include!("../fixtures/move_input.rs");

#[test]
fn the_docs_show_the_code_that_is_tested() {
    assert!(include_str!("../../docs/postgres.md").contains(include_str!("../fixtures/move_input.rs")));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_async_wrappers_keep_it_off_the_runtime_even_at_shutdown() -> midturn::Result<()> {
    let ((server, queue), filter) = (start(), main_filter());
    let queue = midturn::tokio::MessageQueueManager::from(queue);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let both =
        async { tokio::try_join!(queue.wait_and_claim(&filter, Priority::Next, PATIENCE), queue.enqueue(input("a"))) };
    let (held, _) = runtime.block_on(both)?;
    runtime.spawn(async move {
        let _last_handles = (held, queue);
        std::future::pending::<()>().await
    });
    drop(runtime);
    assert_eq!(column(&server, "SELECT text || failures FROM midturn_pending"), ["a0"]);
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_input_whose_sql_always_fails_backs_off_and_is_given_up() -> midturn::Result<()> {
    let (server, clock) = (Server::start(), midturn::testing::ManualClock::new());
    let queue = MessageQueueManager::builder().reap_every(None).clock(clock.clone()).build(server.repository())?;
    let table =
        "CREATE TABLE saved (text text UNIQUE DEFERRABLE INITIALLY DEFERRED); INSERT INTO saved VALUES ('twice')";
    server.client().batch_execute(table).unwrap();
    // The server refuses the first at once, and the second only at the commit.
    for text in ["nul\0", "twice"] {
        let uuid = put(&queue, &format!("{text} behind"))[0];
        for _ in 0..5 {
            let save = |db: &mut Client| db.execute("INSERT INTO saved VALUES ($1)", &[&text]);
            assert!(matches!(claim(&queue).ack_with(save), Err(Error::AckWith(_))), "{text}");
            assert!(queue.status(uuid)?.unwrap().state == midturn::State::Dead || claim(&queue).is_empty());
            clock.advance(Duration::from_secs(1000));
        }
        assert_eq!(queue.status(uuid)?.unwrap().state, midturn::State::Dead);
        assert_eq!(texts(&queue.drain_for_injection(&main_filter(), Priority::Next)?), ["behind"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_view_says_why_a_context_waits() {
    let (server, queue) = start();
    crate::shell::check_wait_reasons(&queue, |sql| column(&server, sql));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_works_where_every_table_is_published_for_replication() -> midturn::Result<()> {
    let server = Server::start();
    server.client().batch_execute("CREATE PUBLICATION everything FOR ALL TABLES").unwrap();
    let queue = open(&server);
    queue.update_policy(|policy| policy.retention = Duration::ZERO)?;
    put(&queue, "a");
    claim(&queue).ack()?;
    assert_eq!(queue.reap()?.pruned, 1);
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn it_takes_the_common_settings_of_libpq_that_the_driver_lacks() {
    let server = Server::start();
    let connect = |settings: &str| PostgresRepository::connect(&format!("{}?{settings}", server.url()));
    let settings = "target_session_attrs=primary&keepalives_count=3&client_encoding=utf-8&sslcompression=0";
    let _repository = connect(&format!("{settings}&fallback_application_name=agent")).unwrap();
    assert_eq!(server.column("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'agent'"), ["1"]);
    for key in ["client_encoding", "krbsrvname", "replication"] {
        assert!(connect(&format!("{key}=latin1")).unwrap_err().to_string().contains(key));
    }
}
