//! Storage only. Nothing here knows a queue rule.

pub mod memory;
mod pool;
#[cfg(feature = "postgres")]
pub mod postgres;
pub mod sqlite;

use crate::error::{Error, Result};

/// A search of the ready queue sorts the contexts that its worker names if there are fewer than this.
const FEW_READY: i64 = 64;

/// Refuses a schema that `migrations` do not reach, and gives those that it still lacks.
fn migrations_after(version: u32, migrations: &'static [&'static str]) -> Result<&'static [&'static str]> {
    migrations.get(version as usize..).ok_or(Error::NewerSchema { found: version, supported: migrations.len() as u32 })
}

/// The position of a row's [`Rank`](crate::repository::Rank), spelled as the indexes have it.
macro_rules! position {
    () => {
        "coalesce(position, 4611686018427387904 + due_at, sequence << 20)"
    };
}
use position;

/// A query that describes each stored count that is wrong, given the tables of contexts and of settings.
macro_rules! miscounted {
    ($contexts:literal, $settings:literal) => {
        concat!(
            "SELECT 'the stored counts of context ' || context_id || ' do not match its inputs; repair them' FROM ( \
             SELECT context_id, pending, claimed FROM ",
            $contexts,
            " UNION ALL SELECT context_id, -count(*) FILTER (WHERE state = 'pending'), \
             -count(*) FILTER (WHERE state = 'claimed') FROM midturn_inputs GROUP BY context_id) AS both_counts \
             GROUP BY context_id HAVING count(pending) = count(*) AND (sum(pending) <> 0 OR sum(claimed) <> 0) \
             UNION ALL SELECT 'the stored total does not match the inputs; repair it' FROM ",
            $settings,
            " WHERE total_cap IS NOT NULL AND live >= 0 \
             AND live <> (SELECT count(*) FROM midturn_inputs WHERE state = 'pending' OR state = 'claimed')"
        )
    };
}
use miscounted;
