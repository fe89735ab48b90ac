//! The writes of a transaction.
//!
//! `OR FAIL` spares SQLite a journal for undoing the one statement. It is safe because any error
//! rolls the whole transaction back.

use std::any::Any;
use std::ops::Deref;

use rusqlite::{Connection, params};
use uuid::Uuid;

use super::{Fence, Transaction, changes, log};
use crate::backend::sqlite::sql::{number, run};
use crate::error::Result;
use crate::model::{ContextId, time};
use crate::repository::{Content, Control, Counts, Mutation, OwnerId, ReadTx, Row, Settings, Topic, WriteTx};

const ERASE: &str = "DELETE FROM midturn_contents WHERE sequence = ?";

/// Erasing a short text frees no room until its row is pruned, so this is small.
const SHORT_BYTES: usize = 512;

/// The writing connection, for the length of one transaction.
pub struct Writing<'a> {
    pub connection: &'a mut Connection,
    pub fence: &'a mut Fence,
    /// Whom to wake in other processes.
    pub wakes: Option<Topic>,
}

impl Deref for Writing<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.connection
    }
}

impl Transaction<'_, Writing<'_>> {
    fn next_sequence(&mut self) -> Result<u64> {
        if self.last_sequence.is_none() {
            self.settings()?;
        }
        Ok(self.last_sequence.unwrap_or_default() + 1)
    }
}

impl WriteTx for Transaction<'_, Writing<'_>> {
    fn owner(&mut self) -> Result<(OwnerId, bool)> {
        let owner = self.owners.own()?;
        let is_new = number(&self.connection, "SELECT 1 FROM midturn_owners WHERE owner = ?", [owner.0])? == 0;
        if is_new {
            run(&self.connection, "INSERT INTO midturn_owners VALUES (?, ?)", (owner.0, std::process::id()))?;
        }
        Ok((owner, is_new))
    }

    fn insert(&mut self, row: &Row, content: &Content<'_>) -> Result<Option<u64>> {
        let sequence = self.next_sequence()?;
        let sql = "INSERT OR FAIL INTO midturn_inputs (sequence, uuid, context_id, source, is_command, enqueued_at, \
                   ttl_ms, priority, changed_at, expires_at, bytes, short_text, author, coalescing_key, \
                   detects_command, mode, due_at, revision) \
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, -1) ON CONFLICT (uuid) DO NOTHING";
        let mut buffer = Uuid::encode_buffer();
        let uuid = &*row.uuid.hyphenated().encode_lower(&mut buffer);
        let values = params![
            sequence as i64,
            uuid,
            row.context.as_str(),
            row.source.as_deref(),
            row.is_command,
            row.enqueued_at,
            row.ttl.map(time::millis),
            row.priority as u8,
            row.changed_at,
            row.expires_at,
            row.size,
            short_text(content),
            row.author.as_deref(),
            row.coalescing_key.as_deref(),
            row.detects_command,
            row.mode as u8,
            row.due_at,
        ];
        if run(&self.connection, sql, values)? == 0 {
            return Ok(None);
        }
        (self.last_sequence, self.connection.wakes) = (Some(sequence), Some(Topic::Contexts));
        store_apart(&self.connection, sequence, content).map(|()| Some(sequence))
    }

    fn skip_sequence(&mut self) -> Result<u64> {
        let sequence = self.next_sequence()?;
        run(&self.connection, "UPDATE midturn_settings SET deleted_sequence = ?", [sequence as i64])?;
        Ok(*self.last_sequence.insert(sequence))
    }

    fn apply(&mut self, mutation: Mutation<'_>) -> Result<()> {
        self.connection.wakes = match mutation {
            Mutation::Notify(_) => Some(Topic::Contexts),
            Mutation::Log(..) => self.connection.wakes.or(Some(Topic::Log)),
            _ => self.connection.wakes,
        };
        let connection = &*self.connection;
        match mutation {
            Mutation::Update(row) => update(connection, row),
            Mutation::SetContent(row, content) => {
                let sql = "UPDATE midturn_inputs SET short_text = ? WHERE sequence = ?";
                run(connection, sql, (short_text(content), row.sequence as i64))?;
                run(connection, ERASE, [row.sequence as i64])?;
                return store_apart(connection, row.sequence, content);
            }
            Mutation::Delete(row) => {
                run(connection, "DELETE FROM midturn_inputs WHERE sequence = ?", [row.sequence as i64])
            }
            Mutation::SetCounts(id, counts) => {
                let sql = "INSERT OR FAIL INTO midturn_context_state (context_id, pending, claimed, next_expiry, \
                           next_due) VALUES (?1, ?2, ?3, ?4, ?5) \
                           ON CONFLICT DO UPDATE SET pending = ?2, claimed = ?3, next_expiry = ?4, next_due = ?5";
                let Counts { pending, claimed, next_expiry, next_due } = counts;
                run(connection, sql, (id.as_str(), pending as i64, claimed as i64, next_expiry, next_due))
            }
            Mutation::SetControl(id, control) => set_control(connection, id, control),
            Mutation::Forget(id) => {
                let sql = "DELETE FROM midturn_context_state \
                           WHERE context_id = ?1 AND NOT EXISTS (SELECT 1 FROM midturn_inputs WHERE context_id = ?1)";
                run(connection, sql, [id.as_str()])
            }
            Mutation::Notify(id) => return changes::record(connection, id),
            Mutation::Log(at, events) => log::append(connection, at, events),
            Mutation::PruneLog(last) => log::prune(connection, last),
            Mutation::SetSettings(settings) => set_settings(connection, settings),
            Mutation::Recount => {
                let sql = "INSERT INTO midturn_edited SELECT context_id FROM midturn_inputs \
                           UNION SELECT context_id FROM midturn_context_state";
                run(connection, sql, ())
            }
            Mutation::Dismiss(owner) => run(connection, "DELETE FROM midturn_owners WHERE owner = ?", [owner.0]),
        }
        .map(drop)
    }

