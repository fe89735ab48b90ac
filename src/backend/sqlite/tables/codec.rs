//! Rows in and out of SQLite.

use std::time::Duration;

use rusqlite::types::{FromSql, ValueRef};
use uuid::Uuid;

use crate::error::Result;
use crate::model::{ContextId, Priority, State, time};
use crate::repository::{ContextRow, Control, OwnerId, Place, Row, TurnRow};

/// A query of `midturn_inputs AS i` whose rows [`row`] reads.
macro_rules! select_rows {
    ($($rest:expr),+) => {
        concat!(
            "SELECT i.sequence, uuid, i.context_id, source, is_command, enqueued_at, ttl_ms, priority, state, \
             changed_at, expires_at, owner, deliveries, i.failures, size, reason FROM midturn_inputs AS i ",
            $($rest),+
        )
    };
}
pub(super) use select_rows;

/// A query of `midturn_context_state AS c`, with the time as `?1`, whose rows [`context`] reads.
macro_rules! select_contexts {
    ($rest:expr) => {
        concat!(
            "SELECT context_id, pending, claimed, paused, unfinished, failures, last_error, retry_at, \
             suspended_until, place_priority, place_ticket, turn_owner, turn_token, turn_since, turn_command, \
             turn_stopped, CASE WHEN pending > 0 AND EXISTS (SELECT 1 FROM midturn_inputs \
             INDEXED BY midturn_inputs_by_context_expiry WHERE context_id = c.context_id AND state = 'pending' \
             AND expires_at IS NOT NULL) THEN (SELECT count(*) FROM midturn_inputs \
             INDEXED BY midturn_inputs_by_context_expiry WHERE context_id = c.context_id AND state = 'pending' \
             AND expires_at <= ?1) END FROM midturn_context_state AS c ",
            $rest
        )
    };
}
pub(super) use select_contexts;

/// Reads columns one after another. What a hand edit has spoiled reads as a default, and is noted.
struct Columns<'a> {
    row: &'a rusqlite::Row<'a>,
    next: usize,
    damaged: bool,
}

impl<'a> Columns<'a> {
    fn of(row: &'a rusqlite::Row<'a>) -> Self {
        Self { row, next: 0, damaged: false }
    }

    fn read<T>(&mut self, parse: impl FnOnce(ValueRef<'a>) -> Option<T>) -> Option<T> {
        let value = self.row.get_ref(self.next).ok().and_then(parse);
        self.next += 1;
        self.damaged |= value.is_none();
        value
    }

    fn get<T: FromSql + Default>(&mut self) -> T {
        self.read(|value| T::column_result(value).ok()).unwrap_or_default()
    }

    fn text<T>(&mut self, parse: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        self.read(|value| parse(value.as_str().ok()?))
    }
}

fn priority(number: usize) -> Option<Priority> {
    Priority::ALL.get(number).copied()
}

/// `known` is the context that the row is expected to have, whose id it then shares.
pub fn row(row: &rusqlite::Row<'_>, known: Option<&ContextId>) -> Result<Row> {
    let mut columns = Columns::of(row);
    let sequence = columns.get();
    let context = |id: &str| known.filter(|known| known.as_str() == id).cloned().or_else(|| id.parse().ok());
    Ok(Row {
        sequence,
        uuid: columns.text(|text| text.parse().ok()).unwrap_or(Uuid::from_u64_pair(0, sequence)),
        context: columns.text(context).map_or_else(|| ContextId::new("\u{fffd}"), Ok)?,
        source: columns.get::<Option<String>>().map(Into::into),
        is_command: columns.get(),
        enqueued_at: columns.get(),
        ttl: columns.get::<Option<u64>>().map(Duration::from_millis),
        priority: columns.read(|value| priority(usize::column_result(value).ok()?)).unwrap_or(Priority::Later),
        state: columns.text(|text| text.parse().ok()).unwrap_or(State::Dead),
        changed_at: columns.get(),
        expires_at: columns.get(),
        owner: columns.get::<Option<i64>>().map(OwnerId),
        deliveries: columns.get(),
        failures: columns.get(),
        size: columns.get(),
        reason: columns.get(),
        damaged: columns.damaged,
    })
}

/// `None` if the id cannot be read; nobody could name such a context.
pub fn context(row: &rusqlite::Row<'_>, known: Option<&ContextId>) -> Option<ContextRow> {
    let mut columns = Columns::of(row);
    let id = columns.text(|id| known.cloned().or_else(|| id.parse().ok()))?;
    let (pending, claimed): (u64, u64) = (columns.get(), columns.get());
    let control = Control {
        paused: columns.get(),
        unfinished: columns.get(),
        failures: columns.get(),
        last_error: columns.get(),
        retry_at: columns.get(),
        suspended_until: columns.get(),
        place: (columns.get::<Option<usize>>().and_then(priority))
            .zip(columns.get::<Option<u64>>())
            .map(|(priority, ticket)| Place { priority, ticket }),
        turn: {
            let owner = columns.get::<Option<i64>>().map(OwnerId);
            let (token, since, command, stopped) = (columns.get(), columns.get(), columns.get(), columns.get());
            owner.map(|owner| TurnRow { owner, token, since, command, stopped })
        },
    };
    let overdue = columns.get::<Option<u64>>();
    let pending = pending.saturating_sub(overdue.unwrap_or(0));
    Some(ContextRow { id, pending, can_expire: overdue.is_some(), claimed, control })
}

pub fn millis(span: Option<Duration>) -> Option<i64> {
    span.map(time::millis)
}
