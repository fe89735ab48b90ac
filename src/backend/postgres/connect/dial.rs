//! One attempt to connect to one address.
//!
//! The driver's blocking client has no time-outs, and takes a stream from outside only through a
//! TLS connector. So the driver is always told to start TLS at once, which makes it hand its socket
//! to [`Negotiator`]. That asks the server for TLS, or not, and gives back a [`Stream`] with a deadline.

use std::error::Error as _;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use postgres::config::{SslMode, SslNegotiation};
use postgres::tls::{MakeTlsConnect, TlsConnect};
use postgres::{Config, Socket};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::fork::{self, Canary};
use super::hosts::Address;
use super::link::{Deadline, Link, Stream, Transport, timed_out};
use crate::error::BoxError;

/// The message's length, and the code that asks for TLS.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// How often to connect again because the process forked meanwhile.
const FORK_RETRIES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Encryption {
    Off,
    IfOffered,
    Required,
    /// Required, and started without asking, which PostgreSQL 17 and later understand.
    Direct,
}

/// Why the negotiation failed. The driver wraps each of these as a TLS error.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the TLS handshake failed: {0}")]
    Handshake(#[source] BoxError),
    #[error("the server does not offer TLS, which sslmode requires")]
    NotOffered,
    #[error("the server's first answer was not that of a PostgreSQL that takes connections")]
    Unexpected,
    #[error("{0}")]
    Io(#[from] io::Error),
}

impl Failure {
    pub fn behind(error: &postgres::Error) -> Option<&Self> {
        error.source()?.downcast_ref()
    }
}

type BoxFuture<T> = Pin<Box<dyn Future<Output = Result<T, Failure>> + Send>>;

pub type Handshake = Box<dyn FnOnce(Socket) -> BoxFuture<Transport> + Send>;

/// Prepares a handshake with the host `name`, through any TLS connector.
pub fn handshake<T>(mut tls: T, name: &str) -> Result<Handshake, BoxError>
where
    T: MakeTlsConnect<Socket> + 'static,
    T::TlsConnect: Send,
    T::Stream: Send,
    <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
{
    let tls = tls.make_tls_connect(name).map_err(Into::into)?;
    Ok(Box::new(|socket| {
        Box::pin(async {
            let stream = tls.connect(socket).await.map_err(|error| Failure::Handshake(error.into()))?;
            Ok(Transport::Tls(Box::new(stream)))
        })
    }))
}

/// Connects and logs in by `deadline`, on this thread. The link still has that deadline.
pub fn dial(
    common: &Config,
    address: &Address,
    encryption: Encryption,
    make_handshake: &dyn Fn() -> Result<Handshake, BoxError>,
    deadline: Instant,
) -> Result<Link, BoxError> {
    let mut retries = 0..FORK_RETRIES;
    loop {
        let handshake = (encryption != Encryption::Off).then(make_handshake).transpose()?;
        let (canary, watch) = fork::canary()?;
        let (link_deadline, descriptor) = (Deadline::new(deadline), Arc::new(OnceLock::new()));
        let negotiator = Negotiator {
            address: address.clone(),
            encryption,
            handshake,
            deadline,
            link_deadline: link_deadline.clone(),
            descriptor: descriptor.clone(),
            canary,
        };
        let link = Link::new(connect(common, negotiator)?, link_deadline, descriptor.get().copied().flatten());
        if !watch.has_forked() || retries.next().is_none() {
            return Ok(link);
        }
    }
}

fn connect(common: &Config, negotiator: Negotiator) -> Result<postgres::Client, BoxError> {
    let (target, _stand_in) = match negotiator.address {
        Address::Tcp(address) => (address, None::<std::net::TcpListener>),
        // The driver hands over no Unix socket. It is led to a listener that never accepts, and the
        // negotiator drops that connection for the real one.
        #[cfg(unix)]
        Address::Unix(_) => {
            let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
            (listener.local_addr()?, Some(listener))
        }
    };
    let mut config = common.clone();
    config
        .host(&target.ip().to_string())
        .port(target.port())
        .connect_timeout(negotiator.deadline.checked_duration_since(Instant::now()).ok_or_else(timed_out)?)
        .ssl_mode(SslMode::Require)
        .ssl_negotiation(SslNegotiation::Direct);
    let connected = catch_unwind(AssertUnwindSafe(|| config.connect(Once(Some(negotiator)))));
    Ok(connected
        .map_err(|_| "the driver cannot start: there are no descriptors left, or this thread runs async code")??)
}

struct Negotiator {
    address: Address,
    encryption: Encryption,
    handshake: Option<Handshake>,
    deadline: Instant,
    link_deadline: Deadline,
    descriptor: Arc<OnceLock<Option<i32>>>,
    canary: Canary,
}

impl Negotiator {
    async fn negotiate(self, mut socket: Socket) -> Result<Stream, Failure> {
        let uses_tls = starts_tls(&mut socket, self.encryption).await?;
        let (descriptor, transport) = match (self.address, self.handshake) {
            #[cfg(unix)]
            (Address::Unix(path), _) => {
                let socket = tokio::net::UnixStream::connect(path).await?;
                (Some(std::os::fd::AsRawFd::as_raw_fd(&socket)), Transport::Plain(Box::new(socket)))
            }
            (_, Some(handshake)) if uses_tls => (fork::descriptor(&socket), handshake(socket).await?),
            _ => (fork::descriptor(&socket), Transport::Plain(Box::new(socket))),
        };
        self.descriptor.get_or_init(|| descriptor);
        let stream = Stream::new(fork::unshare(transport, descriptor)?, self.link_deadline);
        drop(self.canary);
        Ok(stream)
    }
}

/// Reads one byte only, so that nothing sent in plain text can pass for part of the TLS session.
async fn starts_tls(socket: &mut Socket, encryption: Encryption) -> Result<bool, Failure> {
    match encryption {
        Encryption::Off => return Ok(false),
        Encryption::Direct => return Ok(true),
        Encryption::IfOffered | Encryption::Required => socket.write_all(&SSL_REQUEST).await?,
    }
    match socket.read_u8().await? {
        b'S' => Ok(true),
        b'N' if encryption == Encryption::IfOffered => Ok(false),
        b'N' => Err(Failure::NotOffered),
        _ => Err(Failure::Unexpected),
    }
}

impl TlsConnect<Socket> for Negotiator {
    type Stream = Stream;
    type Error = Failure;
    type Future = BoxFuture<Stream>;

    fn connect(self, socket: Socket) -> Self::Future {
        let negotiation = tokio::time::timeout_at(self.deadline.into(), self.negotiate(socket));
        Box::pin(async { negotiation.await.map_err(|_| timed_out())? })
    }
}

/// Gives the driver its one negotiator. The driver has one address, so it asks only once.
struct Once(Option<Negotiator>);

impl MakeTlsConnect<Socket> for Once {
    type Stream = Stream;
    type TlsConnect = Negotiator;
    type Error = &'static str;

    fn make_tls_connect(&mut self, _: &str) -> Result<Negotiator, Self::Error> {
        self.0.take().ok_or("the driver connected twice")
    }
}
