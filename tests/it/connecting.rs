//! Connecting to PostgreSQL: settings, TLS, failover, cut links, forks and errors.

mod certificates;
mod failures;
mod proxy;
mod tls;

use std::process::Command;

use crate::support::*;

/// `test-client`, with none of this machine's variables or certificates.
fn client(role: &str, url: &str) -> Command {
    let mut command = example("test-client");
    command.args([role, url]).env_clear().env("HOME", "/nonexistent");
    command
}

/// Connects in a process of its own. That must report TLS's version, `plain` or an error that has `expected`.
#[track_caller]
fn expect(url: &str, variables: &[(&str, &str)], expected: &str) {
    let outcome = finish(client("describe", url).envs(variables.iter().copied()), b"").ok();
    let matches = match expected {
        "plain" | "TLSv1.2" | "TLSv1.3" => outcome.trim() == expected,
        _ => outcome.contains(expected),
    };
    assert!(matches && !outcome.contains("horse"), "{url} with {variables:?}: {outcome}");
}

fn url_of_ports(ports: &[u16], query: &str) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("postgresql://midturn:{PASSWORD}@{}/postgres?{query}", hosts.join(","))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn variables_fill_in_what_the_string_leaves_out() {
    let server = Server::start();
    let port = server.port.to_string();
    let all = [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "midturn"), ("PGPASSWORD", PASSWORD)];
    expect("dbname=postgres", &all, "plain");
    expect("postgresql://localhost/postgres", &all, "plain");
    expect("dbname=postgres password=wrong", &all, "password authentication failed");
    expect(&server.url(), &[("PGSSLMODE", "require")], "does not offer TLS");
    expect(&server.url(), &[("PGREQUIRESSL", "1")], "does not offer TLS");
    expect(&format!("{}?sslmode=prefer", server.url()), &[("PGSSLMODE", "require")], "plain");
    expect(&server.url(), &[("PGCHANNELBINDING", "require")], "did not use channel binding");
}

#[test]
fn a_setting_that_cannot_be_honoured_is_refused_by_name() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = |query| url_of_ports(&[silent.local_addr().unwrap().port()], query);
    for (query, refusal) in [
        ("sslmode=verify_full", "sslmode (or PGSSLMODE) must be one of"),
        ("sslmode=", "sslmode (or PGSSLMODE) must be one of"),
        ("sslmode=verify-full", "no root certificate"),
        ("sslmode=require&sslrootcert=/nonexistent/root.crt", "cannot read /nonexistent/root.crt"),
        ("sslmode=require&sslcrl=/nonexistent/root.crl", "no root certificate"),
        ("sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        ("sslnegotiation=direct", "needs sslmode=require"),
        ("gssencmode=require", "gssencmode"),
        ("sslcertmode=require", "sslcertmode"),
        ("channel_binding=horse", "channel_binding (or PGCHANNELBINDING) has an invalid value"),
        ("horse=battery", "unknown key"),
        ("port=1,2", "one for each host"),
    ] {
        expect(&url(query), &[], refusal);
    }
    for variable in ["PGREQUIREAUTH", "PGREQUIREPEER", "PGSERVICE", "PGSSLCRLDIR"] {
        expect(&url(""), &[(variable, "x")], &format!("{variable}) is not supported"));
    }
}

#[test]
#[cfg(unix)]
#[ignore = "needs PostgreSQL"]
fn a_unix_socket_needs_no_tls_and_has_a_deadline_too() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    expect(&format!("{} sslmode=verify-full", over_unix_socket(&server)), &[], "plain");
    let _silent = std::os::unix::net::UnixListener::bind(folder.path().join(".s.PGSQL.1")).unwrap();
    expect(&format!("host={} port=1 user=midturn connect_timeout=1", folder.path().display()), &[], "did not answer");
}

#[cfg(unix)]
fn over_unix_socket(server: &Server) -> String {
    let folder = server.data_folder().display().to_string();
    server.restart_with(&format!("unix_socket_directories = '{folder}'"));
    format!("host={folder} port={} user=midturn password={PASSWORD} dbname=postgres", server.port)
}

#[cfg(unix)]
mod forks {
    use midturn::{MessageQueueManager, PostgresRepository, Priority};

    use super::certificates::Certificates;
    use super::proxy::Proxy;
    use super::*;

    /// The forked child lives until `parent` is dropped, which closes their standard input.
    fn kill_and_take_over(server: &Server, mut parent: Process) {
        let queue = MessageQueueManager::new(PostgresRepository::connect(&server.url()).unwrap()).unwrap();
        assert!(claim(&queue).is_empty());
        parent.kill();
        let freed = queue.wait_and_claim(&main_filter(), Priority::Next, PATIENCE).unwrap();
        assert_eq!(texts(freed.inputs()), ["a"]);
        freed.ack().unwrap();
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn a_child_does_not_keep_its_killed_parents_claim() {
        let server = Server::start();
        Certificates::new().serve(&server, "server", "");
        let over_tcp = |query| url_of_ports(&[server.port], query);
        for url in [over_tcp("sslmode=disable"), over_tcp("sslmode=require"), over_unix_socket(&server)] {
            let mut parent = Process::start(&mut client("hold-and-fork", &url));
            parent.until("forked");
            kill_and_take_over(&server, parent);
        }
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn nor_does_a_child_that_was_forked_while_the_parent_connected() {
        let server = Server::start();
        let proxy = Proxy::to(&server);
        let mut parent =
            Process::start(&mut client("fork-while-connecting", &url_of_ports(&[proxy.port], "connect_timeout=60")));
        parent.until("open");
        let before = proxy.connections();
        proxy.hold_new_connections(true);
        parent.say("connect");
        eventually(|| (proxy.connections() > before).then_some(()));
        parent.say("fork");
        parent.until("forked");
        proxy.hold_new_connections(false);
        parent.until("held");
        kill_and_take_over(&server, parent);
    }
}
