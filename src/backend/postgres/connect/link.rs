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
    descriptor: Option<i32>,
}

impl Link {
    pub(super) fn new(client: Client, deadline: Deadline, descriptor: Option<i32>) -> Self {
        Self { closer: Closer(deadline), client, descriptor }
    }

    /// Whether the server has said nothing since its last answer, as it would if it had ended the session.
    pub fn is_quiet(&self) -> bool {
        !self.client.is_closed() && self.descriptor.is_some_and(crate::sys::socket::is_quiet)
    }

    /// While a deadline is set, a read or write that is waiting at or after it fails with
    /// [`io::ErrorKind::TimedOut`], and closes the connection. A wait for notifications is a read too.
    pub fn set_deadline(&self, deadline: Option<Instant>) {
        self.closer.0.set(deadline);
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
