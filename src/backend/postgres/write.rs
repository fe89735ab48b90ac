//! The writes of a transaction.

use std::any::Any;

use super::codec::Private;
use super::connect::translate;
use super::read::Tx;
use super::session::{AS_THE_CALLER_EXPECTS, Session};
use crate::error::{Cause, Error, Result};
use crate::model::{ContextId, State, time};
use crate::repository::{Content, Control, OwnerId, ReadTx, Row, Settings, WriteTx};
use crate::sync::lock;

/// Past this many contexts, one notification says that any may have changed.
const MOST_NOTIFICATIONS: usize = 100;

impl Tx<'_> {
    pub fn before_commit(&mut self) -> Result<()> {
        self.store_counts()?;
        let contexts: Vec<_> = match self.stirred.len() {
            0 => return Ok(()),
            1..=MOST_NOTIFICATIONS => self.stirred.iter().map(ContextId::as_str).collect(),
            _ => vec![""],
        };
        self.session.run("SELECT pg_notify('midturn', id) FROM unnest($1::text[]) AS id", &[&contexts])
    }
}

impl WriteTx for Tx<'_> {
    fn owner(&mut self) -> Result<(OwnerId, bool)> {
        let mut held = lock(&self.repository.owner);
        let owner = match &*held {
            Some((owner, _)) if self.is_alive(*owner)? => *owner,
            _ => {
                let (owner, mut client) = (OwnerId::random()?, Session::open(&self.repository.connector)?.client);
                client.execute("SELECT pg_advisory_lock($1)", &[&owner.0]).map_err(translate)?;
                held.insert((owner, client)).0
            }
        };
        let sql = "INSERT INTO midturn_owners VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING 1::bigint";
        Ok((owner, self.session.number(sql, &[&owner.0, &i64::from(std::process::id())])? > 0))
    }

    fn dismiss(&mut self, owner: OwnerId) -> Result<()> {
        self.session.run("DELETE FROM midturn_owners WHERE owner = $1", &[&owner.0])
    }

    fn insert(&mut self, row: &Row, content: &Content<'_>) -> Result<Option<u64>> {
        let sql = "INSERT INTO midturn_inputs (uuid, context_id, source, is_command, enqueued_at, ttl_ms, priority, \
                   changed_at, expires_at, size, text, metadata, attachments) \
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) \
                   ON CONFLICT (uuid) DO NOTHING RETURNING sequence";
        let sequence = self.session.number(
            sql,
            &[
                &row.uuid,
                &row.context.as_str(),
                &row.source.as_deref(),
                &row.is_command,
                &row.enqueued_at,
                &row.ttl.map(time::millis),
                &(row.priority as i64),
                &row.changed_at,
                &row.expires_at,
                &i64::from(row.size),
                &Private(content.text.as_bytes()),
                &Private(&content.metadata),
                &Private(&content.attachments),
            ],
        )?;
        if sequence == 0 {
            return Ok(None);
        }
        self.uncounted.add(&row.context, State::Pending, 1);
        self.announce(&row.context).map(|()| Some(sequence))
    }

    fn update(&mut self, was: State, row: &Row) -> Result<()> {
        let sql = "UPDATE midturn_inputs SET priority = $2, state = $3, changed_at = $4, expires_at = $5, owner = $6, \
                   deliveries = $7, failures = $8, size = $9, reason = $10, text = CASE WHEN $11 THEN text END, \
                   metadata = CASE WHEN $11 THEN metadata END, attachments = CASE WHEN $11 THEN attachments END \
                   WHERE sequence = $1";
        self.session.run(
            sql,
            &[
                &(row.sequence as i64),
                &(row.priority as i64),
                &row.state.name(),
                &row.changed_at,
                &row.expires_at,
                &row.owner.map(|owner| owner.0),
                &i64::from(row.deliveries),
                &i64::from(row.failures),
                &i64::from(row.size),
                &row.reason,
                &row.state.keeps_content(),
            ],
        )?;
        self.uncounted.follow(was, row);
        Ok(())
    }

    fn set_content(&mut self, sequence: u64, content: &Content<'_>) -> Result<()> {
        self.session.run(
            "UPDATE midturn_inputs SET text = $2, metadata = $3, attachments = $4 WHERE sequence = $1",
            &[
                &(sequence as i64),
                &Private(content.text.as_bytes()),
                &Private(&content.metadata),
                &Private(&content.attachments),
            ],
        )
    }

    fn delete(&mut self, sequence: u64) -> Result<()> {
        self.session.run("DELETE FROM midturn_inputs WHERE sequence = $1", &[&(sequence as i64)])
    }

    fn set_control(&mut self, id: &ContextId, control: &Control) -> Result<()> {
        let sql = "INSERT INTO midturn_context_state (context_id, paused, unfinished, failures, last_error, retry_at, \
                   suspended_until, place_priority, place_ticket, turn_owner, turn_token, turn_since, turn_command, \
                   turn_stopped) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14) \
                   ON CONFLICT (context_id) DO UPDATE SET (paused, unfinished, failures, last_error, retry_at, \
                   suspended_until, place_priority, place_ticket, turn_owner, turn_token, turn_since, turn_command, \
                   turn_stopped) = ($2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)";
        let Control { place, turn, .. } = control;
        self.session.run(
            sql,
            &[
                &id.as_str(),
                &control.paused,
                &control.unfinished,
                &i64::from(control.failures),
                &control.last_error,
                &control.retry_at,
                &control.suspended_until,
                &place.map(|place| place.priority as i64),
                &place.map(|place| place.ticket as i64),
                &turn.map(|turn| turn.owner.0),
                &turn.map(|turn| turn.token),
                &turn.map(|turn| turn.since),
                &turn.and_then(|turn| turn.command).map(|sequence| sequence as i64),
                &turn.and_then(|turn| turn.stopped).map(|sequence| sequence as i64),
            ],
        )
    }

    fn forget(&mut self, id: &ContextId) -> Result<()> {
        self.store_counts()?;
        let sql = "DELETE FROM midturn_context_state \
                   WHERE context_id = $1 AND NOT EXISTS (SELECT FROM midturn_inputs WHERE context_id = $1)";
        self.session.run(sql, &[&id.as_str()])
    }

    fn set_settings(&mut self, Settings { policy, trim_due }: &Settings) -> Result<()> {
        self.session.run(
            "UPDATE midturn_settings SET (ttl_ms, cap, total_cap, overflow, max_failures, retention_ms, trim_due) \
             = ($1, $2, $3, $4, $5, $6, $7)",
            &[
                &policy.ttl.map(time::millis),
                &policy.cap.map(|cap| cap as i64),
                &policy.total_cap.map(|cap| cap as i64),
                &policy.overflow.name(),
                &i64::from(policy.max_failures),
                &time::millis(policy.retention),
                trim_due,
            ],
        )
    }

    fn announce(&mut self, id: &ContextId) -> Result<()> {
        self.stirred.insert(id.clone());
        Ok(())
    }

    /// A cursor `WITH HOLD` is run when its transaction commits, so this one fails any commit until
    /// it is closed. Closing it fails in turn if the transaction has ended or aborted.
    fn lend(&mut self, work: &mut dyn FnMut(&mut dyn Any)) -> Result<()> {
        let fence = "DECLARE midturn_fence CURSOR WITH HOLD FOR SELECT midturn_refuse_commit()";
        self.session.batch(&format!("{fence}; {AS_THE_CALLER_EXPECTS}"))?;
        work(&mut self.session.client);
        match self.session.client.batch_execute("CLOSE midturn_fence") {
            Err(error) if error.code().is_some_and(|code| matches!(code.code(), "34000" | "25P02")) => {
                Err(Error::AckWith(Cause::new("its SQL ended or aborted the transaction")))
            }
            closed => closed.map_err(translate),
        }
    }
}
