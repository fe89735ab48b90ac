//! The reads of a transaction.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::PostgresRepository;
use super::codec::{self, select_contexts, select_rows};
use super::session::{Params, Session};
use crate::backend::{Stirred, Uncounted};
use crate::error::{Error, Result};
use crate::model::{ContextId, Contexts, Policy, State, time};
use crate::repository::{Content, ContextRow, ContextScan, Millis, OwnerId, ReadTx, Row, Scan, Settings};

pub struct Tx<'a> {
    pub repository: &'a PostgresRepository,
    pub session: &'a mut Session,
    pub uncounted: Uncounted,
    pub stirred: Stirred,
}

impl<'a> Tx<'a> {
    pub fn new(repository: &'a PostgresRepository, session: &'a mut Session) -> Self {
        Self { repository, session, uncounted: Uncounted::default(), stirred: Stirred::new() }
    }

    pub fn store_counts(&mut self) -> Result<()> {
        for (id, (pending, claimed)) in self.uncounted.take() {
            self.session.run("SELECT midturn_count($1, $2, $3)", &[&id.as_str(), &pending, &claimed])?;
        }
        Ok(())
    }

    fn rows(&mut self, sql: &'static str, params: Params<'_>) -> Result<Vec<Row>> {
        self.session.query(sql, params)?.iter().map(codec::row).collect()
    }

    fn context_rows(&mut self, sql: &'static str, params: Params<'_>) -> Result<Vec<ContextRow>> {
        self.store_counts()?;
        self.session.query(sql, params)?.iter().map(codec::context).collect()
    }
}

