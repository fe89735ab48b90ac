//! Telling other owners of changes, and hearing of theirs.
//!
//! A `NOTIFY` makes the server commit one transaction at a time, each with its own sync. So it is
//! sent afterwards, from a thread, in a transaction that has nothing to sync.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use postgres::fallible_iterator::FallibleIterator;

use super::connect::Connector;
use super::session::Session;
use crate::error::{Error, Result};
use crate::model::ContextId;
use crate::repository::{Topic, Waker};

/// How often the listener looks up to see whether it should stop, and tries to reconnect.
const TICK: Duration = Duration::from_millis(250);

/// Past this many contexts, one notification says that any may have changed.
const MOST_NOTIFICATIONS: usize = 100;

/// A thread that runs until its channel is closed, and is joined when it is dropped.
pub struct Worker<T>(Option<(Sender<T>, JoinHandle<()>)>);

impl<T: Send + 'static> Worker<T> {
    fn start(name: &str, work: impl FnOnce(Receiver<T>) + Send + 'static) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(|| work(receiver)).map_err(Error::storage)?;
        Ok(Self(Some((sender, thread))))
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

/// What others are to hear of a commit.
pub struct Changes {
    pub contexts: BTreeSet<ContextId>,
    pub has_logged: bool,
}

pub struct Notifier {
    connector: Connector,
    worker: OnceLock<Option<Worker<Changes>>>,
}

impl Notifier {
    pub fn new(connector: Connector) -> Self {
        Self { connector, worker: OnceLock::new() }
    }

    /// If this fails, waiters find the change when they next look by themselves.
    pub fn send(&self, changes: Changes) {
        let start = || {
            let connector = self.connector.clone();
            Worker::start("midturn-notify", move |inbox| notify(&connector, &inbox)).ok()
        };
        if (changes.has_logged || !changes.contexts.is_empty())
            && let Some(Worker(Some((sender, _)))) = self.worker.get_or_init(start)
        {
            let _ = sender.send(changes);
        }
    }
}

fn notify(connector: &Connector, inbox: &Receiver<Changes>) {
    let mut kept = None;
    for Changes { mut contexts, mut has_logged } in inbox {
        for more in inbox.try_iter() {
            contexts.extend(more.contexts);
            has_logged |= more.has_logged;
        }
        let ids = if contexts.len() > MOST_NOTIFICATIONS {
            vec![""]
        } else {
            contexts.iter().map(ContextId::as_str).collect()
        };
        let send = |mut session: Session| {
            session.deadline = Some(Instant::now());
            let sql = "SELECT pg_notify('midturn', id) FROM unnest($1::text[]) AS id \
                       UNION ALL SELECT pg_notify('midturn_log', '') WHERE $2";
            session.query(sql, &[&ids, &has_logged]).ok().map(|_| session)
        };
        kept = kept.and_then(send).or_else(|| Session::open(connector, Instant::now()).ok().and_then(send));
    }
}

pub fn listen(connector: Connector, topic: Topic, on_change: Waker) -> Result<Worker<()>> {
    // Writers notify only while someone holds the topic's lock.
    let sql = match topic {
        Topic::Contexts => "LISTEN midturn; SELECT pg_advisory_lock_shared('midturn_policy'::regclass::int, 2)",
        Topic::Log => "LISTEN midturn_log; SELECT pg_advisory_lock_shared('midturn_policy'::regclass::int, 3)",
    };
    let work = move |stopped: Receiver<()>| loop {
        let start = |mut session: Session| session.batch(sql).map(|()| session);
        if let Ok(mut session) = Session::open(&connector, Instant::now()).and_then(start) {
            session.link.set_deadline(None);
            // Whatever happened before this moment went unheard.
            on_change(None);
            while stopped.try_recv() == Err(TryRecvError::Empty) && relay(&mut session, &on_change) {}
        }
        if stopped.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    };
    Worker::start("midturn-listen", work)
}

/// Passes on at most one notification. False once the connection is lost.
fn relay(session: &mut Session, on_change: &Waker) -> bool {
    let heard = session.link.client.notifications().timeout_iter(TICK).next();
    if let Ok(Some(notification)) = &heard {
        on_change(ContextId::stored(notification.payload()).ok().as_ref());
    }
    heard.is_ok() && !session.link.client.is_closed()
}
