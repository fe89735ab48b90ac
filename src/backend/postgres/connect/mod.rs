//! Connecting as libpq does: its connection strings and variables, its TLS modes, and its failover.

mod conninfo;
mod dial;
mod errors;
mod fork;
mod hosts;
mod link;
mod settings;
#[cfg(test)]
mod tests;
mod tls;
mod verify;

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use postgres::config::{SslMode, SslNegotiation};
use postgres::error::SqlState;
use postgres::tls::{MakeTlsConnect, TlsConnect};
use postgres::{Config, NoTls, Socket};

use self::dial::{Encryption, Failure, Handshake};
use self::errors::Failures;
pub use self::errors::translate;
use self::hosts::{Address, Endpoint};
pub use self::link::Link;
use self::settings::Settings;
use crate::error::{BoxError, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Prepares a TLS handshake with the host of this name.
type MakeHandshake = dyn Fn(&str) -> Result<Handshake, BoxError> + Send + Sync;

/// Makes connections to one database. Its clones share what they learn about the hosts.
#[derive(Clone)]
pub struct Connector(Arc<Inner>);

struct Inner {
    /// What is the same for every host.
    config: Config,
    endpoints: Vec<Endpoint>,
    last_good: AtomicUsize,
    connect_timeout: Duration,
    /// The ways to try on each address, in order.
    encryptions: &'static [Encryption],
    make_handshake: Box<MakeHandshake>,
}

impl Connector {
    /// Takes a URL or a `key=value` string, and what that leaves out from the `PG*` variables.
    pub fn from_url(url: &str) -> Result<Self> {
        let Settings { config, encryptions, tls } = Settings::read(url, |name| std::env::var_os(name))?;
        Ok(Self::new(&config, encryptions, Box::new(move |name| dial::handshake(tls.connector()?, name))))
    }

    /// Takes the driver's meaning of `sslmode`: a handshake that `tls` refuses is never followed
    /// by plain text. The environment is not read.
    pub fn with_tls<T>(config: Config, tls: T) -> Self
    where
        T: MakeTlsConnect<Socket> + Clone + Send + Sync + 'static,
        T::TlsConnect: Send,
        T::Stream: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        let encryptions: &[_] = match (config.get_ssl_mode(), config.get_ssl_negotiation()) {
            (SslMode::Disable, _) => &[Encryption::Off],
            (SslMode::Prefer, _) if TypeId::of::<T>() == TypeId::of::<NoTls>() => &[Encryption::Off],
            (_, SslNegotiation::Direct) => &[Encryption::Direct],
            (SslMode::Prefer, _) => &[Encryption::IfOffered],
            _ => &[Encryption::Required],
        };
        Self::new(&config, encryptions, Box::new(move |name| dial::handshake(tls.clone(), name)))
    }

    fn new(config: &Config, encryptions: &'static [Encryption], make_handshake: Box<MakeHandshake>) -> Self {
        Self(Arc::new(Inner {
            config: hosts::common_config(config),
            endpoints: hosts::endpoints(config),
            last_good: AtomicUsize::new(0),
            // The limit keeps a huge setting from overflowing an `Instant`.
            connect_timeout: config.get_connect_timeout().map_or(CONNECT_TIMEOUT, |&set| set.min(DAY)),
            encryptions,
            make_handshake,
        }))
    }

    /// Tries the hosts in turn, beginning with the one that last worked. Each gets its
    /// `connect_timeout`, but no more than an even share of the time left. The link has no deadline.
    pub fn connect_by(&self, deadline: Instant) -> Result<Link> {
        let Inner { endpoints, last_good, .. } = &*self.0;
        let mut order: Vec<_> = (0..endpoints.len()).collect();
        let first = last_good.load(Ordering::Relaxed);
        order.sort_by_key(|&index| index != first);

        let mut failures = Failures::default();
        for (tried, index) in order.into_iter().enumerate() {
            let share = even_share(deadline, endpoints.len() - tried);
            if let Some(link) = self.0.try_endpoint(&endpoints[index], share, &mut failures) {
                last_good.store(index, Ordering::Relaxed);
                link.set_deadline(None);
                return Ok(link);
            }
            if failures.is_login_refused() {
                break;
            }
        }
        Err(failures.into_error(self.location(), endpoints.len() > 1))
    }

    pub fn location(&self) -> String {
        let endpoints: Vec<_> = self.0.endpoints.iter().map(Endpoint::to_string).collect();
        if endpoints.is_empty() { "PostgreSQL".into() } else { format!("PostgreSQL at {}", endpoints.join(",")) }
    }
}

impl Inner {
    fn try_endpoint(&self, endpoint: &Endpoint, deadline: Instant, failures: &mut Failures) -> Option<Link> {
        let limit = |deadline: Instant| deadline.min(Instant::now() + self.connect_timeout);
        let addresses = endpoint.resolve(limit(deadline)).map_err(|error| failures.add(endpoint, error.into())).ok()?;
        for (tried, address) in addresses.iter().enumerate() {
            let deadline = limit(even_share(deadline, addresses.len() - tried));
            let link = self.try_address(endpoint, address, deadline, failures);
            if link.is_some() || failures.is_login_refused() {
                return link;
            }
        }
        None
    }

    fn try_address(
        &self,
        endpoint: &Endpoint,
        address: &Address,
        deadline: Instant,
        failures: &mut Failures,
    ) -> Option<Link> {
        // A server speaks no TLS on a Unix socket, so libpq ignores `sslmode` there.
        let encryptions = if matches!(address, Address::Tcp(_)) { self.encryptions } else { &[Encryption::Off] };
        for (tried, &encryption) in encryptions.iter().enumerate() {
            let make_handshake = || (self.make_handshake)(&endpoint.name());
            match dial::dial(&self.config, address, encryption, &make_handshake, deadline) {
                Ok(link) => {
                    if tried > 0 && encryption == Encryption::Off {
                        tracing::warn!(%endpoint, reason = failures.last_reason(), "connected without TLS");
                    }
                    return Some(link);
                }
                Err(error) => {
                    let try_the_other_way = depends_on_encryption(&error);
                    failures.add(endpoint, error);
                    if !try_the_other_way {
                        break;
                    }
                }
            }
        }
        None
    }
}

/// Whether the handshake failed, or `pg_hba.conf` has no line for this kind of connection.
fn depends_on_encryption(error: &BoxError) -> bool {
    error.downcast_ref::<postgres::Error>().is_some_and(|error| {
        error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
            || matches!(Failure::behind(error), Some(Failure::Handshake(_)))
    })
}

/// The deadline of the first of `attempts` that must all be over by `deadline`.
fn even_share(deadline: Instant, attempts: usize) -> Instant {
    let now = Instant::now();
    now + deadline.saturating_duration_since(now) / attempts as u32
}
