//! The writes of a transaction.

use std::any::Any;
use std::ops::Deref;

use rusqlite::{Connection, params};
use uuid::Uuid;

use super::codec::millis;
use super::read::Tx;
use super::user_sql::Fence;
use crate::backend::Stirred;
use crate::backend::sqlite::sql::{number, run};
use crate::error::Result;
use crate::model::{ContextId, State};
use crate::repository::{Content, Control, OwnerId, Row, Settings, WriteTx};

/// What need not be read again until another connection writes.
#[derive(Default)]
pub struct Known {
    last_sequence: Option<u64>,
    registered: Option<OwnerId>,
}

/// The writing connection, for the length of one transaction.
pub struct Session<'a> {
    connection: &'a mut Connection,
    fence: &'a mut Fence,
    is_undisturbed: bool,
    pub known: Known,
    pub inserted: bool,
    pub announced: Stirred,
}

impl<'a> Session<'a> {
    pub fn new(connection: &'a mut Connection, fence: &'a mut Fence, known: Option<Known>) -> Self {
        let (is_undisturbed, known) = (known.is_some(), known.unwrap_or_default());
        Self { connection, fence, is_undisturbed, known, inserted: false, announced: Stirred::new() }
    }
}

impl Deref for Session<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection
    }
}

pub const LAST_SEQUENCE: &str = "SELECT max(deleted_sequence, coalesce((SELECT max(sequence) FROM midturn_inputs), 0)) \
                                 FROM midturn_settings WHERE id = 1";

const ERASE: &str = "DELETE FROM midturn_contents WHERE sequence = ?";

/// A page keeps the room that an erased short text took until its row is pruned, so this is small.
const SHORT_BYTES: usize = 512;

fn short_text<'a>(content: &'a Content<'_>) -> Option<&'a str> {
    (content.size() == content.text.len() && content.size() <= SHORT_BYTES).then_some(&content.text)
}

/// Stores content that its row does not hold.
fn store_apart(connection: &Connection, sequence: u64, content: &Content<'_>) -> Result<()> {
    if short_text(content).is_none() {
        let values = (sequence, &*content.text, content.metadata.as_deref(), content.attachments.as_deref());
        run(connection, "INSERT OR REPLACE INTO midturn_contents VALUES (?, ?, ?, ?)", values)?;
    }
    Ok(())
}

// `OR FAIL` spares SQLite a journal for undoing the one statement. It is safe because any error
// rolls the whole transaction back.
impl WriteTx for Tx<'_, Session<'_>> {
    fn is_undisturbed(&self) -> bool {
        self.connection.is_undisturbed
    }

    fn owner(&mut self) -> Result<(OwnerId, bool)> {
        let owner = self.owners.own()?;
        if self.connection.known.registered.replace(owner) == Some(owner) {
            return Ok((owner, false));
        }
        let sql = "INSERT OR IGNORE INTO midturn_owners VALUES (?, ?)";
        Ok((owner, run(&self.connection, sql, (owner.0, std::process::id()))? > 0))
    }

    fn dismiss(&mut self, owner: OwnerId) -> Result<()> {
        run(&self.connection, "DELETE FROM midturn_owners WHERE owner = ?", [owner.0]).map(drop)
    }

    fn insert(&mut self, row: &Row, content: &Content<'_>) -> Result<Option<u64>> {
        let session = &mut self.connection;
        let sequence = 1 + session.known.last_sequence.map_or_else(|| number(session, LAST_SEQUENCE, ()), Ok)?;
        let sql = "INSERT OR FAIL INTO midturn_inputs (sequence, uuid, context_id, source, is_command, enqueued_at, \
                   ttl_ms, priority, changed_at, expires_at, size, short_text) \
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) \
                   ON CONFLICT (uuid) DO NOTHING";
        let mut buffer = Uuid::encode_buffer();
        let values = (
            sequence,
            &*row.uuid.hyphenated().encode_lower(&mut buffer),
            row.context.as_str(),
            row.source.as_deref(),
            row.is_command,
            row.enqueued_at,
            millis(row.ttl),
            row.priority as u8,
            row.changed_at,
            row.expires_at,
            row.size,
            short_text(content),
        );
        if run(session, sql, values)? == 0 {
            return Ok(None);
        }
        session.known.last_sequence = Some(sequence);
        session.inserted = true;
        if !session.fence.has_lent() {
            self.uncounted.add(&row.context, State::Pending, 1);
        }
        store_apart(&self.connection, sequence, content).map(|()| Some(sequence))
    }

