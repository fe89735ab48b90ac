//! Waking the tasks of an asyncio loop, from threads that never take the GIL.

use std::io::Write;
use std::mem::take;
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use pyo3::prelude::*;

use crate::lock;

struct Shared {
    /// The tokens of the calls that are to be polled again.
    woken: Mutex<Vec<u64>>,
    /// The loop watches the other end.
    socket: Socket,
}

#[pyclass(frozen, module = "midturn._native")]
pub struct Wakeups(Arc<Shared>);

#[pymethods]
impl Wakeups {
    /// It takes over the socket, which must not block.
    #[new]
    fn new(socket: RawSocket) -> Self {
        // SAFETY: the package has detached this socket from its Python object, so nothing else closes it.
        #[expect(unsafe_code)]
        let socket = unsafe {
            cfg_select! {
                windows => { std::os::windows::io::FromRawSocket::from_raw_socket(socket) }
                _ => { std::os::fd::FromRawFd::from_raw_fd(socket) }
            }
        };
        Self(Arc::new(Shared { woken: Mutex::default(), socket }))
    }

    fn take(&self) -> Vec<u64> {
        take(&mut lock(&self.0.woken))
    }
}

cfg_select! {
    windows => { use std::{net::TcpStream as Socket, os::windows::io::RawSocket}; }
    _ => { use std::os::{fd::RawFd as RawSocket, unix::net::UnixStream as Socket}; }
}

impl Wakeups {
    pub fn waker(&self, token: u64) -> Waker {
        Arc::new(Task(self.0.clone(), token)).into()
    }
}

struct Task(Arc<Shared>, u64);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        let mut woken = lock(&self.0.woken);
        woken.push(self.1);
        let is_first = woken.len() == 1;
        drop(woken);
        if is_first {
            // If this fails the loop has closed, or has unread bytes and will wake anyway.
            let _ = (&self.0.socket).write(&[0]);
        }
    }
}
