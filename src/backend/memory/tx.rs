use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::{Deref, DerefMut};

use uuid::Uuid;

use super::InMemoryRepository;
use super::tables::{Tables, count};
use crate::backend::Stirred;
use crate::error::Result;
use crate::model::{ContextId, Contexts, State};
use crate::repository::{
    Content, ContextRow, ContextScan, Control, Millis, OwnerId, ReadTx, Row, Scan, Settings, WriteTx,
};
use crate::sync::lock;

type Undo = Box<dyn FnOnce(&mut Tables)>;

/// A transaction: the locked tables, and how to undo what was done to them.
pub struct Tx<'a, G> {
    repository: &'a InMemoryRepository,
    tables: G,
    undo: Vec<Undo>,
    stirred: Stirred,
}

impl<'a, G: Deref<Target = Tables>> Tx<'a, G> {
    pub fn new(repository: &'a InMemoryRepository, tables: G) -> Self {
        Self { repository, tables, undo: Vec::new(), stirred: Stirred::new() }
    }

    fn rows<'s>(&'s self, sequences: impl Iterator<Item = u64> + 's) -> impl Iterator<Item = &'s Row> {
        sequences.filter_map(|sequence| self.tables.rows.get(&sequence))
    }

    fn overdue_rows(&self, now: Millis) -> impl Iterator<Item = &Row> {
        self.rows(self.tables.by_expiry.range(..=(now, u64::MAX)).map(|&(_, sequence)| sequence))
    }

    fn context_row(&self, id: &ContextId, now: Millis) -> ContextRow {
        let count = |state| self.tables.by_context.get(id).map_or(0, |tiers| count(tiers, state));
        let overdue = self.overdue_rows(now).filter(|row| row.context == *id).count() as u64;
        ContextRow {
            id: id.clone(),
            pending: count(State::Pending) - overdue,
            can_expire: !self.tables.by_expiry.is_empty(),
            claimed: count(State::Claimed),
            control: self.tables.controls.get(id).cloned().unwrap_or_default(),
        }
    }
}

impl<G: Deref<Target = Tables>> ReadTx for Tx<'_, G> {
    fn settings(&mut self) -> Result<Settings> {
        Ok(self.tables.settings)
    }

    fn row(&mut self, sequence: u64) -> Result<Option<Row>> {
        Ok(self.tables.rows.get(&sequence).cloned())
    }

    fn find(&mut self, uuid: Uuid) -> Result<Option<Row>> {
        Ok(self.rows(self.tables.by_uuid.get(&uuid).copied().into_iter()).next().cloned())
    }

    fn content(&mut self, sequence: u64) -> Result<Option<Content<'static>>> {
        Ok(self.tables.contents.get(&sequence).cloned())
    }

    fn scan(&mut self, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>> {
        let tables = &*self.tables;
        let rows: Box<dyn Iterator<Item = &Row>> =
            match scan {
                Scan::Tier { contexts, state, priority, after, skip_paused } => {
                    let tiers = match contexts {
                        Contexts::One(id) => tables.by_context.get(id),
                        _ => Some(&tables.by_tier),
                    };
                    let tier = tiers.and_then(|tiers| tiers.get(&(state, priority)));
                    let sequences = tier.into_iter().flat_map(move |tier| tier.range((Excluded(after), Unbounded)));
                    let is_paused = |id| tables.controls.get(id).is_some_and(|control| control.paused.is_some());
                    Box::new(self.rows(sequences.copied()).filter(move |row| {
                        contexts.contains(&row.context) && !(skip_paused && is_paused(&row.context))
                    }))
                }
                Scan::History { contexts, after } => {
                    let later = tables.rows.range((Excluded(after), Unbounded)).map(|(_, row)| row);
                    Box::new(later.filter(|row| !row.state.is_live() && contexts.contains(&row.context)))
                }
                Scan::Overdue(now) => Box::new(self.overdue_rows(now)),
                Scan::Prunable(before) => {
                    Box::new(self.rows(tables.by_age.range(..=(before, u64::MAX)).map(|&(_, sequence)| sequence)))
                }
            };
        Ok(rows.take(limit).cloned().collect())
    }

    fn context(&mut self, id: &ContextId, now: Millis) -> Result<ContextRow> {
        Ok(self.context_row(id, now))
    }

    fn contexts(&mut self, scan: ContextScan<'_>, now: Millis) -> Result<Vec<ContextRow>> {
        let tables = &*self.tables;
        if let ContextScan::Line { contexts, max_priority, after, limit } = scan {
            let line = tables.by_ticket.iter().filter(|(ticket, id)| *ticket > after && contexts.contains(id));
            let is_urgent_enough =
                |row: &ContextRow| row.control.place.is_some_and(|place| place.priority <= max_priority);
            return Ok(line.map(|(_, id)| self.context_row(id, now)).filter(is_urgent_enough).take(limit).collect());
        }
        let limit = if let ContextScan::Deeper { limit, .. } = scan { limit } else { usize::MAX };
        let ids: BTreeSet<_> = tables.by_context.keys().chain(tables.controls.keys()).collect();
        let is_wanted = |row: &ContextRow| {
            let live = row.claimed + tables.by_context.get(&row.id).map_or(0, |tiers| count(tiers, State::Pending));
            let control = &row.control;
            match scan {
                ContextScan::Held => row.claimed > 0 || control.turn.is_some(),
                ContextScan::Deeper { depth, .. } => live > depth.max(row.claimed),
                _ => live > 0 || control.turn.is_some() || control.unfinished || control.paused.is_some(),
            }
        };
        Ok(ids.into_iter().map(|id| self.context_row(id, now)).filter(is_wanted).take(limit).collect())
    }

    fn last_ticket(&mut self) -> Result<u64> {
        Ok(self.tables.by_ticket.last().map_or(0, |(ticket, _)| *ticket))
    }

    fn live(&mut self) -> Result<u64> {
        Ok(count(&self.tables.by_tier, State::Pending) + count(&self.tables.by_tier, State::Claimed))
    }

    fn overdue(&mut self, now: Millis) -> Result<u64> {
        Ok(self.overdue_rows(now).count() as u64)
    }

    fn census(&mut self) -> Result<BTreeMap<State, u64>> {
        Ok(State::ALL.iter().map(|&state| (state, count(&self.tables.by_tier, state))).collect())
    }

    fn owners(&mut self) -> Result<Vec<OwnerId>> {
        Ok(self.tables.owners.iter().copied().collect())
    }

    fn is_alive(&mut self, owner: OwnerId) -> Result<bool> {
        Ok(lock(&self.repository.shared.open).contains_key(&owner))
    }
}