    fn update(&mut self, was: State, row: &Row) -> Result<()> {
        let sql = "UPDATE OR FAIL midturn_inputs SET priority = ?, state = ?, changed_at = ?, expires_at = ?, \
                   owner = ?, deliveries = ?, failures = ?, size = ?, reason = ?, \
                   short_text = CASE WHEN ? THEN short_text END WHERE sequence = ?";
        let values = (
            row.priority as u8,
            row.state.name(),
            row.changed_at,
            row.expires_at,
            row.owner.map(|owner| owner.0),
            row.deliveries,
            row.failures,
            row.size,
            row.reason.as_deref(),
            row.state.keeps_content(),
            row.sequence,
        );
        run(&self.connection, sql, values)?;
        if !self.connection.fence.has_lent() {
            self.uncounted.follow(was, row);
        }
        if !row.state.keeps_content() {
            run(&self.connection, ERASE, [row.sequence])?;
        }
        Ok(())
    }

    fn set_content(&mut self, sequence: u64, content: &Content<'_>) -> Result<()> {
        let sql = "UPDATE midturn_inputs SET short_text = ? WHERE sequence = ?";
        run(&self.connection, sql, (short_text(content), sequence))?;
        run(&self.connection, ERASE, [sequence])?;
        store_apart(&self.connection, sequence, content)
    }

    fn delete(&mut self, sequence: u64) -> Result<()> {
        let remember = "UPDATE midturn_settings SET deleted_sequence = ?1 \
                        WHERE deleted_sequence < ?1 AND ?1 = (SELECT max(sequence) FROM midturn_inputs)";
        [remember, "DELETE FROM midturn_inputs WHERE sequence = ?", ERASE]
            .iter()
            .try_for_each(|sql| run(&self.connection, sql, [sequence]).map(drop))
    }

    fn set_control(&mut self, id: &ContextId, control: &Control) -> Result<()> {
        let sql = "INSERT OR FAIL INTO midturn_context_state (context_id, paused, unfinished, failures, last_error, \
                   retry_at, suspended_until, place_priority, place_ticket, turn_owner, turn_token, turn_since, \
                   turn_command, turn_stopped) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14) \
                   ON CONFLICT DO UPDATE SET paused = ?2, unfinished = ?3, failures = ?4, last_error = ?5, \
                   retry_at = ?6, suspended_until = ?7, place_priority = ?8, place_ticket = ?9, turn_owner = ?10, \
                   turn_token = ?11, turn_since = ?12, turn_command = ?13, turn_stopped = ?14";
        let Control { place, turn, .. } = control;
        let values = params![
            id.as_str(),
            control.paused,
            control.unfinished,
            control.failures,
            control.last_error,
            control.retry_at,
            control.suspended_until,
            place.map(|place| place.priority as u8),
            place.map(|place| place.ticket),
            turn.map(|turn| turn.owner.0),
            turn.map(|turn| turn.token),
            turn.map(|turn| turn.since),
            turn.and_then(|turn| turn.command),
            turn.and_then(|turn| turn.stopped),
        ];
        run(&self.connection, sql, values).map(drop)
    }

    fn forget(&mut self, id: &ContextId) -> Result<()> {
        self.store_counts()?;
        let sql = "DELETE FROM midturn_context_state \
                   WHERE context_id = ?1 AND NOT EXISTS (SELECT 1 FROM midturn_inputs WHERE context_id = ?1)";
        run(&self.connection, sql, [id.as_str()]).map(drop)
    }

    fn set_settings(&mut self, Settings { policy, trim_due }: &Settings) -> Result<()> {
        self.store_counts()?;
        self.keeps_total = None;
        let sql = "UPDATE midturn_settings SET ttl_ms = ?, cap = ?, total_cap = ?, overflow = ?, max_failures = ?, \
                   retention_ms = ?, trim_due = ?, \
                   live = CASE WHEN total_cap IS NULL AND ?3 IS NOT NULL \
                   THEN (SELECT total(pending + claimed) FROM midturn_context_state) ELSE live END";
        let values = (
            millis(policy.ttl),
            policy.cap,
            policy.total_cap,
            policy.overflow.name(),
            policy.max_failures,
            millis(Some(policy.retention)),
            trim_due,
        );
        run(&self.connection, sql, values).map(drop)
    }

    fn announce(&mut self, id: &ContextId) -> Result<()> {
        self.connection.announced.insert(id.clone());
        Ok(())
    }

    fn lend(&mut self, work: &mut dyn FnMut(&mut dyn Any)) -> Result<()> {
        self.store_counts()?;
        self.keeps_total = None;
        let Session { connection, fence, known, .. } = &mut self.connection;
        *known = Known::default();
        fence.around(connection, work)
    }
}
