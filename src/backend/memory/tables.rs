//! The data and its indexes. Each setter gives back what it replaced, which is all that a rollback
//! needs.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use uuid::Uuid;

use crate::model::{ContextId, Priority, State};
use crate::repository::{Content, Control, Millis, OwnerId, Row, Settings};

pub type Tiers = BTreeMap<(State, Priority), BTreeSet<u64>>;

#[derive(Default)]
pub struct Tables {
    pub rows: BTreeMap<u64, Row>,
    pub contents: HashMap<u64, Content<'static>>,
    pub controls: BTreeMap<ContextId, Control>,
    pub owners: BTreeSet<OwnerId>,
    pub settings: Settings,
    pub last_sequence: u64,

    pub by_uuid: HashMap<Uuid, u64>,
    pub by_tier: Tiers,
    pub by_context: BTreeMap<ContextId, Tiers>,
    pub by_expiry: BTreeSet<(Millis, u64)>,
    pub by_age: BTreeSet<(Millis, u64)>,
    pub by_ticket: BTreeSet<(u64, ContextId)>,
}

fn toggle<T: Ord>(set: &mut BTreeSet<T>, value: T, present: bool) {
    if present {
        set.insert(value);
    } else {
        set.remove(&value);
    }
}

impl Tables {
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
            toggle(tiers.entry((row.state, row.priority)).or_default(), row.sequence, present);
        }
        if in_context.values().all(BTreeSet::is_empty) {
            self.by_context.remove(&row.context);
        }
        if let (State::Pending, Some(expires_at)) = (row.state, row.expires_at) {
            toggle(&mut self.by_expiry, (expires_at, row.sequence), present);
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

    pub fn set_control(&mut self, id: &ContextId, control: Option<Control>) -> Option<Control> {
        let old = self.controls.remove(id);
        for (control, present) in [(&old, false), (&control, true)] {
            if let Some(place) = control.as_ref().and_then(|control| control.place) {
                toggle(&mut self.by_ticket, (place.ticket, id.clone()), present);
            }
        }
        self.controls.extend(control.map(|control| (id.clone(), control)));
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
