//! The data and its indexes. Each setter gives back what it replaced, which is all that a rollback
//! needs.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use uuid::Uuid;

use crate::model::{ContextId, Priority, State};
use crate::repository::{Content, ContextRow, Lane, LogEntry, Millis, OwnerId, Place, Rank, Row, Settings};

pub type Tiers = BTreeMap<(State, Priority), BTreeSet<Rank>>;

#[derive(Default)]
pub struct Tables {
    pub rows: BTreeMap<u64, Row>,
    pub contents: HashMap<u64, Content<'static>>,
    pub contexts: BTreeMap<ContextId, ContextRow>,
    pub owners: BTreeSet<OwnerId>,
    pub settings: Settings,
    pub last_sequence: u64,
    pub log: VecDeque<LogEntry>,
    pub last_pruned: i64,

    pub by_uuid: HashMap<Uuid, u64>,
    pub by_tier: Tiers,
    pub by_context: BTreeMap<ContextId, Tiers>,
    pub by_expiry: BTreeSet<(Millis, u64)>,
    /// Each scheduled row is here twice: with its context, and without.
    pub by_due: BTreeSet<(Option<ContextId>, Millis, u64)>,
    pub by_coalescing_key: BTreeSet<(ContextId, Arc<str>, u64)>,
    pub by_age: BTreeSet<(Millis, u64)>,
    pub by_ticket: BTreeSet<(Place, String)>,
    pub by_lane: BTreeMap<(Lane, String), i64>,
    pub by_delay: BTreeSet<(Millis, ContextId)>,
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, value: T, present: bool) {
    if present {
        set.insert(value);
    } else {
        set.remove(&value);
    }
}

impl Tables {
    pub fn last_entry(&self) -> i64 {
        self.log.back().map_or(self.last_pruned, |entry| entry.id)
    }

    pub fn set_row(&mut self, sequence: u64, row: Option<Row>) -> Option<Row> {
        let old = self.rows.remove(&sequence);
        if let Some(old) = &old {
            self.by_uuid.remove(&old.uuid);
            self.index(old, false);
        }
        if let Some(row) = row {
            self.by_uuid.insert(row.uuid, sequence);
            self.index(&row, true);
            self.rows.insert(sequence, row);
        }
        old
    }

    fn index(&mut self, row: &Row, present: bool) {
        let in_context = self.by_context.entry(row.context.clone()).or_default();
        for tiers in [&mut self.by_tier, &mut *in_context] {
            toggle(tiers.entry((row.state, row.priority)).or_default(), row.rank(), present);
        }
        if in_context.values().all(BTreeSet::is_empty) {
            self.by_context.remove(&row.context);
        }
        if let (State::Pending, Some(expires_at)) = (row.state, row.expires_at) {
            toggle(&mut self.by_expiry, (expires_at, row.sequence), present);
        }
        if let Some(due_at) = row.scheduled_for() {
            toggle(&mut self.by_due, (None, due_at, row.sequence), present);
            toggle(&mut self.by_due, (Some(row.context.clone()), due_at, row.sequence), present);
        }
        if let (State::Pending, Some(key)) = (row.state, &row.coalescing_key) {
            toggle(&mut self.by_coalescing_key, (row.context.clone(), key.clone(), row.sequence), present);
        }
        if row.state.is_prunable() {
            toggle(&mut self.by_age, (row.changed_at, row.sequence), present);
        }
    }

    pub fn set_content(&mut self, sequence: u64, content: Option<Content<'static>>) -> Option<Content<'static>> {
        match content {
            Some(content) => self.contents.insert(sequence, content),
            None => self.contents.remove(&sequence),
        }
    }

    pub fn set_context(&mut self, id: &ContextId, context: Option<ContextRow>) -> Option<ContextRow> {
        let old = self.contexts.remove(id);
        for (context, present) in old.iter().map(|old| (old, false)).chain(context.iter().map(|new| (new, true))) {
            if let Some(place) = context.control.place {
                toggle(&mut self.by_ticket, (place, id.to_string()), present);
                self.by_lane.remove(&(place.lane, id.to_string()));
                self.by_lane.extend(present.then(|| ((place.lane, id.to_string()), place.ticket)));
            }
            if let Some(delay) = context.control.delay {
                toggle(&mut self.by_delay, (delay.since, id.clone()), present);
            }
        }
        self.contexts.extend(context.map(|context| (id.clone(), context)));
        old
    }

    pub fn set_owner(&mut self, owner: OwnerId, present: bool) -> bool {
        let old = self.owners.contains(&owner);
        toggle(&mut self.owners, owner, present);
        old
    }
}

pub fn count(tiers: &Tiers, state: State) -> u64 {
    Priority::ALL.iter().filter_map(|&priority| tiers.get(&(state, priority))).map(|set| set.len() as u64).sum()
}
