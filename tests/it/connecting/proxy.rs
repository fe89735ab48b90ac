//! A TCP proxy on loopback that can fall silent, as a cut link does: it closes nothing.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use crate::support::{Server, eventually};

pub struct Proxy {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    connections: AtomicUsize,
    is_holding: AtomicBool,
    /// How many more reads of the server's are passed on.
    answers_left: AtomicUsize,
}

impl Proxy {
    pub fn to(server: &Server) -> Self {
        let (listener, server_port) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.port);
        let state = Arc::new(State { answers_left: usize::MAX.into(), ..State::default() });
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                state.connections.fetch_add(1, SeqCst);
                eventually(|| (!state.is_holding.load(SeqCst)).then_some(()));
                let (server, state) = (TcpStream::connect(("127.0.0.1", server_port)).unwrap(), state.clone());
                thread::spawn(move || {
                    let may_answer =
                        || state.answers_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
                    thread::scope(|scope| {
                        scope.spawn(|| copy(&server, &client, may_answer));
                        copy(&client, &server, || state.answers_left.load(SeqCst) > 0);
                    })
                });
            }
        });
        proxy
    }

    /// How many clients have connected so far.
    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    pub fn hold_new_connections(&self, is_holding: bool) {
        self.state.is_holding.store(is_holding, SeqCst);
    }

    /// After this many more answers, whatever either side sends is lost.
    pub fn cut_after(&self, answers: usize) {
        self.state.answers_left.store(answers, SeqCst);
    }
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, is_whole: impl Fn() -> bool) {
    to.set_nodelay(true).unwrap();
    let mut buffer = [0; 16 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if !is_whole() {
            // What has been cut stays cut, and open.
            return drop(std::io::copy(&mut from, &mut std::io::sink()));
        }
        let _ = to.write_all(&buffer[..length]);
    }
    if is_whole() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
