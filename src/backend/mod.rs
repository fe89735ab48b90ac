//! Storage only. Nothing here knows a queue rule.

pub mod memory;
mod pool;
#[cfg(feature = "postgres")]
pub mod postgres;
pub mod sqlite;

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Error, Result};
use crate::model::{ContextId, State};
use crate::repository::Row;

/// The contexts that a transaction must report to other owners.
pub type Stirred = BTreeSet<ContextId>;

/// Changes to each context's pending and claimed counts that a transaction has yet to store.
#[derive(Default)]
pub struct Uncounted(BTreeMap<ContextId, (i64, i64)>);

impl Uncounted {
    fn add(&mut self, id: &ContextId, state: State, change: i64) {
        if state.is_live() {
            let (pending, claimed) = self.0.entry(id.clone()).or_default();
            *if state == State::Pending { pending } else { claimed } += change;
        }
    }

    fn follow(&mut self, was: State, row: &Row) {
        self.add(&row.context, was, -1);
        self.add(&row.context, row.state, 1);
    }

    fn take(&mut self) -> BTreeMap<ContextId, (i64, i64)> {
        std::mem::take(&mut self.0)
    }
}

/// Refuses a schema that `migrations` do not reach, and gives those that it still lacks.
fn migrations_after(version: u32, migrations: &'static [&'static str]) -> Result<&'static [&'static str]> {
    migrations.get(version as usize..).ok_or(Error::NewerSchema { found: version, supported: migrations.len() as u32 })
}

/// Describes each stored count that is wrong, in SQL that both databases read.
const MISCOUNTED: &str = "\
    SELECT 'the stored counts of context ' || context_id || ' do not match its inputs' FROM ( \
        SELECT context_id, pending, claimed FROM midturn_context_state UNION ALL \
        SELECT context_id, -count(*) FILTER (WHERE state = 'pending'), -count(*) FILTER (WHERE state = 'claimed') \
        FROM midturn_inputs GROUP BY context_id) AS both_counts \
    GROUP BY context_id HAVING sum(pending) <> 0 OR sum(claimed) <> 0 \
    UNION ALL SELECT 'the stored total does not match the inputs' FROM midturn_settings WHERE total_cap IS NOT NULL \
    AND live <> (SELECT coalesce(sum(pending + claimed), 0) FROM midturn_context_state)";
