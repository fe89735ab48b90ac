//! Rows in and out of PostgreSQL. Its constraints cannot be bypassed as SQLite's can, so only
//! content may turn out to be unreadable.

use std::fmt;

use postgres::types::private::BytesMut;
use postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use crate::error::Result;
use crate::model::{Priority, time};
use crate::repository::{ContextRow, Control, OwnerId, Place, Row, TurnRow};

/// A query of `midturn_inputs AS i` whose rows [`row`] reads.
macro_rules! select_rows {
    ($rest:expr) => {
        concat!(
            "SELECT sequence, uuid, context_id, source, is_command, enqueued_at, ttl_ms, priority, state, \
             changed_at, expires_at, owner, deliveries, failures, size, reason FROM midturn_inputs AS i ",
            $rest
        )
    };
}
pub(super) use select_rows;

/// A query of `midturn_context_state AS c`, with the time as `$1`, whose rows [`context`] reads.
/// `OFFSET 0` keeps the planner to the index of expiry times.
macro_rules! select_contexts {
    ($rest:expr) => {
        concat!(
            "SELECT c.*, (SELECT count(*) FROM (SELECT context_id FROM midturn_inputs \
             WHERE state = 'pending' AND expires_at <= $1 ORDER BY expires_at OFFSET 0) AS due \
             WHERE due.context_id = c.context_id) AS overdue, (SELECT min(expires_at) FROM midturn_inputs \
             WHERE state = 'pending') IS NOT NULL AS can_expire FROM midturn_context_state AS c ",
            $rest
        )
    };
}
pub(super) use select_contexts;

fn priority(number: i64) -> Priority {
    Priority::ALL.get(number as usize).copied().unwrap_or(Priority::Later)
}

pub fn row(row: &postgres::Row) -> Result<Row> {
    let number = |name| row.get::<_, i64>(name);
    Ok(Row {
        sequence: number("sequence") as u64,
        uuid: row.get("uuid"),
        context: row.get::<_, &str>("context_id").parse()?,
        source: row.get::<_, Option<&str>>("source").map(Into::into),
        is_command: row.get("is_command"),
        enqueued_at: number("enqueued_at"),
        ttl: row.get::<_, Option<i64>>("ttl_ms").map(time::span),
        priority: priority(number("priority")),
        state: row.get::<_, &str>("state").parse()?,
        changed_at: number("changed_at"),
        expires_at: row.get("expires_at"),
        owner: row.get::<_, Option<i64>>("owner").map(OwnerId),
        deliveries: number("deliveries") as u32,
        failures: number("failures") as u32,
        size: number("size") as u32,
        reason: row.get("reason"),
        damaged: false,
    })
}

pub fn context(row: &postgres::Row) -> Result<ContextRow> {
    let optional = |name| row.get::<_, Option<i64>>(name);
    let number = |name| optional(name).unwrap_or(0);
    let control = Control {
        paused: row.get("paused"),
        unfinished: row.get("unfinished"),
        failures: number("failures") as u32,
        last_error: row.get("last_error"),
        retry_at: optional("retry_at"),
        suspended_until: optional("suspended_until"),
        place: optional("place_ticket")
            .map(|ticket| Place { priority: priority(number("place_priority")), ticket: ticket as u64 }),
        turn: optional("turn_owner").map(|owner| TurnRow {
            owner: OwnerId(owner),
            token: number("turn_token"),
            since: number("turn_since"),
            command: optional("turn_command").map(|sequence| sequence as u64),
            stopped: optional("turn_stopped").map(|sequence| sequence as u64),
        }),
    };
    Ok(ContextRow {
        id: row.get::<_, &str>("context_id").parse()?,
        pending: (number("pending") - number("overdue")).max(0) as u64,
        can_expire: row.get("can_expire"),
        claimed: number("claimed").max(0) as u64,
        control,
    })
}

/// A parameter that stays out of the driver's debug log.
pub struct Private<T>(pub T);

impl<T> fmt::Debug for Private<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

impl<T: ToSql> ToSql for Private<T> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        self.0.to_sql(kind, out)
    }

    fn accepts(kind: &Type) -> bool {
        T::accepts(kind)
    }

    to_sql_checked!();
}
