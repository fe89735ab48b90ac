//! Hosts that hang or refuse, and what the errors say.

use std::net::TcpListener;

use midturn::postgres::Client;
use midturn::postgres::error::SqlState;
use midturn::{Error, MessageQueueManager, PostgresRepository};

use super::certificates::Certificates;
use super::proxy::Proxy;
use super::{expect, url_of_ports};
use crate::support::*;

fn open(url: &str) -> MessageQueueManager {
    MessageQueueManager::builder().reap_every(None).build(PostgresRepository::connect(url).unwrap()).unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_host_that_hangs_is_passed_over_and_not_tried_first_again() {
    let server = Server::start();
    let hanging = Proxy::to(&server);
    hanging.cut_after(0);
    let queue = open(&url_of_ports(&[hanging.port, server.port], "connect_timeout=2"));
    put(&queue, "a");
    // Claiming opens another connection.
    claim(&queue).ack().unwrap();
    assert_eq!(hanging.connections(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_queue_follows_the_host_that_takes_writes_but_stops_at_a_refused_login() {
    let (first, second) = (Server::start(), Server::start());
    let url = url_of_ports(&[first.port, second.port], "target_session_attrs=read-write");
    let queue = open(&url);
    put(&queue, "a");
    drop(open(&second.url()));
    first.restart_with("default_transaction_read_only = on");
    assert_eq!(eventually(|| queue.size().ok()), 0);

    first.client().batch_execute("BEGIN READ WRITE; ALTER ROLE midturn PASSWORD 'other'; COMMIT").unwrap();
    expect(&url, &[], "password authentication failed");
    first.crash();
    expect(&url, &[], "plain");
    second.crash();
    for port in [first.port, second.port] {
        expect(&url, &[], &format!("{port}: error connecting to server: Connection refused"));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_link_that_is_cut_in_the_handshake_or_the_login_times_out() {
    let server = Server::start();
    Certificates::new().serve(&server, "server", "");
    for (mode, answers) in [("prefer", 1), ("require", 2), ("disable", 1)] {
        let proxy = Proxy::to(&server);
        proxy.cut_after(answers);
        expect(&url_of_ports(&[proxy.port], "connect_timeout=1"), &[("PGSSLMODE", mode)], "did not answer");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn attempts_on_a_silent_server_leak_no_thread_and_no_descriptor() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url_of_ports(&[silent.local_addr().unwrap().port()], "connect_timeout=1");
    assert!(finish(&mut super::client("leak", &url), b"").ok().contains("did not answer"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn errors_keep_their_sqlstate_and_show_no_password_and_no_text() {
    let server = Server::start();
    let check = |error: Error, code: SqlState| {
        let shown = format!("{error} {error:?}");
        let error = anyhow::Error::from(error);
        let shown = format!("{shown} {error:#}");
        assert!(shown.contains(code.code()) && !shown.contains("horse"), "{shown}");
        let source = error.chain().find_map(|cause| cause.downcast_ref::<midturn::postgres::Error>());
        assert_eq!(source.unwrap().code(), Some(&code));
    };
    check(PostgresRepository::connect(&server.url().replace("battery", "x")).unwrap_err(), SqlState::INVALID_PASSWORD);

    // The detail of a violated constraint quotes the row.
    let queue = open(&server.url());
    server.client().batch_execute("ALTER TABLE midturn_inputs ADD CHECK (false)").unwrap();
    let refused = midturn::QueuedInput::builder(&id("horse"), "horse").build().unwrap();
    check(queue.enqueue(refused).unwrap_err(), SqlState::CHECK_VIOLATION);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_on_a_cut_link_times_out_and_the_next_one_reconnects() {
    let server = Server::start();
    Certificates::new().serve(&server, "server", "");
    let proxy = Proxy::to(&server);
    let queue = open(&url_of_ports(&[proxy.port], "sslmode=require"));
    put(&queue, "a");
    claim(&queue).ack().unwrap();
    let calls = std::thread::spawn(move || {
        proxy.cut_after(0);
        let error = queue.enqueue(input("b")).unwrap_err();
        assert!(error.to_string().contains("did not answer"), "{error}");
        proxy.cut_after(usize::MAX);
        put(&queue, "c");
        proxy.cut_after(0);
        drop(queue);
    });
    eventually(|| calls.is_finished().then_some(()));
    calls.join().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_session_is_ended_on_the_server_unless_a_pooler_has_reset_it_for_another_client() {
    let is_spared = |between_clients: &str| {
        let server = Server::start();
        let proxy = Proxy::to(&server);
        let queue = open(&url_of_ports(&[proxy.port], "sslmode=disable"));
        let sql = format!("SELECT pg_backend_pid(), {between_clients}");
        let pid =
            queue.transaction().commit_with(|db: &mut Client| db.query_one(&sql, &[])).unwrap().0.get::<_, i32>(0);
        proxy.cut_after(0);
        queue.enqueue(input("a")).unwrap_err();
        proxy.cut_after(usize::MAX);
        put(&queue, "b");
        server.column("SELECT pid FROM pg_stat_activity").contains(&pid.to_string())
    };
    std::thread::scope(|scope| {
        let reset = scope.spawn(|| is_spared("pg_advisory_unlock_all()"));
        assert_eq!([is_spared("NULL"), reset.join().unwrap()], [false, true]);
    });
}
