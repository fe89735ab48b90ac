//! The network between the browser and the server, as a proxy on loopback. It also keeps the page's
//! address the same when the server comes back on another port.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// Connections are closed.
    Down,
    /// Nothing gets through, and nothing is closed.
    Silent,
    /// Requests arrive, and their connections close in place of the replies. WebSockets work.
    LosesReplies,
    /// Requests get their replies, and a WebSocket closes in place of whatever it carries to the page.
    LosesUpdates,
    /// The server gets everything, and a connection closes in place of whatever it sends to the page.
    LosesRepliesAndUpdates,
}

#[derive(Default)]
struct State {
    server_port: u16,
    fault: Fault,
    clients: Vec<TcpStream>,
}

pub struct Link {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Link {
    pub fn new() -> Self {
        let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let link = Self { url: format!("http://{}", listener.local_addr().unwrap()), state: state.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || relay(&client, &state));
            }
        });
        link
    }

    /// Passes new connections to this port. With 0 it closes them.
    pub fn lead_to(&self, port: u16) {
        self.state.lock().unwrap().server_port = port;
    }

    pub fn set(&self, fault: Fault) {
        let mut state = self.state.lock().unwrap();
        state.fault = fault;
        if fault == Fault::Down {
            state.clients.drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
        }
    }
}

fn relay(client: &TcpStream, state: &Mutex<State>) {
    let server = {
        let mut state = state.lock().unwrap();
        let is_up = state.fault != Fault::Down && state.server_port != 0;
        let Some(Ok(server)) = is_up.then(|| TcpStream::connect(("127.0.0.1", state.server_port))) else { return };
        state.clients.push(client.try_clone().unwrap());
        server
    };
    thread::scope(|scope| {
        scope.spawn(|| copy(client, &server, false, state));
        copy(&server, client, true, state);
    });
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, is_to_page: bool, state: &Mutex<State>) {
    let mut buffer = [0; 16 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let fault = state.lock().unwrap().fault;
        match fault {
            Fault::LosesReplies if buffer[..length].starts_with(b"HTTP/1.1 200") => break,
            Fault::LosesUpdates if is_to_page && !buffer[..length].starts_with(b"HTTP/1.1 200") => break,
            Fault::LosesRepliesAndUpdates if is_to_page => break,
            Fault::Silent => {}
            _ => drop(to.write_all(&buffer[..length])),
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}
