//! What this repository's last commits left in their contexts, so that its next write there needs no
//! load. It is only a guess, which the commit checks as it does a load.

use std::collections::HashMap;

use uuid::Uuid;

use super::transaction::Transaction;
use super::working_set::{Context, Input};
use crate::error::{Error, Result};
use crate::model::ContextId;
use crate::repository::{Needs, Settings};
use crate::sync::lock;

/// With contents of at most 4 KiB, these keep it under 20 MiB.
const MOST_CONTEXTS: usize = 256;
const MOST_ROWS: usize = 16;

/// How many enqueues in a row must have been foreseeable before one is guessed.
const STREAK: u32 = 3;

#[derive(Default)]
pub struct Cache {
    settings: Option<(Settings, i64)>,
    /// Each with its version and its live rows.
    contexts: HashMap<ContextId, (i64, Context, Vec<Input>)>,
    /// The sequence that the server gives next, unless another host enqueues.
    next_sequence: u64,
    streak: u32,
}

/// What a write has taken for granted, and has not checked yet.
#[derive(Default)]
pub struct Guesses {
    pub contexts: Vec<ContextId>,
    /// These are still to be drawn.
    pub sequences: Vec<i64>,
    /// Only inserting these shows that they were free.
    uuids: Vec<Uuid>,
}

impl Transaction<'_> {
    /// Begins with what is cached in place of a load, if that is all that is needed. An entry is used
    /// once, so a write that is tried again loads.
    pub fn take_cached(&mut self, needs: &[&Needs]) -> bool {
        let ids = || needs.iter().flat_map(|needs| &needs.contexts);
        if self.locks() || ids().next().is_none() || !self.may_begin_with_a_change() {
            return false;
        }
        let mut cache = lock(&self.repository.cache);
        // Whoever looks into an idle context has probably been told of another host's input.
        let is_enough = |needs: &Needs, (_, context, inputs): &(_, Context, Vec<_>)| match needs.inserts.is_empty() {
            _ if needs.rows && context.loaded_to.is_none() => false,
            true => !inputs.is_empty() || context.row.control.running.is_some(),
            false => cache.streak >= STREAK,
        };
        let has_all = |needs: &&Needs| {
            needs.contexts.iter().all(|id| cache.contexts.get(id).is_some_and(|cached| is_enough(needs, cached)))
        };
        if !needs.iter().all(has_all) {
            return false;
        }
        for (id, (version, context, inputs)) in ids().filter_map(|id| cache.contexts.remove_entry(id)) {
            self.set.saw(&id, Some(version));
            self.set.contexts.insert(id.clone(), context);
            inputs.into_iter().for_each(|input| _ = self.set.keep_input((input.row, input.content)));
            self.guesses.contexts.push(id);
        }
        for &uuid in needs.iter().flat_map(|needs| &needs.inserts) {
            self.set.uuids.entry(uuid).or_default();
            self.sequences.push_back(cache.next_sequence);
            self.guesses.sequences.push(cache.next_sequence as i64);
            self.guesses.uuids.push(uuid);
            cache.next_sequence += 1;
        }
        self.settings.clone_from(&cache.settings);
        self.alive.extend(self.repository.owner_id().map(|own| (own, true)));
        self.has_started = true;
        true
    }

    /// Notes whether the cache would have foreseen a load that drew sequences.
    pub fn score_load(&self, ids: &[&ContextId]) {
        let (Some(first), Some(last)) = (self.sequences.front(), self.sequences.back()) else { return };
        let mut cache = lock(&self.repository.cache);
        let is_current = |id: &&ContextId| {
            cache.contexts.get(*id).is_none_or(|(version, ..)| self.set.versions.get(*id) == Some(&Some(*version)))
        };
        let was_foreseen = *first == cache.next_sequence && ids.iter().all(is_current);
        (cache.streak, cache.next_sequence) = (if was_foreseen { STREAK.min(cache.streak + 1) } else { 0 }, last + 1);
    }

    /// Fails with [`Error::Busy`] unless the guesses that no commit will check were right.
    pub fn check_guesses(&mut self, commits: bool) -> Result<()> {
        if !self.guesses.uuids.iter().all(|uuid| commits && self.set.uuids.get(uuid).is_some_and(Option::is_some)) {
            return Err(Error::Busy);
        }
        let is_unchecked =
            |id: &&ContextId| !commits || !self.set.contexts.get(*id).is_some_and(|context| context.is_changed);
        let (ids, versions): (Vec<_>, Vec<_>) = self
            .guesses
            .contexts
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

    /// Caches what this write has left, if that `is_sound`, and otherwise stops guessing sequences.
    pub fn update_cache(&mut self, is_sound: bool) {
        let (set, mut cache) = (std::mem::take(&mut self.set), lock(&self.repository.cache));
        if !is_sound {
            cache.streak *= u32::from(self.guesses.uuids.is_empty());
            return;
        }
        if self.settings.is_none() || cache.contexts.len() >= MOST_CONTEXTS {
            cache.contexts.clear();
        }
        cache.settings = self.settings.take();
        let mut live = HashMap::<_, Vec<_>>::new();
        for input in set.inputs.into_values().filter(|input| input.row.state.is_live()) {
            live.entry(input.row.context.clone()).or_default().push(input);
        }
        let room = if cache.settings.is_some() { MOST_CONTEXTS - cache.contexts.len() } else { 0 };
        for (id, mut context) in set.contexts.into_iter().take(room) {
            let mut inputs = live.remove(&id).unwrap_or_default();
            if inputs.len() > MOST_ROWS || context.loaded_to.is_none() {
                (inputs, context.loaded_to) = (Vec::new(), None);
            }
            if let Some(&Some(version)) = set.versions.get(&id) {
                cache.contexts.insert(id, (version, context, inputs));
            }
        }
    }
}