impl ReadTx for Tx<'_> {
    fn settings(&mut self) -> Result<Settings> {
        let rows = self.session.query("SELECT * FROM midturn_settings WHERE id = 1", &[])?;
        let row = rows.first().ok_or_else(|| Error::Corrupt("the row of midturn_settings is missing".into()))?;
        let optional = |name| row.get::<_, Option<i64>>(name);
        let policy = Policy {
            ttl: optional("ttl_ms").map(time::span),
            cap: optional("cap").map(|cap| cap as u64),
            total_cap: optional("total_cap").map(|cap| cap as u64),
            overflow: row.get::<_, &str>("overflow").parse()?,
            max_failures: row.get::<_, i64>("max_failures") as u32,
            retention: time::span(row.get("retention_ms")),
        };
        Ok(Settings { policy, trim_due: row.get("trim_due") })
    }

    fn row(&mut self, sequence: u64) -> Result<Option<Row>> {
        Ok(self.rows(select_rows!("WHERE sequence = $1"), &[&(sequence as i64)])?.pop())
    }

    fn find(&mut self, uuid: Uuid) -> Result<Option<Row>> {
        Ok(self.rows(select_rows!("WHERE uuid = $1"), &[&uuid])?.pop())
    }

    fn content(&mut self, sequence: u64) -> Result<Option<Content<'static>>> {
        let sql = "SELECT text, metadata, attachments FROM midturn_inputs WHERE sequence = $1";
        Ok(self.session.query(sql, &[&(sequence as i64)])?.first().and_then(|row| {
            let text = String::from_utf8(row.get::<_, Option<Vec<u8>>>(0)?).ok()?;
            Some(Content { text: text.into(), metadata: row.get(1), attachments: row.get(2) })
        }))
    }

    fn scan(&mut self, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>> {
        let limit = i64::try_from(limit).unwrap_or(i64::MAX);
        match scan {
            Scan::Tier { contexts: Contexts::One(id), state, priority, after, skip_paused: false } => self.rows(
                select_rows!(
                    "WHERE context_id = $1 AND state = $2 AND priority = $3 AND sequence + 0 > $4 \
                     ORDER BY sequence + 0 LIMIT $5"
                ),
                &[&id.as_str(), &state.name(), &(priority as i64), &(after as i64), &limit],
            ),
            Scan::Tier { contexts, state, priority, after, skip_paused } => self.rows(
                select_rows!(
                    "WHERE state || priority::text = $1 || $2::bigint::text AND sequence + 0 > $3 \
                     AND starts_with(context_id, $4) AND (NOT $5 OR context_id = $4) \
                     AND (NOT $6 OR \
                     (SELECT paused FROM midturn_context_state WHERE context_id = i.context_id) IS NULL) \
                     ORDER BY sequence + 0 LIMIT $7"
                ),
                &[
                    &state.name(),
                    &(priority as i64),
                    &(after as i64),
                    &contexts.stem(),
                    &matches!(contexts, Contexts::One(_)),
                    &skip_paused,
                    &limit,
                ],
            ),
            Scan::History { contexts: Contexts::One(id), after } => self.rows(
                select_rows!(
                    "WHERE context_id = $1 AND state NOT IN ('pending', 'claimed') AND sequence > $2 \
                     ORDER BY sequence LIMIT $3"
                ),
                &[&id.as_str(), &(after as i64), &limit],
            ),
            Scan::History { contexts, after } => self.rows(
                select_rows!(
                    "WHERE starts_with(context_id, $1) AND state NOT IN ('pending', 'claimed') AND sequence > $2 \
                     ORDER BY sequence LIMIT $3"
                ),
                &[&contexts.stem(), &(after as i64), &limit],
            ),
            Scan::Overdue(now) => self.rows(
                select_rows!("WHERE state = 'pending' AND expires_at <= $1 ORDER BY expires_at, sequence LIMIT $2"),
                &[&now, &limit],
            ),
            Scan::Prunable(before) => self.rows(
                select_rows!(
                    "WHERE state NOT IN ('pending', 'claimed', 'dead') AND changed_at <= $1 \
                     ORDER BY changed_at LIMIT $2"
                ),
                &[&before, &limit],
            ),
        }
    }

    fn context(&mut self, id: &ContextId, now: Millis) -> Result<ContextRow> {
        let found = self.context_rows(select_contexts!("WHERE context_id = $2"), &[&now, &id.as_str()])?.pop();
        Ok(found.unwrap_or_else(|| ContextRow::empty(id)))
    }

    fn contexts(&mut self, scan: ContextScan<'_>, now: Millis) -> Result<Vec<ContextRow>> {
        match scan {
            ContextScan::Line { contexts, max_priority, after, limit } => self.context_rows(
                select_contexts!(
                    "WHERE place_ticket > $2 AND place_priority <= $3 AND starts_with(context_id, $4) \
                     AND (NOT $5 OR context_id = $4) ORDER BY place_ticket LIMIT $6"
                ),
                &[
                    &now,
                    &(after as i64),
                    &(max_priority as i64),
                    &contexts.stem(),
                    &matches!(contexts, Contexts::One(_)),
                    &(limit as i64),
                ],
            ),
            ContextScan::Held => {
                self.context_rows(select_contexts!("WHERE claimed > 0 OR turn_owner IS NOT NULL"), &[&now])
            }
            ContextScan::Deeper { depth, limit } => self.context_rows(
                select_contexts!("WHERE pending > 0 AND pending + claimed > $2 LIMIT $3"),
                &[&now, &(depth as i64), &i64::try_from(limit).unwrap_or(i64::MAX)],
            ),
            ContextScan::Active => self.context_rows(
                select_contexts!(
                    "WHERE pending + claimed > 0 OR turn_owner IS NOT NULL OR unfinished OR paused IS NOT NULL \
                     ORDER BY context_id"
                ),
                &[&now],
            ),
        }
    }

    fn last_ticket(&mut self) -> Result<u64> {
        self.session.number("SELECT max(place_ticket) FROM midturn_context_state", &[])
    }

    fn live(&mut self) -> Result<u64> {
        self.store_counts()?;
        self.session.number("SELECT live FROM midturn_settings WHERE id = 1", &[])
    }

    fn overdue(&mut self, now: Millis) -> Result<u64> {
        let sql = "SELECT count(*) FROM (SELECT FROM midturn_inputs WHERE state = 'pending' AND expires_at <= $1 \
                   ORDER BY expires_at OFFSET 0) AS due";
        self.session.number(sql, &[&now])
    }

    fn census(&mut self) -> Result<BTreeMap<State, u64>> {
        let rows = self.session.query("SELECT state, count(*) FROM midturn_inputs GROUP BY state", &[])?;
        rows.iter().map(|row| Ok((row.get::<_, &str>(0).parse()?, row.get::<_, i64>(1) as u64))).collect()
    }

    fn owners(&mut self) -> Result<Vec<OwnerId>> {
        Ok(self.session.query("SELECT owner FROM midturn_owners", &[])?.iter().map(|row| OwnerId(row.get(0))).collect())
    }

    /// A shared lock, so that two probes do not see each other. A connection could retake its own
    /// lock, but the owner's connection never probes.
    fn is_alive(&mut self, owner: OwnerId) -> Result<bool> {
        Ok(self.session.number("SELECT pg_try_advisory_xact_lock_shared($1)::int::bigint", &[&owner.0])? == 0)
    }
}
