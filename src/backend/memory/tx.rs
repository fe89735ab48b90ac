//! A transaction on the tables in memory.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::{Deref, DerefMut};

use super::InMemoryRepository;
use super::tables::{Tables, count};
use crate::backend::FEW_READY;
use crate::error::Result;
use crate::model::{ContextId, Contexts, State, time};
use crate::repository::{
    Content, ContextRow, ContextScan, Count, Lane, LogEntry, LogPage, Millis, Mutation, OwnerId, Place, ReadTx, Row,
    Scan, Settings, WriteTx,
};
use crate::sync::lock;

type Undo = Box<dyn FnOnce(&mut Tables)>;

/// A transaction: the locked tables, and how to undo what was done to them.
pub struct Transaction<'a, G> {
    repository: &'a InMemoryRepository,
    tables: G,
    undo: Vec<Undo>,
    notified: BTreeSet<ContextId>,
    has_logged: bool,
}

impl<'a, G: Deref<Target = Tables>> Transaction<'a, G> {
    pub fn new(repository: &'a InMemoryRepository, tables: G) -> Self {
        Self { repository, tables, undo: Vec::new(), notified: BTreeSet::new(), has_logged: false }
    }

    fn with_sequences<'s>(&'s self, sequences: impl Iterator<Item = u64> + 's) -> impl Iterator<Item = &'s Row> {
        sequences.filter_map(|sequence| self.tables.rows.get(&sequence))
    }

    fn expiring(&self, id: Option<&ContextId>, by: Millis) -> impl Iterator<Item = &Row> {
        let rows = self.with_sequences(self.tables.by_expiry.range(..=(by, u64::MAX)).map(|&(_, sequence)| sequence));
        rows.filter(move |row| id.is_none_or(|id| row.context == *id))
    }

    /// The ids of the contexts with the lowest tickets in a lane.
    fn front_of_lane(&self, contexts: &Contexts, lane: Lane, limit: usize) -> Vec<&str> {
        let (tables, stem) = (&*self.tables, contexts.stem());
        let named = tables.by_lane.range((lane, stem.to_owned())..);
        let named = named.take_while(|((of, id), _)| *of == lane && id.starts_with(stem)).take(FEW_READY as usize);
        let few: BTreeSet<_> = named.map(|((_, id), ticket)| (*ticket, id.as_str())).collect();
        if few.len() < FEW_READY as usize {
            return few.iter().map(|(_, id)| *id).take(limit).collect();
        }
        let all = tables.by_ticket.range((Place { lane, ticket: i64::MIN }, String::new())..);
        let ids = all.take_while(|(place, _)| place.lane == lane).map(|(_, id)| id.as_str());
        ids.filter(|id| id.starts_with(stem)).take(limit).collect()
    }
}

