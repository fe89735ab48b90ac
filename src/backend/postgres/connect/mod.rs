//! Making connections, and errors that name their cause but never the password.

use std::error::Error as _;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use postgres::config::Host;
use postgres::error::SqlState;
use postgres::tls::{MakeTlsConnect, TlsConnect};
use postgres::{Client, Config, NoTls, Socket};

use crate::error::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

type Dial = dyn Fn(&Config) -> Result<Client, postgres::Error> + Send + Sync;

#[derive(Clone)]
pub struct Connector {
    config: Arc<Config>,
    dial: Arc<Dial>,
}

/// The parser's own message can quote part of a password, and so can a host or database name that
/// an unescaped one has spilled into.
fn parse(url: &str) -> Result<Config> {
    let is_sound = |config: &Config| {
        !config.get_dbname().is_some_and(|name| name.contains('@'))
            && !config.get_hosts().iter().any(|host| matches!(host, Host::Tcp(name) if name.contains('@')))
    };
    url.parse().ok().filter(is_sound).ok_or_else(|| {
        Error::Invalid(
            "the connection string is neither a postgresql:// URL nor key=value pairs; special characters \
             in a password must be percent-encoded or quoted"
                .into(),
        )
    })
}

impl Connector {
    pub fn from_url(url: &str) -> Result<Self> {
        Ok(Self::with_tls(parse(url)?, NoTls))
    }

    pub fn with_tls<T>(config: Config, tls: T) -> Self
    where
        T: MakeTlsConnect<Socket> + Clone + Send + Sync + 'static,
        T::TlsConnect: Send,
        T::Stream: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        Self::new(config, move |config| config.connect(tls.clone()))
    }

    fn new(
        mut config: Config,
        dial: impl Fn(&Config) -> Result<Client, postgres::Error> + Send + Sync + 'static,
    ) -> Self {
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_keepalives_interval().is_none() {
            config
                .keepalives_idle(Duration::from_secs(10))
                .keepalives_interval(Duration::from_secs(5))
                .keepalives_retries(3);
        }
        if config.get_tcp_user_timeout().is_none() {
            config.tcp_user_timeout(Duration::from_secs(25));
        }
        if config.get_application_name().is_none() {
            config.application_name("midturn");
        }
        Self { config: Arc::new(config), dial: Arc::new(dial) }
    }

    pub fn connect(&self) -> Result<Client> {
        // The crate's own timeout does not cover a server that accepts and then says nothing.
        let (sender, answer) = mpsc::channel();
        let Self { config, dial } = self.clone();
        let connect = move || {
            let client = dial(&config);
            drop(sender.send(client));
        };
        std::thread::Builder::new().name("midturn-connect".into()).spawn(connect).map_err(Error::storage)?;

        let each = self.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        let timeout = each.saturating_mul(self.config.get_hosts().len().max(1) as u32);
        let reason = match answer.recv_timeout(timeout) {
            Ok(Ok(client)) => return Ok(client),
            Ok(Err(error)) => describe(&error),
            Err(_) => format!("the server did not answer within {timeout:?}"),
        };
        Err(Error::Open { location: self.location(), reason, source: None })
    }

    pub fn location(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            #[cfg(unix)]
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => self.config.get_hostaddrs().first().map(ToString::to_string).unwrap_or_default(),
        };
        format!("PostgreSQL at {host}:{}", self.config.get_ports().first().unwrap_or(&5432))
    }
}

/// Leaves out a server error's detail, which can quote a row and so a person's text.
fn describe(error: &postgres::Error) -> String {
    match (error.as_db_error(), error.source()) {
        (Some(error), _) => format!("{} (SQLSTATE {})", error.message(), error.code().code()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

pub fn translate(error: postgres::Error) -> Error {
    match error.code() {
        Some(&SqlState::LOCK_NOT_AVAILABLE) => Error::Busy,
        Some(&SqlState::DISK_FULL) => Error::DiskFull,
        _ => Error::storage(format!("PostgreSQL: {}", describe(&error))),
    }
}
