//! The PostgreSQL repository: a pool of sessions, one connection that holds the owner's lock, one
//! that listens for each topic and one that notifies.

mod cache;
mod codec;
mod connect;
mod notify;
mod read;
mod record;
mod schema;
mod search;
mod session;
mod transaction;
mod working_set;
mod write;

use std::fmt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use postgres::tls::{MakeTlsConnect, TlsConnect};
use postgres::{Config, Socket};

use self::cache::Cache;
use self::connect::Connector;
use self::notify::{Notifier, Worker};
use self::session::Session;
use self::transaction::Transaction;
use crate::backend::miscounted;
use crate::backend::pool::Pool;
use crate::error::{Error, Result};
use crate::repository::{Limits, MessageQueueRepository, OwnerId, ReadTx, Topic, Waker, WritePlan, WriteTx};
use crate::sync::lock;

const TIMEOUT: Duration = Duration::from_secs(10);

/// How many sessions the pool opens at most, and how many of them write at once.
const SESSIONS: u32 = 12;
const WRITERS: usize = 9;

/// A queue in a PostgreSQL database, for agents on several machines. Its tables go into the first
/// schema of the `search_path`.
///
/// It reconnects by itself. An owner whose connection is cut has lost its claims and turns.
///
/// Like the `postgres` crate under it, it may not be called on a thread of an async runtime; use
/// the wrappers of the `tokio` feature there.
pub struct PostgresRepository {
    connector: Connector,
    sessions: Pool<Session>,
    /// The owner, and the idle session whose advisory lock keeps it alive.
    owner: Mutex<Option<(OwnerId, Session)>>,
    /// The keys of the sessions that were lost in a write, which may yet commit.
    lost: Mutex<Vec<i64>>,
    cache: Mutex<Cache>,
    notifier: Notifier,
    listeners: Mutex<Vec<Worker<()>>>,
}

impl PostgresRepository {
    /// Connects as libpq does, with a URL or a `key=value` string and the `PG*` variables, and
    /// creates or migrates the tables.
    pub fn connect(url: &str) -> Result<Self> {
        Self::open(Connector::from_url(url)?, true)
    }

    /// As [`connect`](Self::connect), but it fails with [`Error::Open`] where there is no queue yet.
    pub fn connect_existing(url: &str) -> Result<Self> {
        Self::open(Connector::from_url(url)?, false)
    }

