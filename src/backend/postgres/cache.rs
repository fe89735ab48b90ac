//! What this repository's last commits left in their contexts, so that a claim after an enqueue, or
//! an ack after a claim, needs no load. It is only a guess, which the commit checks as it does a load.

use std::collections::HashMap;

use super::transaction::Transaction;
use super::working_set::{Context, Input};
use crate::error::{Error, Result};
use crate::model::ContextId;
use crate::repository::{Needs, Settings};
use crate::sync::lock;

/// With contents of at most 4 KiB, these keep it under 20 MiB.
const MOST_CONTEXTS: usize = 256;
const MOST_ROWS: usize = 16;

#[derive(Default)]
pub struct Cache {
    settings: Option<(Settings, i64)>,
    /// Each with its version and its live rows.
    contexts: HashMap<ContextId, (i64, Context, Vec<Input>)>,
}

impl Transaction<'_> {
    /// Begins with what is cached in place of a load, if that is all that is needed. An entry is used
    /// once, so a write that is tried again loads.
    pub fn take_cached(&mut self, needs: &[&Needs]) -> bool {
        let ids = || needs.iter().flat_map(|needs| &needs.contexts);
        if self.locks() || needs.iter().any(|needs| !needs.inserts.is_empty()) || !self.may_begin_with_a_change() {
            return false;
        }
        let mut cache = lock(&self.repository.cache);
        if ids().next().is_none() || !ids().all(|id| cache.contexts.contains_key(id)) {
            return false;
        }
        for (id, (version, context, inputs)) in ids().filter_map(|id| cache.contexts.remove_entry(id)) {
            self.set.saw(&id, Some(version));
            self.set.contexts.insert(id.clone(), context);
            inputs.into_iter().for_each(|input| _ = self.set.keep_input((input.row, input.content)));
            self.guessed.push(id);
        }
        self.settings.clone_from(&cache.settings);
        self.alive.extend(self.repository.owner_id().map(|own| (own, true)));
        self.has_started = true;
        true
    }

    /// Fails with [`Error::Busy`] unless the cached contexts that no commit will check were right.
    pub fn check_guesses(&mut self, commits: bool) -> Result<()> {
        let is_unchecked =
            |id: &&ContextId| !commits || !self.set.contexts.get(*id).is_some_and(|context| context.is_changed);
        let (ids, versions): (Vec<_>, Vec<_>) = self
            .guessed
            .iter()
            .filter(is_unchecked)
            .map(|id| (id.to_string(), self.set.versions.get(id).copied().flatten()))
            .unzip();
        if ids.is_empty() {
            return Ok(());
        }
        let sql = "SELECT FROM midturn_policy, midturn_schema WHERE revision = $3 AND version = 2 \
                   AND pg_try_advisory_xact_lock_shared($4) IS NOT TRUE AND cardinality($1::text[]) = \
                   (SELECT count(*) FROM unnest($1, $2::bigint[]) AS seen (context_id, version) \
                    JOIN midturn_context_rows USING (context_id, version))";
        let (revision, own) = (self.settings.as_ref().map(|(_, revision)| *revision), self.repository.owner_id());
        let found = self.query(sql, &[&ids, &versions, &revision, &own.map(|own| own.0)]);
        if found.is_ok_and(|found| !found.is_empty()) { Ok(()) } else { Err(Error::Busy) }
    }

    /// Caches the contexts in which this write, which has ended well, leaves something to claim, settle or finish.
    pub fn fill_cache(&mut self) {
        let (set, mut cache) = (std::mem::take(&mut self.set), lock(&self.repository.cache));
        if self.settings.is_none() || cache.contexts.len() >= MOST_CONTEXTS {
            cache.contexts.clear();
        }
        cache.settings = self.settings.take();
        let mut live = HashMap::<_, Vec<_>>::new();
        for input in set.inputs.into_values().filter(|input| input.row.state.is_live()) {
            live.entry(input.row.context.clone()).or_default().push(input);
        }
        for (id, context) in set.contexts {
            let inputs = live.remove(&id).unwrap_or_default();
            let is_busy = !inputs.is_empty() || context.row.control.running.is_some();
            let fits = inputs.len() <= MOST_ROWS && cache.contexts.len() < MOST_CONTEXTS;
            match set.versions.get(&id) {
                Some(&Some(version)) if is_busy && fits && context.loaded_to.is_some() && cache.settings.is_some() => {
                    cache.contexts.insert(id, (version, context, inputs))
                }
                _ => cache.contexts.remove(&id),
            };
        }
    }
}
