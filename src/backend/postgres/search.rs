//! The searches for rows and for contexts.
//!
//! A search over many contexts, in a transaction that locks, takes those that it finds and passes
//! over those that another writer has. So a writer that is stalled in one context delays no search.

use std::collections::BTreeSet;

use postgres::types::ToSql;

use super::codec;
use super::record::Record;
use super::session::Params;
use super::transaction::Transaction;
use crate::backend::{FEW_READY, position};
use crate::error::{Error, Result};
use crate::model::{ContextId, Contexts, Priority, State};
use crate::repository::{ContextRow, ContextScan, Lane, Rank, Row, Scan};

/// A query of inputs, each with the version of its context, that leaves out the contexts in `$1`.
macro_rules! select_rows {
    ($($rest:expr),+) => {
        concat!(
            "SELECT i, (SELECT version FROM midturn_context_rows WHERE context_id = i.context_id) \
             FROM midturn_input_rows AS i WHERE context_id <> ALL ($1) AND ",
            $($rest),+
        )
    };
}

/// A query of the inputs after the rank in `$4` and `$5` and up to the position in `$6`, with the limit in `$7`.
macro_rules! select_tier {
    ($tier:literal) => {
        select_rows!(
            $tier,
            concat!(" AND (", position!(), ", sequence) > ($4, $5) AND ", position!(), " <= $6"),
            concat!(" ORDER BY ", position!(), ", sequence LIMIT $7")
        )
    };
}

/// A query of contexts that leaves out those in `$1`.
macro_rules! select_contexts {
    ($rest:literal) => {
        concat!("SELECT c FROM midturn_context_rows AS c WHERE context_id <> ALL ($1) AND ", $rest)
    };
}

/// Where few of a lane's contexts are named, they are read and sorted. Where many are, one of them
/// comes soon in the order of the tickets.
const READY: &str = "\
    SELECT unnest(CASE WHEN cardinality(few) < $6::bigint \
        THEN ARRAY(SELECT c FROM unnest(few) AS c ORDER BY ticket LIMIT $5) \
        ELSE ARRAY(SELECT c FROM midturn_context_rows AS c WHERE lane = wanted \
                   AND starts_with(context_id, $3) AND context_id <> ALL ($1) ORDER BY ticket LIMIT $5) END) \
    FROM (SELECT wanted, ARRAY(SELECT c FROM midturn_context_rows AS c WHERE lane + 0 = wanted \
              AND context_id >= $3 AND context_id < $4 AND context_id <> ALL ($1) \
              ORDER BY lane + 0, context_id LIMIT $6) AS few \
          FROM unnest($2::bigint[]) AS wanted OFFSET 0) AS heads";

/// The ids in `contexts` are those from the first bound up to, and not including, the second.
fn bounds(contexts: &Contexts) -> (&str, String) {
    // An id has at most 1 KiB, so none reaches this many of the highest character.
    let rest = if let Contexts::One(_) = contexts { "\u{1}".into() } else { char::MAX.to_string().repeat(257) };
    (contexts.stem(), format!("{}{rest}", contexts.stem()))
}

fn at_most(limit: usize) -> i64 {
    i64::try_from(limit).unwrap_or(i64::MAX)
}

