//! A connection with its prepared statements, and the pool of them.

use std::collections::HashMap;
use std::convert::Infallible;

use postgres::types::ToSql;
use postgres::{Client, Row, Statement};

use super::connect::{Connector, translate};
use crate::error::Result;

/// The keepalives make the server give up on a dead host, and free its locks, within about 25 s.
/// Sessions are read-only unless they say otherwise, so that SQL which ends `ack_with`'s
/// transaction cannot go on to write outside it.
const SESSION: &str = "\
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; \
    SET tcp_user_timeout = 25000; SET idle_session_timeout = 0; SET lock_timeout = '10s'; \
    SET default_transaction_read_only = on; SET midturn.counts = on; \
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off; \
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

/// Undoes, for the caller's own SQL, the settings above that only suit midturn's.
pub const AS_THE_CALLER_EXPECTS: &str = "\
    SET LOCAL midturn.counts = off; SET LOCAL plan_cache_mode = DEFAULT; SET LOCAL enable_seqscan = DEFAULT; \
    SET LOCAL enable_bitmapscan = DEFAULT";

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Session {
    pub client: Client,
    statements: HashMap<&'static str, Statement>,
}

impl Session {
    pub fn open(connector: &Connector) -> Result<Self> {
        let mut session = Self { client: connector.connect()?, statements: HashMap::new() };
        session.batch(SESSION).map(|()| session)
    }

    pub fn begin(mut self, sql: &str) -> Result<Self> {
        self.batch(sql).map(|()| self)
    }

    pub fn batch(&mut self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).map_err(translate)
    }

    pub fn query(&mut self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>> {
        if !self.statements.contains_key(sql) {
            self.statements.insert(sql, self.client.prepare(sql).map_err(translate)?);
        }
        self.client.query(&self.statements[sql], params).map_err(translate)
    }

    pub fn run(&mut self, sql: &'static str, params: Params<'_>) -> Result<()> {
        self.query(sql, params).map(drop)
    }

    pub fn number(&mut self, sql: &'static str, params: Params<'_>) -> Result<u64> {
        let number = self.query(sql, params)?.first().and_then(|row| row.get::<_, Option<i64>>(0));
        Ok(number.unwrap_or(0).max(0) as u64)
    }
}

/// The pool holds slots that their users fill. If r2d2 connected, it would retry in silence until
/// its timeout and then give only a string.
pub struct Slots;

impl r2d2::ManageConnection for Slots {
    type Connection = Option<Session>;
    type Error = Infallible;

    fn connect(&self) -> Result<Option<Session>, Infallible> {
        Ok(None)
    }

    fn is_valid(&self, _: &mut Option<Session>) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Option<Session>) -> bool {
        false
    }
}