impl<G: DerefMut<Target = Tables>> Tx<'_, G> {
    pub fn commit(self) -> Stirred {
        self.stirred
    }

    pub fn roll_back(mut self) {
        while let Some(undo) = self.undo.pop() {
            undo(&mut self.tables);
        }
    }

    /// Calls a setter, and notes that calling it with what it replaced undoes that.
    fn set<V: 'static>(&mut self, value: V, setter: impl Fn(&mut Tables, V) -> V + 'static) -> Result<()> {
        let old = setter(&mut self.tables, value);
        self.undo.push(Box::new(move |tables| drop(setter(tables, old))));
        Ok(())
    }

    fn put_row(&mut self, sequence: u64, row: Option<Row>) -> Result<()> {
        if row.as_ref().is_none_or(|row| !row.state.keeps_content()) {
            self.set(None, move |tables, content| tables.set_content(sequence, content))?;
        }
        self.set(row, move |tables, row| tables.set_row(sequence, row))
    }

    fn put_control(&mut self, id: &ContextId, control: Option<Control>) -> Result<()> {
        let id = id.clone();
        self.set(control, move |tables, control| tables.set_control(&id, control))
    }
}

impl<G: DerefMut<Target = Tables>> WriteTx for Tx<'_, G> {
    fn owner(&mut self) -> Result<(OwnerId, bool)> {
        let owner = self.repository.owner;
        let is_new = !self.tables.owners.contains(&owner);
        self.set(true, move |tables, present| tables.set_owner(owner, present)).map(|()| (owner, is_new))
    }

    fn dismiss(&mut self, owner: OwnerId) -> Result<()> {
        self.set(false, move |tables, present| tables.set_owner(owner, present))
    }

    fn insert(&mut self, row: &Row, content: &Content<'_>) -> Result<Option<u64>> {
        if self.tables.by_uuid.contains_key(&row.uuid) {
            return Ok(None);
        }
        let sequence = self.tables.last_sequence + 1;
        self.set(sequence, |tables, last| std::mem::replace(&mut tables.last_sequence, last))?;
        self.put_row(sequence, Some(Row { sequence, ..row.clone() }))?;
        self.set_content(sequence, content)?;
        self.announce(&row.context)?;
        Ok(Some(sequence))
    }

    fn update(&mut self, _: State, row: &Row) -> Result<()> {
        self.put_row(row.sequence, Some(row.clone()))
    }

    fn set_content(&mut self, sequence: u64, content: &Content<'_>) -> Result<()> {
        let Content { text, metadata, attachments } = content.clone();
        let content = Content { text: text.into_owned().into(), metadata, attachments };
        self.set(Some(content), move |tables, content| tables.set_content(sequence, content))
    }

    fn delete(&mut self, sequence: u64) -> Result<()> {
        self.put_row(sequence, None)
    }

    fn set_control(&mut self, id: &ContextId, control: &Control) -> Result<()> {
        self.put_control(id, Some(control.clone()))
    }

    fn forget(&mut self, id: &ContextId) -> Result<()> {
        if self.tables.by_context.contains_key(id) { Ok(()) } else { self.put_control(id, None) }
    }

    fn set_settings(&mut self, settings: &Settings) -> Result<()> {
        self.set(*settings, |tables, settings| std::mem::replace(&mut tables.settings, settings))
    }

    fn announce(&mut self, id: &ContextId) -> Result<()> {
        self.stirred.insert(id.clone());
        Ok(())
    }
}
