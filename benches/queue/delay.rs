//! A TCP proxy on loopback that stands in for a network's latency.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Gives a port that leads to `server_port`, with at least `delay` added to each round trip.
pub fn proxy(server_port: u16, delay: Duration) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming() {
            let (client, server) = (client.unwrap(), TcpStream::connect(("127.0.0.1", server_port)).unwrap());
            thread::spawn(move || relay(&client, &server, delay));
        }
    });
    port
}

/// Holds back only the requests. Each is timed from its own arrival, so pipelined ones wait together.
fn relay(mut client: &TcpStream, mut server: &TcpStream, delay: Duration) {
    client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
    let (sender, requests) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = io::copy(&mut server, &mut client);
            let _ = client.shutdown(Shutdown::Both);
        });
        scope.spawn(move || {
            let _ = requests.into_iter().try_for_each(|(due, bytes)| {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                server.write_all(&bytes)
            });
            let _ = server.shutdown(Shutdown::Both);
        });
        let mut buffer = [0; 16 * 1024];
        while let Ok(length @ 1..) = client.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
        drop(sender);
    });
}
