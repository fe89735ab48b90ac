//! A connection whose reads and writes end at a deadline.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use postgres::Client;
use postgres::tls::{ChannelBinding, TlsStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

use super::fork::Numbered;
use crate::sync::lock;
use crate::sys::fork::{Process, Unshared};

/// How long a dropped link waits for answers that are still due, before it closes without them.
const CLOSING: Duration = Duration::from_millis(100);

/// A client, and control over how long it waits for the server.
pub struct Link {
    /// This is dropped before `client`, whose own drop would wait for the server without limit.
    closer: Closer,
    pub client: Client,
}

impl Link {
    pub(super) fn new(client: Client, deadline: Deadline) -> Self {
        Self { closer: Closer(deadline), client }
    }

    /// While a deadline is set, a read or write that is waiting at or after it fails with
    /// [`io::ErrorKind::TimedOut`], and closes the connection. A wait for notifications is a read too.
    pub fn set_deadline(&self, deadline: Option<Instant>) {
        self.closer.0.set(deadline);
    }

    pub(super) fn into_client(self) -> Client {
        let deadline = self.closer.0.clone();
        drop(self.closer);
        deadline.set(None);
        self.client
    }
}

struct Closer(Deadline);

impl Drop for Closer {
    fn drop(&mut self) {
        self.0.set(Some(Instant::now() + CLOSING));
    }
}

/// The deadline that a link shares with its stream, which the driver owns.
#[derive(Clone)]
pub struct Deadline(Arc<Mutex<Option<Instant>>>);

impl Deadline {
    pub fn new(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(Some(deadline))))
    }

    fn set(&self, deadline: Option<Instant>) {
        *lock(&self.0) = deadline;
    }
}

pub fn timed_out() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "the server did not answer in time")
}

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub trait TlsIo: Io + TlsStream {}
impl<T: Io + TlsStream> TlsIo for T {}

pub enum Transport {
    Plain(Box<dyn Io>),
    Tls(Box<dyn TlsIo>),
}

/// What the driver reads and writes.
pub struct Stream {
    /// This is `None` once a deadline has passed. Closing at once lets the server free its locks.
    socket: Option<Unshared<Numbered>>,
    deadline: Deadline,
    timer: Pin<Box<Sleep>>,
    process: Process,
}

impl Stream {
    /// Must be called in the driver's runtime, which runs the timer.
    pub fn new(socket: Unshared<Numbered>, deadline: Deadline) -> Self {
        let timer = Box::pin(tokio::time::sleep(Duration::ZERO));
        Self { socket: Some(socket), deadline, timer, process: Process::current() }
    }

    fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        operation: impl FnOnce(Pin<&mut dyn Io>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        // A child shares the runtime's event queue, so by waiting it would take its parent's events.
        if self.process.is_parent() {
            return Poll::Ready(Err(io::Error::other("the connection belongs to the parent process")));
        }
        let io: &mut dyn Io = match self.socket.as_mut().map(|socket| &mut socket.transport) {
            Some(Transport::Plain(io)) => &mut **io,
            Some(Transport::Tls(io)) => &mut **io,
            None => return Poll::Ready(Err(timed_out())),
        };
        let polled = operation(Pin::new(io), cx);
        if polled.is_pending() && self.is_overdue(cx) {
            self.socket = None;
            return Poll::Ready(Err(timed_out()));
        }
        polled
    }

    /// If the deadline is still ahead, arranges to wake the task at it.
    fn is_overdue(&mut self, cx: &mut Context<'_>) -> bool {
        let Some(deadline) = *lock(&self.deadline.0) else { return false };
        if self.timer.deadline() != deadline.into() {
            self.timer.as_mut().reset(deadline.into());
        }
        self.timer.as_mut().poll(cx).is_ready()
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll(cx, |io, cx| io.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().poll(cx, |io, cx| io.poll_write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll(cx, |io, cx| io.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().poll(cx, |io, cx| io.poll_shutdown(cx))
    }
}

impl TlsStream for Stream {
    fn channel_binding(&self) -> ChannelBinding {
        match self.socket.as_ref().map(|socket| &socket.transport) {
            Some(Transport::Tls(tls)) => tls.channel_binding(),
            _ => ChannelBinding::none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};
    use std::thread;

    use super::super::Connector;
    use super::*;

    const READY: &[u8] = b"Z\0\0\0\x05I";

    /// A link, and the far end of it, which has accepted the login and does nothing more.
    fn connect() -> (Link, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut config = postgres::Config::new();
        config.host("127.0.0.1").port(listener.local_addr().unwrap().port()).user("midturn");
        let server = thread::spawn(move || {
            let (mut server, _) = listener.accept().unwrap();
            assert_ne!(server.read(&mut [0; 1024]).unwrap(), 0);
            server.write_all(&[b"R\0\0\0\x08\0\0\0\0", READY].concat()).unwrap();
            server
        });
        let link = Connector::with_tls(config, postgres::NoTls).connect_by(Instant::now() + Duration::from_secs(60));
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
}