    /// As [`connect`](Self::connect), with your own configuration and TLS.
    pub fn connect_with<T>(config: Config, tls: T) -> Result<Self>
    where
        T: MakeTlsConnect<Socket> + Clone + Send + Sync + 'static,
        T::TlsConnect: Send,
        T::Stream: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        Self::open(Connector::with_tls(config, tls), true)
    }

    fn open(connector: Connector, creates: bool) -> Result<Self> {
        let mut session = Session::open(&connector, Instant::now() + TIMEOUT)?;
        if !creates && schema::version(&mut session)? == 0 {
            let reason = "it holds no queue in the first schema of the search_path".into();
            return Err(Error::Open { location: connector.location(), reason, source: None });
        }
        schema::migrate(&mut session)?;
        let (sessions, notifier) = (Pool::new(SESSIONS, TIMEOUT)?, Notifier::new(connector.clone()));
        *sessions.get()? = Some(session);
        let (owner, lost, cache, listeners) = Default::default();
        Ok(Self { connector, sessions, owner, lost, cache, notifier, listeners })
    }

    fn owner_id(&self) -> Option<OwnerId> {
        lock(&self.owner).as_ref().map(|(id, _)| *id)
    }

    /// Registers a new owner in place of `dead`, unless another write has just done so.
    fn replace_owner(&self, dead: Option<OwnerId>, deadline: Instant) -> Result<OwnerId> {
        let mut session = Session::open(&self.connector, deadline)?;
        let id = OwnerId(session.key);
        session.query("INSERT INTO midturn_owners VALUES ($1, $2)", &[&id.0, &i64::from(std::process::id())])?;
        let mut owner = lock(&self.owner);
        Ok(match &*owner {
            Some((living, _)) if Some(*living) != dead => *living,
            _ => owner.insert((id, session)).0,
        })
    }

    fn note_lost(&self, key: i64) {
        lock(&self.lost).push(key);
    }

    /// Ends the lost sessions on the server, so that a write which was reported as failed cannot
    /// commit after its caller has cleaned up.
    fn end_lost(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        let lost = lock(&self.lost).clone();
        if !lost.is_empty() {
            let sql = "SELECT pg_terminate_backend(pid, 1000) FROM pg_locks WHERE locktype = 'advisory' \
                       AND objsubid = 1 AND classid::bigint << 32 | objid::bigint = ANY ($1) AND pid <> pg_backend_pid()";
            if transaction.query(sql, &[&lost])?.iter().any(|ended| !ended.get::<_, bool>(0)) {
                return Err(Error::Busy);
            }
            lock(&self.lost).retain(|key| !lost.contains(key));
        }
        Ok(())
    }

    fn transact(&self, plan: Option<WritePlan>, work: impl FnOnce(&mut Transaction<'_>) -> Result<bool>) -> Result<()> {
        let (deadline, mut slot) = (plan.map_or(Instant::now() + TIMEOUT, |plan| plan.deadline), self.sessions.get()?);
        let mut transaction = Transaction::new(self, &mut slot, plan, deadline);
        let run = |transaction: &mut Transaction<'_>| {
            if plan.is_some() {
                self.end_lost(transaction)?;
            }
            if plan.is_none() || transaction.locks() {
                transaction.begin()?;
            }
            work(transaction)
        };
        let commits = run(&mut transaction);
        let ended = transaction.end(matches!(commits, Ok(true)));
        commits.and(ended)
    }
}

impl MessageQueueRepository for PostgresRepository {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTx)) -> Result<()> {
        self.transact(None, |transaction| {
            work(transaction);
            Ok(false)
        })
    }

    fn write(&self, plan: &WritePlan, work: &mut dyn FnMut(&mut dyn WriteTx) -> bool) -> Result<()> {
        self.transact(Some(*plan), |transaction| Ok(work(transaction)))
    }

    fn limits(&self) -> Limits {
        Limits { timeout: TIMEOUT, writers: WRITERS }
    }

    fn subscribe(&self, topic: Topic, on_change: Waker) -> Result<()> {
        lock(&self.listeners).push(notify::listen(self.connector.clone(), topic, on_change)?);
        Ok(())
    }

    fn publish_log(&self) -> Result<()> {
        let mut slot = self.sessions.get()?;
        loop {
            // No transaction is opened, so the statement commits by itself.
            let mut transaction = Transaction::new(self, &mut slot, None, Instant::now() + TIMEOUT);
            let has_more = transaction.one("SELECT midturn_publish_log()", &[]);
            if !transaction.end(false).and(has_more)?.get::<_, bool>(0) {
                return Ok(());
            }
        }
    }

    fn check(&self) -> Result<Vec<String>> {
        let mut problems = Vec::new();
        self.transact(None, |transaction| {
            let sql = miscounted!("midturn_context_rows", "midturn_policy");
            problems = transaction.without_deadline(|transaction| transaction.query(sql, &[]))?;
            Ok(false)
        })?;
        Ok(problems.iter().map(|row| row.get(0)).collect())
    }
}

impl Drop for PostgresRepository {
    fn drop(&mut self) {
        // The server would notice the closed connection only a moment later.
        if let Some((_, mut session)) = lock(&self.owner).take() {
            session.deadline = Some(Instant::now());
            let _ = session.batch("SELECT pg_advisory_unlock_all()");
        }
    }
}

impl fmt::Debug for PostgresRepository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresRepository").field("location", &self.connector.location()).finish_non_exhaustive()
    }
}
