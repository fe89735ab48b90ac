//! A connection with its prepared statements, and the pool of them.

use std::collections::HashMap;
use std::convert::Infallible;

use postgres::types::ToSql;
use postgres::{Client, Row, Statement};

use super::connect::translate;
use crate::error::Result;

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Session {
    pub client: Client,
    statements: HashMap<&'static str, Statement>,
}

impl Session {
    pub fn new(client: Client) -> Self {
        Self { client, statements: HashMap::new() }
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
