//! Reading rows, contexts and the settings out of query results.

use rusqlite::types::{FromSql, ValueRef};
use uuid::Uuid;

use crate::error::Result;
use crate::model::{ContextId, Mode, Policy, Priority, State, time};
use crate::repository::{
    ContextRow, Control, Counts, Delay, Holder, Lane, OwedTurn, OwnerId, Pauses, Place, Row, RunningTurn, Settings,
};

/// A query of `midturn_inputs AS i` whose rows [`row`] reads.
macro_rules! select_rows {
    ($($rest:expr),+) => {
        concat!(
            "SELECT sequence, uuid, context_id, source, author, coalescing_key, detects_command, enqueued_at, ttl_ms, \
             priority, mode, is_command, due_at, position, state, changed_at, \
             expires_at, owner, token, turn_id, deliveries, failures, crashes, failing_since, retry_at, bytes, reason \
             FROM midturn_inputs AS i ",
            $($rest),+
        )
    };
}
pub(super) use select_rows;

/// A query of `midturn_context_state AS c` whose rows [`context`] reads. `pending_now` and
/// `claimed_now` are right even after an edit by hand.
macro_rules! select_contexts {
    ($($rest:expr),+) => {
        concat!(
            "SELECT context_id, coalesce(pending, (SELECT count(*) FROM midturn_inputs \
             WHERE context_id = c.context_id AND state = 'pending')) AS pending_now, \
             coalesce(claimed, (SELECT count(*) FROM midturn_inputs \
             WHERE context_id = c.context_id AND state = 'claimed')) AS claimed_now, next_expiry, next_due, paused, \
             turn_id, owed_since, command, errors, crashes, failing_since, last_error, needs_seed, owner, token, \
             running_since, stopped, delayed_since, delayed_until, is_back_off, input_retry_at, lane, ticket \
             FROM midturn_context_state AS c ",
            $($rest),+
        )
    };
}
pub(super) use select_contexts;

/// The query whose row [`settings`] reads.
pub const SELECT_SETTINGS: &str = "\
    SELECT version, ttl_ms, cap, total_cap, overflow, max_failures, retention_ms, retry_for_ms, is_trim_due, \
    CASE WHEN total_cap IS NULL THEN NULL WHEN live >= 0 THEN live \
    ELSE (SELECT count(*) FROM midturn_inputs WHERE state = 'pending' OR state = 'claimed') END, pauses, \
    max(deleted_sequence, coalesce((SELECT max(sequence) FROM midturn_inputs), 0)) \
    FROM midturn_settings, midturn_schema";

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

    fn unsigned(&mut self) -> Option<u64> {
        self.read(|value| value.as_i64_or_null().ok()?.map(u64::try_from).transpose().ok()).flatten()
    }

    fn one_of<T: Copy>(&mut self, all: &[T]) -> Option<T> {
        self.read(|value| all.get(usize::try_from(value.as_i64().ok()?).ok()?).copied())
    }

    fn holder(&mut self) -> Option<Holder> {
        let (owner, token) = (self.get::<Option<i64>>(), self.get::<Option<i64>>());
        owner.map(|owner| Holder { owner: OwnerId(owner), token: token.unwrap_or_default() })
    }

    /// Reads the columns of something that is there only if its first column is.
    fn group<T>(&mut self, columns: usize, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let end = self.next + columns;
        let value = if matches!(self.row.get_ref(self.next), Ok(ValueRef::Null)) { None } else { read(self) };
        self.next = end;
        value
    }
}

/// `known` is the context that the row is expected to have, whose id it then shares.
pub fn row(row: &rusqlite::Row<'_>, known: Option<&ContextId>) -> Result<Row> {
    let mut columns = Columns::of(row);
    let sequence = columns.unsigned().unwrap_or_default();
    let context = |id: &str| known.filter(|known| known.as_str() == id).cloned().or_else(|| ContextId::stored(id).ok());
    Ok(Row {
        sequence,
        uuid: columns.text(|text| text.parse().ok()).unwrap_or(Uuid::from_u64_pair(0, sequence)),
        context: columns.text(context).map_or_else(|| ContextId::new("\u{fffd}"), Ok)?,
        source: columns.get::<Option<String>>().map(Into::into),
        author: columns.get::<Option<String>>().map(Into::into),
        coalescing_key: columns.get::<Option<String>>().map(Into::into),
        detects_command: columns.get(),
        enqueued_at: columns.get(),
        ttl: columns.get::<Option<i64>>().map(time::span),
        priority: columns.one_of(&Priority::ALL).unwrap_or(Priority::Later),
        mode: columns.one_of(Mode::ALL).unwrap_or_default(),
        is_command: columns.get(),
        due_at: columns.get(),
        position: columns.get(),
        state: columns.text(|text| text.parse().ok()).unwrap_or(State::Dead),
        changed_at: columns.get(),
        expires_at: columns.get(),
        holder: columns.group(2, Columns::holder),
        turn: columns.get(),
        deliveries: columns.get(),
        failures: columns.get(),
        crashes: columns.get(),
        failing_since: columns.get(),
        retry_at: columns.get(),
        size: columns.get(),
        reason: columns.get(),
        damaged: columns.damaged,
    })
}

/// `None` if the id cannot be read; nobody could name such a context.
pub fn context(row: &rusqlite::Row<'_>, known: Option<&ContextId>) -> Option<ContextRow> {
    let mut columns = Columns::of(row);
    let id = columns.text(|id| known.cloned().or_else(|| ContextId::stored(id).ok()))?;
    let counts = Counts {
        pending: columns.unsigned().unwrap_or_default(),
        claimed: columns.unsigned().unwrap_or_default(),
        next_expiry: columns.get(),
        next_due: columns.get(),
    };
    let control = Control {
        paused: columns.get(),
        owed: columns.group(8, |columns| {
            Some(OwedTurn {
                id: columns.get(),
                since: columns.get(),
                command: columns.unsigned(),
                errors: columns.get(),
                crashes: columns.get(),
                failing_since: columns.get(),
                last_error: columns.get(),
                needs_seed: columns.get(),
            })
        }),
        running: columns.group(4, |columns| {
            Some(RunningTurn { holder: columns.holder()?, since: columns.get(), stopped: columns.unsigned() })
        }),
        delay: columns
            .group(3, |columns| Some(Delay { since: columns.get(), until: columns.get(), is_back_off: columns.get() })),
        input_retry_at: columns.get(),
        place: columns.group(2, |columns| Some(Place { lane: columns.one_of(&Lane::ALL)?, ticket: columns.get() })),
    };
    Some(ContextRow { id, counts, control })
}

/// The format's version, the settings and the highest sequence that was ever used.
pub fn settings(row: &rusqlite::Row<'_>) -> Option<(u32, Settings, u64)> {
    let mut columns = Columns::of(row);
    let version = columns.get();
    let policy = Policy {
        ttl: columns.get::<Option<i64>>().map(time::span),
        cap: columns.unsigned(),
        total_cap: columns.unsigned(),
        overflow: columns.text(|text| text.parse().ok())?,
        max_failures: columns.get(),
        retention: time::span(columns.get()),
        retry_for: time::span(columns.get()),
    };
    let (trim_due, live) = (columns.get(), columns.unsigned());
    let pauses = Pauses::from_text(columns.get::<Option<String>>().as_deref()).ok()?;
    let settings = Settings { policy, trim_due, live, pauses };
    let last_sequence = columns.unsigned()?;
    (!columns.damaged && policy.check().is_ok()).then_some((version, settings, last_sequence))
}
