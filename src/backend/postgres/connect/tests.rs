//! Deadlines, against a socket that accepts the login and then misbehaves.

use std::error::Error as _;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::*;

const READY: &[u8] = b"Z\0\0\0\x05I";

/// A link, and the far end of it, which has accepted the login and does nothing more.
fn connect() -> (Link, TcpStream) {
    connect_after(Config::new(), Duration::from_secs(60))
}

/// As [`connect`], after trying the hosts in `config`.
fn connect_after(mut config: Config, within: Duration) -> (Link, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    config.host("127.0.0.1").port(listener.local_addr().unwrap().port()).user("midturn");
    let server = thread::spawn(move || {
        let (mut server, _) = listener.accept().unwrap();
        assert_ne!(server.read(&mut [0; 1024]).unwrap(), 0);
        server.write_all(&[b"R\0\0\0\x08\0\0\0\0", READY].concat()).unwrap();
        server
    });
    let link = Connector::with_tls(config, NoTls).connect_by(Instant::now() + within);
    (link.unwrap(), server.join().unwrap())
}

#[test]
fn a_read_or_a_write_that_waits_at_the_deadline_closes_the_connection() {
    // The longer query does not fit into the sockets' buffers.
    for length in [1, 32 << 20] {
        let (mut link, mut server) = connect();
        link.set_deadline(Some(Instant::now() + Duration::from_millis(100)));
        let error = link.client.batch_execute(&" ".repeat(length)).unwrap_err();
        assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
        io::copy(&mut server, &mut io::sink()).unwrap();
        link.set_deadline(None);
        assert!(link.client.is_closed() && link.client.batch_execute("").is_err());
    }
}

#[test]
fn a_deadline_that_passed_while_nothing_waited_does_no_harm() {
    let (mut link, mut server) = connect();
    thread::spawn(move || while server.read(&mut [0; 64]).is_ok_and(|n| n > 0) && server.write(READY).is_ok() {});
    for next in [Some(Instant::now() + Duration::from_secs(60)), None] {
        link.set_deadline(Some(Instant::now() + Duration::from_secs(60)));
        link.client.batch_execute("").unwrap();
        link.set_deadline(Some(Instant::now()));
        thread::sleep(Duration::from_millis(10));
        link.set_deadline(next);
        link.client.batch_execute("").unwrap();
    }
}

#[test]
fn dropping_a_link_says_goodbye_but_does_not_wait_for_a_dead_server() {
    let (link, mut server) = connect();
    drop(link);
    let mut goodbye = Vec::new();
    server.read_to_end(&mut goodbye).unwrap();
    assert_eq!(goodbye, b"X\0\0\0\x04");

    let (mut link, _server) = connect();
    link.client.is_valid(Duration::from_millis(1)).unwrap_err();
    drop(link);
}

#[test]
fn a_silent_host_leaves_time_for_the_next() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut config = Config::new();
    config.host("127.0.0.1").port(silent.local_addr().unwrap().port()).connect_timeout(Duration::MAX);
    connect_after(config, Duration::from_secs(4));
}