    fn lend(&mut self, work: &mut dyn FnMut(&mut dyn Any)) -> Result<()> {
        self.last_sequence = None;
        self.connection.fence.around(self.connection.connection, work)
    }
}

fn short_text<'a>(content: &'a Content<'_>) -> Option<&'a str> {
    (content.size() == content.text.len() && content.size() <= SHORT_BYTES).then_some(&content.text)
}

/// Stores content that its row does not hold.
fn store_apart(connection: &Connection, sequence: u64, content: &Content<'_>) -> Result<()> {
    if short_text(content).is_none() {
        let values = (sequence as i64, &*content.text, content.metadata.as_deref(), content.attachments.as_deref());
        run(connection, "INSERT OR REPLACE INTO midturn_contents VALUES (?, ?, ?, ?)", values)?;
    }
    Ok(())
}

fn update(connection: &Connection, row: &Row) -> Result<usize> {
    let sql = "UPDATE OR FAIL midturn_inputs SET priority = ?, state = ?, changed_at = ?, expires_at = ?, owner = ?, \
               token = ?, turn_id = ?, deliveries = ?, failures = ?, crashes = ?, failing_since = ?, retry_at = ?, \
               bytes = ?, reason = ?, short_text = CASE WHEN ? THEN short_text END, revision = revision + 1, \
               mode = ?, is_command = ?, due_at = ?, position = ? WHERE sequence = ?";
    let values = params![
        row.priority as u8,
        row.state.name(),
        row.changed_at,
        row.expires_at,
        row.holder.map(|holder| holder.owner.0),
        row.holder.map(|holder| holder.token),
        row.turn,
        row.deliveries,
        row.failures,
        row.crashes,
        row.failing_since,
        row.retry_at,
        row.size,
        row.reason.as_deref(),
        row.state.keeps_content(),
        row.mode as u8,
        row.is_command,
        row.due_at,
        row.position,
        row.sequence as i64,
    ];
    if !row.state.keeps_content() {
        run(connection, ERASE, [row.sequence as i64])?;
    }
    run(connection, sql, values)
}

fn set_control(connection: &Connection, id: &ContextId, control: &Control) -> Result<usize> {
    macro_rules! upsert {
        ($columns:literal = $values:literal) => {
            concat!(
                concat!("INSERT OR FAIL INTO midturn_context_state (context_id, ", $columns, ") "),
                concat!("VALUES (?1, ", $values, ") ON CONFLICT DO UPDATE SET (", $columns, ") = (", $values, ")")
            )
        };
    }
    let sql = upsert!(
        "paused, turn_id, owed_since, command, errors, crashes, failing_since, last_error, needs_seed, owner, token, \
         running_since, stopped, delayed_since, delayed_until, is_back_off, input_retry_at, lane, ticket" =
            "?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20"
    );
    let (Control { running, delay, place, .. }, owed) = (control, control.owed.as_ref());
    let values = params![
        id.as_str(),
        control.paused,
        owed.map(|owed| owed.id),
        owed.map(|owed| owed.since),
        owed.and_then(|owed| owed.command).map(|sequence| sequence as i64),
        owed.map(|owed| owed.errors),
        owed.map(|owed| owed.crashes),
        owed.and_then(|owed| owed.failing_since),
        owed.and_then(|owed| owed.last_error.as_deref()),
        owed.map(|owed| owed.needs_seed),
        running.map(|running| running.holder.owner.0),
        running.map(|running| running.holder.token),
        running.map(|running| running.since),
        running.and_then(|running| running.stopped).map(|sequence| sequence as i64),
        delay.map(|delay| delay.since),
        delay.map(|delay| delay.until),
        delay.map(|delay| delay.is_back_off),
        control.input_retry_at,
        place.map(|place| place.lane.number()),
        place.map(|place| place.ticket),
    ];
    run(connection, sql, values)
}

fn set_settings(connection: &Connection, Settings { policy, trim_due, live, pauses }: &Settings) -> Result<usize> {
    let sql = "UPDATE midturn_settings SET ttl_ms = ?, cap = ?, total_cap = ?, overflow = ?, max_failures = ?, \
               retention_ms = ?, retry_for_ms = ?, is_trim_due = ?, live = ?, pauses = ?";
    let values = (
        policy.ttl.map(time::millis),
        policy.cap.map(|cap| cap as i64),
        policy.total_cap.map(|cap| cap as i64),
        policy.overflow.name(),
        policy.max_failures,
        time::millis(policy.retention),
        time::millis(policy.retry_for),
        trim_due,
        live.map_or(-1, |live| live as i64),
        pauses.to_text(),
    );
    run(connection, sql, values)
}
