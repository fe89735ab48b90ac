//! A connection with its settings and prepared statements.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use postgres::error::SqlState;
use postgres::types::ToSql;
use postgres::{Row, Statement};

use super::connect::{Connector, Link, translate};
use super::schema;
use crate::error::{Error, Result};
use crate::model::random;

/// The keepalives make the server give up on a dead host, and free its locks, within about 25 s.
/// The short `lock_timeout` is for shared commits, which one locked context must not hold up. A
/// queue's statistics are always stale, so the planner is kept to its indexes.
const SETTINGS: &str = "\
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; \
    SET tcp_user_timeout = 25000; SET idle_session_timeout = 0; SET lock_timeout = '20ms'; \
    SET default_transaction_isolation = 'read committed'; SET midturn.is_writer = on; \
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off; \
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Undoes, for the caller's own SQL, the settings above that only suit midturn's.
pub const AS_THE_CALLER_EXPECTS: &str = "\
    SET LOCAL statement_timeout = DEFAULT; \
    SET LOCAL midturn.is_writer = off; SET LOCAL plan_cache_mode = DEFAULT; SET LOCAL enable_seqscan = DEFAULT; \
    SET LOCAL enable_bitmapscan = DEFAULT; SET LOCAL enable_hashjoin = DEFAULT; SET LOCAL enable_mergejoin = DEFAULT";

/// Undoes that again.
pub const AS_MIDTURN_EXPECTS: &str = "\
    SET LOCAL midturn.is_writer = on; SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off; \
    SET LOCAL enable_bitmapscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off";

/// How long the server has to answer a statement that is sent at or after its call's deadline.
pub const GRACE: Duration = Duration::from_secs(2);

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Session {
    pub link: Link,
    /// The key of an advisory lock that it holds. That names it on the server, where a process id would
    /// also name whomever a pooler gives that process to next.
    pub key: i64,
    /// The deadline of the call that it serves. `None` lets a statement take as long as it needs.
    pub deadline: Option<Instant>,
    /// When a statement was last sent.
    pub used: Instant,
    statements: HashMap<&'static str, Statement>,
}

impl Session {
    pub fn open(connector: &Connector, deadline: Instant) -> Result<Self> {
        let link = connector.connect_by(deadline.max(Instant::now() + GRACE))?;
        let mut session = Self {
            link,
            key: random::number()?,
            deadline: Some(deadline),
            used: Instant::now(),
            statements: HashMap::new(),
        };
        session.watch();
        let set_up = format!("{SETTINGS}; SELECT pg_advisory_lock({})", session.key);
        session.link.client.batch_execute(&set_up).map_err(explain)?;
        Ok(session)
    }

    /// Keeps the next statement from waiting for ever on a server that has gone silent.
    fn watch(&mut self) {
        self.used = Instant::now();
        let limit = |deadline: Instant| (deadline + GRACE / 2).max(self.used + GRACE);
        self.link.set_deadline(self.deadline.map(limit));
    }

    pub fn batch(&mut self, sql: &str) -> Result<()> {
        self.watch();
        self.link.client.batch_execute(sql).map_err(|error| self.diagnose(error))
    }

    pub fn query(&mut self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>> {
        self.watch();
        if !self.statements.contains_key(sql) {
            let statement = self.link.client.prepare(sql).map_err(|error| self.diagnose(error))?;
            self.statements.insert(sql, statement);
        }
        self.link.client.query(&self.statements[sql], params).map_err(|error| self.diagnose(error))
    }

    /// A statement that was cancelled at the deadline found the database busy. A newer format is the
    /// cause if a statement no longer fits the tables.
    fn diagnose(&mut self, error: postgres::Error) -> Error {
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() + GRACE / 10 >= deadline);
        if is_late && error.code() == Some(&SqlState::QUERY_CANCELED) {
            return Error::Busy;
        }
        let client = &mut self.link.client;
        if error.code().is_some_and(|code| code.code().starts_with("42") || *code == SqlState::FEATURE_NOT_SUPPORTED)
            && client.batch_execute("ROLLBACK").is_ok()
            && let Ok(Ok(version)) =
                client.query_one("SELECT version FROM midturn_schema", &[]).map(|row| row.try_get(0))
            && let Err(newer) = schema::check(version)
        {
            return newer;
        }
        explain(error)
    }
}

/// Meeting another writer is [`Error::Busy`], so that the write is tried again.
fn explain(error: postgres::Error) -> Error {
    const CONFLICTS: [SqlState; 3] =
        [SqlState::T_R_SERIALIZATION_FAILURE, SqlState::T_R_DEADLOCK_DETECTED, SqlState::UNIQUE_VIOLATION];
    let is_ours = error.as_db_error().and_then(|error| error.table()).is_none_or(|table| table.starts_with("midturn_"));
    if is_ours && error.code().is_some_and(|code| CONFLICTS.contains(code)) { Error::Busy } else { translate(error) }
}
