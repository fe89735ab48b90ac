//! The PostgreSQL repository: a pool of sessions, one connection that holds the owner's lock, and
//! one that listens.

mod codec;
mod connect;
mod notify;
mod read;
mod schema;
mod session;
mod write;

use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use postgres::tls::{MakeTlsConnect, TlsConnect};
use postgres::{Client, Config, Socket};

use self::connect::Connector;
use self::notify::Subscription;
use self::read::Tx;
use self::session::{Session, Slots};
use crate::backend::pool::Pool;
use crate::error::{Error, Result};
use crate::repository::{Commit, MessageQueueRepository, OwnerId, ReadTx, Waker, WritePlan, WriteTx};
use crate::sync::lock;

/// A queue in a PostgreSQL database, for agents on several machines. Its tables go into the first
/// schema of the `search_path`.
///
/// It reconnects by itself. An owner whose connection is cut has lost its claims and turns.
///
/// Like the `postgres` crate under it, it may not be called on a thread of an async runtime; use
/// the wrappers of the `tokio` feature there.
pub struct PostgresRepository {
    connector: Connector,
    sessions: Pool<Slots>,
    /// The owner, and the idle connection whose advisory lock keeps it alive.
    owner: Mutex<Option<(OwnerId, Client)>>,
    subscription: Mutex<Option<Subscription>>,
}

impl PostgresRepository {
    /// Connects without TLS, to a URL or a `key=value` string, and creates or migrates the tables.
    pub fn connect(url: &str) -> Result<Self> {
        Self::open(Connector::from_url(url)?)
    }

    /// As [`connect`](Self::connect), with your own configuration and TLS.
    pub fn connect_with<T>(config: Config, tls: T) -> Result<Self>
    where
        T: MakeTlsConnect<Socket> + Clone + Send + Sync + 'static,
        T::TlsConnect: Send,
        T::Stream: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        Self::open(Connector::with_tls(config, tls))
    }

    fn open(connector: Connector) -> Result<Self> {
        let repository = Self {
            connector,
            sessions: Pool::new(Slots, Duration::from_secs(30)),
            owner: Mutex::new(None),
            subscription: Mutex::new(None),
        };
        repository.transact("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE", |tx| {
            schema::migrate(&mut tx.session.client).map(|()| true)
        })?;
        Ok(repository)
    }

    fn transact(&self, begin: &str, work: impl FnOnce(&mut Tx<'_>) -> Result<bool>) -> Result<()> {
        let mut slot = self.sessions.get()?;
        // A pooled session may have died while idle. Nothing has happened yet, so use a new one.
        let mut session = match slot.take().map(|session| session.begin(begin)) {
            Some(Ok(session)) => session,
            Some(Err(Error::Busy)) => return Err(Error::Busy),
            _ => Session::open(&self.connector)?.begin(begin)?,
        };
        let commit = work(&mut Tx::new(self, &mut session));
        let ended = session.batch(if matches!(commit, Ok(true)) { "COMMIT" } else { "ROLLBACK" });
        *slot = ended.is_ok().then_some(session);
        match commit {
            Ok(true) => ended,
            // A connection that is gone has rolled back too.
            other => other.map(drop),
        }
    }
}

impl MessageQueueRepository for PostgresRepository {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTx)) -> Result<()> {
        self.transact("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", |tx| {
            work(tx);
            Ok(false)
        })
    }

    fn write(&self, plan: &WritePlan<'_>, work: &mut dyn FnMut(&mut dyn WriteTx) -> bool) -> Result<()> {
        // Locking the row also writes to the log, so even a commit with no change is flushed.
        let begin = "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SELECT FROM midturn_settings FOR UPDATE";
        let begin = match plan.commit {
            Commit::Durable => begin,
            Commit::Lazy => &format!("{begin}; SET LOCAL synchronous_commit = off"),
        };
        self.transact(begin, |tx| if work(tx) { tx.before_commit().map(|()| true) } else { Ok(false) })
    }

    fn subscribe(&self, on_change: Waker) -> Result<()> {
        *lock(&self.subscription) = Some(Subscription::start(self.connector.clone(), on_change)?);
        Ok(())
    }

    fn check(&self) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        self.transact("BEGIN READ ONLY", |tx| {
            problems = tx.session.query(crate::backend::MISCOUNTED, &[])?.iter().map(|row| row.get(0)).collect();
            Ok(false)
        })?;
        Ok(problems)
    }
}

impl Drop for PostgresRepository {
    fn drop(&mut self) {
        // The server would notice the closed connection only a moment later.
        if let Some((_, mut client)) = lock(&self.owner).take() {
            let _ = client.batch_execute("SELECT pg_advisory_unlock_all()");
        }
    }
}

impl fmt::Debug for PostgresRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresRepository").field("location", &self.connector.location()).finish_non_exhaustive()
    }
}
