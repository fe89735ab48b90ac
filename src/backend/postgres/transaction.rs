//! The beginning and the end of a transaction.
//!
//! An optimistic write usually opens none on the server: it loads with one statement, and applies
//! with another, which commits by itself and does nothing if a context has changed in between.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Instant;

use postgres::Row;

use super::PostgresRepository;
use super::cache::Guesses;
use super::notify::Changes;
use super::session::{GRACE, Params, Session};
use super::working_set::WorkingSet;
use crate::error::{Error, Result};
use crate::model::ContextId;
use crate::repository::{Access, Millis, OwnerId, Settings, WritePlan};

pub struct Transaction<'a> {
    pub repository: &'a PostgresRepository,
    /// `None` for a read.
    pub plan: Option<WritePlan>,
    pub deadline: Instant,
    slot: &'a mut Option<Session>,
    /// Whether a statement has been answered, so that the session cannot be replaced any more.
    pub has_started: bool,
    /// Whether a transaction is open on the server.
    pub is_open: bool,
    pub has_written: bool,

    pub set: WorkingSet,
    pub guesses: Guesses,
    /// With their revision.
    pub settings: Option<(Settings, i64)>,
    pub new_settings: Option<Settings>,
    /// Sequences that were drawn after every context in the working set was read.
    pub sequences: VecDeque<u64>,
    pub alive: HashMap<OwnerId, bool>,
    /// This repository's id, once the write depends on its being alive.
    pub writer: Option<OwnerId>,
    pub locked: HashSet<ContextId>,
    /// Whether a search over many contexts may pass over those that another writer has locked.
    pub may_skip: bool,
    /// The contexts that another writer has locked, which searches pass over.
    pub skipped: Vec<String>,
    pub notified: BTreeSet<ContextId>,
    pub unsent_log: Vec<(Millis, String)>,
    pub has_listeners: bool,
    /// Whether it has added to the log while someone follows that.
    pub has_followers: bool,
}

impl<'a> Transaction<'a> {
    pub fn new(
        repository: &'a PostgresRepository,
        slot: &'a mut Option<Session>,
        plan: Option<WritePlan>,
        deadline: Instant,
    ) -> Self {
        let (set, settings, new_settings, sequences, alive, writer, locked, skipped, notified) = Default::default();
        let [has_started, is_open, has_written, has_listeners, has_followers] = [false; 5];
        Self {
            repository,
            plan,
            deadline,
            slot,
            has_started,
            is_open,
            has_written,
            set,
            guesses: Guesses::default(),
            settings,
            new_settings,
            sequences,
            alive,
            writer,
            locked,
            may_skip: true,
            skipped,
            notified,
            unsent_log: Vec::new(),
            has_listeners,
            has_followers,
        }
    }

    /// Whether it locks contexts before it reads them.
    pub fn locks(&self) -> bool {
        self.plan.is_some_and(|plan| plan.access != Access::Optimistic)
    }

    /// Whether this is a write that has not started, on a session that was in use a moment ago and
    /// still seems alive. Otherwise it starts with a read, which can be repeated on a new session.
    pub fn may_begin_with_a_change(&mut self) -> bool {
        let (deadline, is_new) = (self.deadline, self.plan.is_some() && !self.has_started);
        let is_recent = |session: &Session| session.used.elapsed().as_secs() < 1 && session.link.is_quiet();
        let session = self.slot.as_mut().filter(|session| is_new && is_recent(session));
        session.map(|session| session.deadline = Some(deadline)).is_some()
    }

    /// Runs something on the session. One from the pool may have died while idle, and is replaced
    /// if that shows at the first statement, which never changes anything.
    pub fn on_session<T>(&mut self, mut run: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        if let Some(session) = self.slot {
            if !self.has_started {
                session.deadline = Some(self.deadline);
            }
            match run(session) {
                Err(Error::Storage(_)) if !self.has_started && Instant::now() < self.deadline => *self.slot = None,
                result => {
                    self.has_started = true;
                    return result;
                }
            }
        }
        self.has_started = true;
        run(self.slot.insert(Session::open(&self.repository.connector, self.deadline)?))
    }

    pub fn batch(&mut self, sql: &str) -> Result<()> {
        self.on_session(|session| session.batch(sql))
    }

    pub fn query(&mut self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>> {
        self.on_session(|session| session.query(sql, params))
    }

    /// Runs a query of one row.
    pub fn one(&mut self, sql: &'static str, params: Params<'_>) -> Result<Row> {
        self.query(sql, params)?.pop().ok_or_else(|| Error::Corrupt("a table of one row is empty".into()))
    }

    pub fn begin(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_open, true) {
            return Ok(());
        }
        let (access, deadline) = (self.plan.map(|plan| plan.access), self.deadline);
        // A total cap is the one thing that needs a lock over all contexts.
        let lock_total = "SELECT FROM midturn_policy WHERE total_cap IS NOT NULL FOR UPDATE";
        let sql = |wait: u128| match access {
            None => format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = {wait}"),
            Some(Access::Optimistic) => "BEGIN".into(),
            Some(Access::Locking) => format!("BEGIN; {lock_total}"),
            // If the caller's SQL ends this transaction, it cannot go on to write outside it.
            // `lock_timeout` starts again for each writer that was waiting ahead, so the statement is bounded too.
            Some(Access::Alone) => format!(
                "BEGIN; SET default_transaction_read_only = on; COMMIT; \
                 BEGIN READ WRITE; SET LOCAL lock_timeout = {wait}; SET LOCAL statement_timeout = {}; {lock_total}",
                wait.max(GRACE.as_millis() * 3 / 4)
            ),
        };
        // The time that is left is known only once the session is open.
        self.on_session(|session| {
            session.batch(&sql(deadline.saturating_duration_since(Instant::now()).as_millis().max(1)))
        })
    }

    /// Commits or rolls back, and leaves the session fit for the next call or drops it.
    pub fn end(mut self, commits: bool) -> Result<()> {
        let sent = self.check_guesses(commits).and_then(|()| if commits { self.send() } else { Ok(()) });
        let is_sound = sent.is_ok() && (commits || (!self.has_written && self.set.unsent_bytes == 0));
        let commits = commits && sent.is_ok() && self.has_written;
        let ended = match (self.is_open && self.slot.is_some(), commits) {
            (false, _) => Ok(()),
            (true, true) => self.batch("COMMIT; SET default_transaction_read_only = off"),
            (true, false) => self.batch("ROLLBACK; SET default_transaction_read_only = off"),
        };
        let is_lost = ended.is_err() || matches!(sent, Err(Error::Storage(_)));
        if let Some(lost) = self.slot.take_if(|session| is_lost || session.link.client.is_closed())
            && self.plan.is_some()
        {
            self.repository.note_lost(lost.key);
        }
        if self.plan.is_some() {
            self.update_cache(is_sound && ended.is_ok());
        }
        if commits && ended.is_ok() {
            let contexts = if self.has_listeners { self.notified } else { BTreeSet::new() };
            self.repository.notifier.send(Changes { contexts, has_logged: self.has_followers });
        }
        // A connection that is gone has rolled back too.
        if commits { ended } else { sent }
    }
}