impl<G: Deref<Target = Tables>> ReadTx for Transaction<'_, G> {
    fn settings(&mut self) -> Result<Settings> {
        let Tables { settings, by_tier, .. } = &*self.tables;
        let live = settings.policy.total_cap.map(|_| count(by_tier, State::Pending) + count(by_tier, State::Claimed));
        Ok(Settings { live, ..settings.clone() })
    }

    fn content(&mut self, row: &Row) -> Result<Option<Content<'static>>> {
        Ok(self.tables.contents.get(&row.sequence).cloned())
    }

    fn rows(&mut self, scan: Scan<'_>, limit: usize) -> Result<Vec<Row>> {
        let tables = &*self.tables;
        let rows: Box<dyn Iterator<Item = &Row>> = match scan {
            Scan::Sequences(sequences) => Box::new(self.with_sequences(sequences.iter().copied())),
            Scan::Uuid(uuid) => Box::new(self.with_sequences(tables.by_uuid.get(&uuid).copied().into_iter())),
            Scan::Tier { contexts, state, priority, after, up_to, skip_paused } => {
                let tiers =
                    if let Contexts::One(id) = contexts { tables.by_context.get(id) } else { Some(&tables.by_tier) };
                let tier = tiers.and_then(|tiers| tiers.get(&(state, priority)));
                let ranks = tier.into_iter().flat_map(move |tier| tier.range((Excluded(after), Unbounded)));
                let sequences = ranks.take_while(move |rank| rank.position <= up_to).map(|rank| rank.sequence);
                let is_paused =
                    |id: &str| tables.contexts.get(id).is_some_and(|context| context.control.paused.is_some());
                let is_wanted = move |row: &&Row| {
                    contexts.contains(&row.context) && !(skip_paused && is_paused(row.context.as_str()))
                };
                Box::new(self.with_sequences(sequences).filter(is_wanted))
            }
            Scan::History { contexts, after } => {
                let later = tables.rows.range((Excluded(after), Unbounded)).map(|(_, row)| row);
                Box::new(later.filter(|row| !row.state.is_live() && contexts.contains(&row.context)))
            }
            Scan::Expiring(id, by) => Box::new(self.expiring(id, by)),
            Scan::Scheduled(id, from) => {
                let found = tables.by_due.range((id.cloned(), from, 0)..=(id.cloned(), Millis::MAX, u64::MAX));
                Box::new(self.with_sequences(found.map(|&(.., sequence)| sequence)))
            }
            Scan::Coalescing(id, key) => {
                let found =
                    tables.by_coalescing_key.range((id.clone(), key.into(), 0)..=(id.clone(), key.into(), u64::MAX));
                Box::new(self.with_sequences(found.map(|&(.., sequence)| sequence)))
            }
            Scan::Prunable(before) => {
                Box::new(self.with_sequences(tables.by_age.range(..=(before, u64::MAX)).map(|&(_, sequence)| sequence)))
            }
        };
        Ok(rows.take(limit).cloned().collect())
    }

    fn contexts(&mut self, scan: ContextScan<'_>) -> Result<Vec<ContextRow>> {
        let (stored, all) = (&self.tables.contexts, self.tables.contexts.values());
        let live = |context: &ContextRow| context.counts.pending + context.counts.claimed;
        let found: Box<dyn Iterator<Item = &ContextRow>> = match scan {
            ContextScan::One(id) => Box::new(stored.get(id).into_iter()),
            ContextScan::Ready { contexts, max_priority, limit } => {
                let fronts = Lane::up_to(max_priority).map(|lane| self.front_of_lane(contexts, lane, limit));
                Box::new(Vec::from_iter(fronts.flatten()).into_iter().filter_map(|id| stored.get(id)))
            }
            ContextScan::DelayedAfter(time) => {
                let delayed = self.tables.by_delay.iter().rev().take_while(move |(since, _)| *since > time);
                Box::new(delayed.filter_map(|(_, id)| stored.get(id)))
            }
            ContextScan::Held(_) => Box::new(all.filter(|it| it.counts.claimed > 0 || it.control.running.is_some())),
            ContextScan::Deeper { depth, limit } => {
                Box::new(all.filter(move |it| it.counts.pending > 0 && live(it) > depth).take(limit))
            }
            ContextScan::Active(contexts) => Box::new(all.filter(|it @ ContextRow { id, control, .. }| {
                let is_controlled = control.owed.is_some() || control.delay.is_some() || control.paused.is_some();
                contexts.contains(id) && (live(it) > 0 || is_controlled)
            })),
        };
        Ok(found.cloned().collect())
    }

    fn count(&mut self, what: Count<'_>) -> Result<u64> {
        Ok(match what {
            Count::State(state) => count(&self.tables.by_tier, state),
            Count::Overdue(id, now) => self.expiring(id, now).count() as u64,
        })
    }

    fn log(&mut self, from: i64, limit: usize) -> Result<LogPage> {
        let Tables { log, last_pruned: pruned, .. } = &*self.tables;
        let entries = log.range(log.partition_point(|entry| entry.id < from)..).take(limit).cloned().collect();
        Ok(LogPage { pruned: *pruned, last: self.tables.last_entry(), entries })
    }

    fn owners(&mut self) -> Result<Vec<OwnerId>> {
        Ok(self.tables.owners.iter().copied().collect())
    }

    fn is_alive(&mut self, owner: OwnerId) -> Result<bool> {
        Ok(lock(&self.repository.shared.open).contains_key(&owner))
    }
}