impl Transaction<'_> {
    /// The answer to a search, if the working set has it.
    pub fn known_rows(&self, scan: Scan<'_>, limit: usize) -> Option<Vec<Row>> {
        let set = &self.set;
        match scan {
            Scan::Sequences(sequences) => sequences.iter().map(|&sequence| set.row(sequence).cloned()).collect(),
            Scan::Uuid(uuid) => set.uuids.get(&uuid)?.iter().map(|&sequence| set.row(sequence).cloned()).collect(),
            Scan::Tier { contexts: Contexts::One(id), state, priority, after, up_to, skip_paused: false }
                if state.is_live() =>
            {
                set.tier(id, (state == State::Pending, priority, after), up_to, limit)
            }
            Scan::Expiring(Some(id), by) => {
                set.sorted_by(id, limit, |row| row.expires_at.filter(|_| row.is_overdue(by)))
            }
            Scan::Scheduled(Some(id), from) => {
                set.sorted_by(id, limit, |row| row.scheduled_for().filter(|&at| at >= from))
            }
            Scan::Coalescing(id, key) => set.sorted_by(id, limit, |row| {
                (row.state == State::Pending && row.coalescing_key.as_deref() == Some(key)).then_some(())
            }),
            _ => None,
        }
    }

    pub fn search_rows(&mut self, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>> {
        let only = match scan {
            Scan::Tier { contexts: Contexts::One(id), .. } | Scan::Coalescing(id, _) => Some(id),
            Scan::Expiring(id, _) | Scan::Scheduled(id, _) => id,
            _ => None,
        };
        if only.is_none_or(|id| self.set.contexts.get(id).is_some_and(|context| context.is_changed)) {
            self.flush()?;
        }
        self.set.trim();
        let (limit, skips) = (at_most(limit), only.is_none() && !matches!(scan, Scan::Sequences(_) | Scan::Uuid(_)));
        let mut search = |sql, params: Params<'_>| self.search(sql, params, skips);
        let found = match scan {
            Scan::Sequences(sequences) => search(
                select_rows!("sequence = ANY ($2) ORDER BY array_position($2, sequence)"),
                &[&Vec::from_iter(sequences.iter().map(|&sequence| sequence as i64))],
            ),
            Scan::Uuid(uuid) => search(select_rows!("uuid = $2"), &[&uuid]),
            Scan::Tier { contexts: Contexts::One(id), state, priority, after, up_to, skip_paused: false } => search(
                select_tier!("context_id = $8 AND state = $2 AND priority = $3"),
                &[
                    &state.name(),
                    &(priority as i64),
                    &after.position,
                    &(after.sequence as i64),
                    &up_to,
                    &limit,
                    &id.as_str(),
                ],
            ),
            Scan::Tier { contexts, state, priority, after, up_to, skip_paused } => search(
                select_tier!(
                    "state || priority::text = $2 || $3::bigint::text \
                     AND starts_with(context_id, $8) AND (NOT $9 OR context_id = $8) \
                     AND (NOT $10 OR (SELECT paused FROM midturn_context_rows WHERE context_id = i.context_id) IS NULL)"
                ),
                &[
                    &state.name(),
                    &(priority as i64),
                    &after.position,
                    &(after.sequence as i64),
                    &up_to,
                    &limit,
                    &contexts.stem(),
                    &matches!(contexts, Contexts::One(_)),
                    &skip_paused,
                ],
            ),
            Scan::History { contexts: Contexts::One(id), after } => search(
                select_rows!(
                    "context_id = $2 AND state NOT IN ('pending', 'claimed') AND sequence > $3 ORDER BY sequence LIMIT $4"
                ),
                &[&id.as_str(), &(after as i64), &limit],
            ),
            Scan::History { contexts, after } => search(
                select_rows!(
                    "starts_with(context_id, $2) AND state NOT IN ('pending', 'claimed') AND sequence > $3 \
                     ORDER BY sequence LIMIT $4"
                ),
                &[&contexts.stem(), &(after as i64), &limit],
            ),
            Scan::Expiring(None, by) => search(
                select_rows!("state = 'pending' AND expires_at <= $2 ORDER BY expires_at, sequence LIMIT $3"),
                &[&by, &limit],
            ),
            Scan::Expiring(Some(id), by) => search(
                select_rows!(
                    "context_id = $2 AND state = 'pending' AND expires_at IS NOT NULL AND expires_at + 0 <= $3 \
                     ORDER BY expires_at + 0, sequence LIMIT $4"
                ),
                &[&id.as_str(), &by, &limit],
            ),
            // These two are spelled so that each can use only its own index, whatever the statistics say.
            Scan::Scheduled(None, from) => search(
                select_rows!(
                    "due_at >= $2 AND position IS NULL AND state || '' IN ('claimed', 'pending') \
                     ORDER BY due_at, sequence LIMIT $3"
                ),
                &[&from, &limit],
            ),
            Scan::Scheduled(Some(id), from) => search(
                select_rows!(
                    "context_id || '' = $2 AND coalesce(due_at, -1) >= 0 AND coalesce(due_at, -1) >= $3 \
                     AND position IS NULL AND state || '' IN ('claimed', 'pending') \
                     ORDER BY coalesce(due_at, -1), sequence LIMIT $4"
                ),
                &[&id.as_str(), &from, &limit],
            ),
            Scan::Coalescing(id, key) => search(
                select_rows!("context_id || '' = $2 AND coalescing_key = $3 AND state = 'pending' LIMIT $4"),
                &[&id.as_str(), &key, &limit],
            ),
            Scan::Prunable(before) => search(
                select_rows!(
                    "state NOT IN ('pending', 'claimed', 'dead') AND changed_at <= $2 ORDER BY changed_at LIMIT $3"
                ),
                &[&before, &limit],
            ),
        };
        let found = found?;
        if let Scan::Tier { priority, after, up_to, skip_paused: true, .. } = scan {
            self.refuse_latecomers(&found, priority, after, up_to)?;
        }
        let keep = |found: &postgres::Row| {
            let input = codec::row(&found.get(0))?;
            self.set.saw(&input.0.context, found.get(1));
            Ok(self.set.keep_input(input))
        };
        found.iter().map(keep).collect()
    }

    /// Each page of a consumer's search has a snapshot of its own. A context that shows up on a later
    /// one must have nothing that belonged on an earlier one.
    fn refuse_latecomers(&mut self, page: &[postgres::Row], priority: Priority, after: Rank, up_to: i64) -> Result<()> {
        let ids = page.iter().filter_map(|found| found.get::<_, Record<'_>>(0).get::<&str>("context_id"));
        let new = Vec::from_iter(BTreeSet::from_iter(ids.filter(|id| !self.set.versions.contains_key(*id))));
        let sql = concat!(
            "SELECT FROM unnest($1::text[]) AS id, generate_series(0, $2::bigint) AS tier WHERE (SELECT true \
             FROM midturn_inputs WHERE context_id = id AND state = 'pending' AND priority = tier AND ",
            concat!(position!(), " <= CASE WHEN tier < $2 THEN $5::bigint ELSE $3::bigint END"),
            concat!(" AND (tier < $2 OR (", position!(), ", sequence) <= ($3, $4)) LIMIT 1)")
        );
        let is_safe = self.plan.is_none() || new.is_empty() || (priority, after) == (Priority::Now, Rank::START);
        if is_safe
            || self
                .query(sql, &[&new, &(priority as i64), &after.position, &(after.sequence as i64), &up_to])?
                .is_empty()
        {
            Ok(())
        } else {
            Err(Error::Busy)
        }
    }

    pub fn search_contexts(&mut self, scan: ContextScan<'_>) -> Result<Vec<ContextRow>> {
        self.flush()?;
        let skips = !matches!(scan, ContextScan::Active(_));
        let mut search = |sql, params: Params<'_>| self.search(sql, params, skips);
        let found = match scan {
            ContextScan::One(id) => search(select_contexts!("context_id = $2"), &[&id.as_str()]),
            ContextScan::Ready { contexts, max_priority, limit } => {
                let lanes = Vec::from_iter(Lane::up_to(max_priority).map(|lane| i64::from(lane.number())));
                let (first, end) = bounds(contexts);
                search(READY, &[&lanes, &first, &end, &at_most(limit), &FEW_READY])
            }
            ContextScan::DelayedAfter(time) => {
                search(select_contexts!("delayed_since > $2 ORDER BY delayed_since"), &[&time])
            }
            ContextScan::Held(owner) => search(
                select_contexts!(
                    "(owner = coalesce($2, owner) OR claimed IS DISTINCT FROM 0 AND (SELECT true FROM midturn_inputs \
                     WHERE context_id = c.context_id AND state = 'claimed' AND owner = coalesce($2, owner) LIMIT 1))"
                ),
                &[&owner.map(|owner| owner.0)],
            ),
            ContextScan::Deeper { depth, limit } => search(
                select_contexts!("coalesce(pending > 0 AND pending + claimed > $2, true) LIMIT $3"),
                &[&(depth as i64), &at_most(limit)],
            ),
            ContextScan::Active(contexts) => {
                let sql = select_contexts!(
                    "context_id >= $2 AND context_id < $3 AND (coalesce(pending + claimed, 1) > 0 OR paused IS NOT NULL \
                     OR coalesce(turn_id, delayed_until) IS NOT NULL) ORDER BY context_id"
                );
                let (first, end) = bounds(contexts);
                search(sql, &[&first, &end])
            }
        };
        found?.iter().map(|found| self.keep_context(&found.get(0))).collect()
    }

    /// Runs a search, again and again if need be, until the contexts of all that it finds were locked before it ran.
    fn search(&mut self, sql: &'static str, params: Params<'_>, skips: bool) -> Result<Vec<postgres::Row>> {
        let skips = skips && self.may_skip;
        loop {
            let skipped = if skips { self.skipped.clone() } else { Vec::new() };
            let found = self.query(sql, &[&[&skipped as &(dyn ToSql + Sync)], params].concat())?;
            let records = found.iter().filter(|_| self.locks()).map(|found| found.get::<_, Record<'_>>(0));
            let ids =
                Vec::from_iter(records.filter_map(|record| ContextId::stored(record.get::<&str>("context_id")?).ok()));
            if !self.lock(&Vec::from_iter(&ids), skips)? {
                return Ok(found);
            }
        }
    }
}