impl<G: DerefMut<Target = Tables>> Transaction<'_, G> {
    /// Gives the contexts to tell of, and whether the log has grown.
    pub fn commit(self) -> (BTreeSet<ContextId>, bool) {
        (self.notified, self.has_logged)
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

    fn put_content(&mut self, sequence: u64, content: &Content<'_>) -> Result<()> {
        let Content { text, metadata, attachments } = content.clone();
        let content = Content { text: text.into_owned().into(), metadata, attachments };
        self.set(Some(content), move |tables, content| tables.set_content(sequence, content))
    }

    fn put_context(&mut self, id: &ContextId, change: impl FnOnce(ContextRow) -> Option<ContextRow>) -> Result<()> {
        let (id, stored) = (id.clone(), self.tables.contexts.get(id).cloned());
        let context = change(stored.unwrap_or_else(|| ContextRow::empty(&id)));
        self.set(context, move |tables, context| tables.set_context(&id, context))
    }
}

impl<G: DerefMut<Target = Tables>> WriteTx for Transaction<'_, G> {
    fn owner(&mut self) -> Result<(OwnerId, bool)> {
        let owner = self.repository.owner;
        let is_new = !self.tables.owners.contains(&owner);
        self.set(true, move |tables, present| tables.set_owner(owner, present)).map(|()| (owner, is_new))
    }

    fn insert(&mut self, row: &Row, content: &Content<'_>) -> Result<Option<u64>> {
        if self.tables.by_uuid.contains_key(&row.uuid) {
            return Ok(None);
        }
        let sequence = self.skip_sequence()?;
        self.put_row(sequence, Some(Row { sequence, ..row.clone() }))?;
        self.put_content(sequence, content)?;
        self.apply(Mutation::Notify(&row.context)).map(|()| Some(sequence))
    }

    fn skip_sequence(&mut self) -> Result<u64> {
        let sequence = self.tables.last_sequence + 1;
        self.set(sequence, |tables, last| std::mem::replace(&mut tables.last_sequence, last)).map(|()| sequence)
    }

    fn apply(&mut self, mutation: Mutation<'_>) -> Result<()> {
        match mutation {
            Mutation::Update(row) => self.put_row(row.sequence, Some(row.clone())),
            Mutation::SetContent(row, content) => self.put_content(row.sequence, content),
            Mutation::Delete(row) => self.put_row(row.sequence, None),
            Mutation::SetCounts(id, counts) => self.put_context(id, |old| Some(ContextRow { counts, ..old })),
            Mutation::SetControl(id, control) => {
                self.put_context(id, |old| Some(ContextRow { control: control.clone(), ..old }))
            }
            Mutation::Forget(id) if self.tables.by_context.contains_key(id) => Ok(()),
            Mutation::Forget(id) => self.put_context(id, |_| None),
            Mutation::Notify(id) => {
                self.notified.insert(id.clone());
                Ok(())
            }
            Mutation::Log(at, events) => {
                let id = time::system_micros().max(self.tables.last_entry() + 1);
                self.tables.log.push_back(LogEntry { id, at, events: events.into() });
                self.undo.push(Box::new(|tables| drop(tables.log.pop_back())));
                self.has_logged = true;
                Ok(())
            }
            Mutation::PruneLog(last) => {
                while let Some(entry) = self.tables.log.pop_front_if(|entry| entry.id <= last) {
                    self.set(entry.id, |tables, pruned| std::mem::replace(&mut tables.last_pruned, pruned))?;
                    self.undo.push(Box::new(|tables| tables.log.push_front(entry)));
                }
                Ok(())
            }
            Mutation::SetSettings(new) => {
                self.set(new.clone(), |tables, new| std::mem::replace(&mut tables.settings, new))
            }
            // Nobody can edit these tables by hand.
            Mutation::Recount => Ok(()),
            Mutation::Dismiss(owner) => self.set(false, move |tables, present| tables.set_owner(owner, present)),
        }
    }
}
