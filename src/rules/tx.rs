//! The transaction as rules see it.
//!
//! It holds a working copy of each context that a rule has named. Rules change that copy in memory,
//! every change of a row is counted in it, and it is stored once, however many calls share the commit.

use std::collections::{BTreeMap, btree_map};
use std::sync::Arc;

use super::Notice;
use super::convert::decode;
use super::log::OpenEntry;
use crate::error::{Error, Result};
use crate::model::{Body, ContextId, Contexts, Policy, QueuedInput, State};
use crate::repository::{
    Content, ContextRow, ContextScan, Control, Count, Counts, Millis, Mutation, Needs, OwnerId, ReadTx, Row, Scan,
    Settings, WriteTx,
};

/// Past this many working copies they are stored and dropped, so that memory stays flat.
const MOST_CONTEXTS: usize = 4096;

/// Why a rule stopped early.
pub enum Halt {
    /// It ran on a read transaction and found something to change. This is how one rule serves both
    /// as the check that takes no lock and as the write.
    NeedsWriter,
    /// It met another writer after it had called code of the user's that can run only once.
    Spent,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub type Step<T> = Result<T, Halt>;

/// What is to be done once a rule's changes are committed.
#[derive(Default)]
pub struct Effects {
    pub events: Vec<Notice>,
    /// The contexts in which a waiter may now find something.
    pub woken: Vec<ContextId>,
    /// Whether any waiter may find something, as when a suspect has made way.
    pub wakes_all: bool,
    pub wrote: bool,
    /// Whether it added to the log of events.
    pub logged: bool,
    pub(super) loaded_bytes: usize,
}

enum Store<'a> {
    Read(&'a mut dyn ReadTx),
    Write(&'a mut dyn WriteTx),
}

#[derive(Default)]
struct WorkingCopy {
    counts: Counts,
    control: Control,
    /// What the repository has, from the first change until that is stored.
    stored: Option<(Counts, Control)>,
    notifies: bool,
    /// Whether its counts are stored even if they have not changed.
    is_pinned: bool,
}

/// One transaction.
pub struct Tx<'a> {
    store: Store<'a>,
    pub now: Millis,
    /// Events need the content, which is loaded only if someone listens.
    pub listening: bool,
    pub effects: Effects,
    /// Whether this owner runs a suspect, once the current rule has asked.
    pub runs_suspect: Option<bool>,
    owner: Option<OwnerId>,
    alive: Vec<(OwnerId, bool)>,
    settings: Option<Settings>,
    contexts: BTreeMap<ContextId, WorkingCopy>,
    changed: Vec<ContextId>,
    entry: OpenEntry,
}

impl<'a> Tx<'a> {
    pub fn reading(store: &'a mut dyn ReadTx) -> Self {
        Self::new(Store::Read(store))
    }

    pub fn writing(store: &'a mut dyn WriteTx) -> Self {
        Self::new(Store::Write(store))
    }

    fn new(store: Store<'a>) -> Self {
        let (now, listening, effects, runs_suspect, owner, alive, settings, contexts, changed, entry) =
            Default::default();
        Self { store, now, listening, effects, runs_suspect, owner, alive, settings, contexts, changed, entry }
    }

    pub fn read(&mut self) -> &mut dyn ReadTx {
        match &mut self.store {
            Store::Read(store) => *store,
            Store::Write(store) => *store,
        }
    }

    pub fn is_writable(&self) -> bool {
        matches!(self.store, Store::Write(_))
    }

    /// The repository, for a change. It halts a rule that runs on a read transaction.
    pub fn write(&mut self) -> Step<&mut dyn WriteTx> {
        let Store::Write(store) = &mut self.store else { return Err(Halt::NeedsWriter) };
        self.effects.wrote = true;
        Ok(*store)
    }

    /// Loads what the coming rules need, and fails if a later release has migrated the store.
    pub fn prepare(&mut self, needs: &[&Needs]) -> Result<()> {
        self.read().prefetch(needs)?;
        if self.settings.is_none() {
            self.settings = Some(self.read().settings()?);
        }
        Ok(())
    }

    /// Has the coming searches find what is in every context, even if they must wait for its writer.
    pub fn search_every_context(&mut self) -> Result<()> {
        self.prepare(&[&Needs { every_context: true, ..Needs::default() }])
    }

    pub fn settings(&mut self) -> Step<Settings> {
        if self.settings.is_none() {
            self.prepare(&[])?;
        }
        Ok(self.settings.clone().unwrap_or_default())
    }

    pub fn policy(&mut self) -> Step<Policy> {
        Ok(self.settings()?.policy)
    }

    pub fn set_policy(&mut self, policy: Policy, trim_due: bool) -> Step<()> {
        let old = self.settings()?;
        self.set_settings(Settings { policy, trim_due, live: old.live.filter(|_| policy.total_cap.is_some()), ..old })
    }

    pub fn set_settings(&mut self, new: Settings) -> Step<()> {
        if new != self.settings()? {
            self.flush()?;
            self.write()?.apply(Mutation::SetSettings(&new))?;
            self.settings = None;
        }
        Ok(())
    }

    /// This repository's id, and whether this very call registered it.
    pub fn owner(&mut self) -> Step<(OwnerId, bool)> {
        let (owner, is_new) = match self.owner {
            Some(owner) => (owner, false),
            None => self.write()?.owner()?,
        };
        Ok((*self.owner.insert(owner), is_new))
    }

    pub fn is_alive(&mut self, owner: OwnerId) -> Step<bool> {
        if let Some(&(_, alive)) = self.alive.iter().find(|(known, _)| *known == owner) {
            return Ok(alive);
        }
        let alive = self.read().is_alive(owner)?;
        self.alive.push((owner, alive));
        Ok(alive)
    }

    fn working_copy(&mut self, id: &ContextId) -> Step<&mut WorkingCopy> {
        if !self.contexts.contains_key(id) {
            if self.contexts.len() >= MOST_CONTEXTS {
                self.forget_reads()?;
            }
            let found = self.read().contexts(ContextScan::One(id))?;
            self.keep(found.into_iter().next().unwrap_or_else(|| ContextRow::empty(id)));
        }
        Ok(self.contexts.get_mut(id).ok_or_else(|| Error::storage("the repository gave another context"))?)
    }

    fn keep(&mut self, ContextRow { id, counts, control }: ContextRow) {
        if let btree_map::Entry::Vacant(entry) = self.contexts.entry(id) {
            entry.insert(WorkingCopy { counts, control, ..WorkingCopy::default() });
        }
    }

    /// The working copy of a context, which will be stored.
    fn changing(&mut self, id: &ContextId) -> Step<&mut WorkingCopy> {
        self.write()?;
        if self.working_copy(id)?.stored.is_none() {
            self.changed.push(id.clone());
        }
        let copy = self.working_copy(id)?;
        copy.stored.get_or_insert_with(|| (copy.counts, copy.control.clone()));
        Ok(copy)
    }

    pub fn counts(&mut self, id: &ContextId) -> Step<Counts> {
        Ok(self.working_copy(id)?.counts)
    }

    pub fn control(&mut self, id: &ContextId) -> Step<&Control> {
        Ok(&self.working_copy(id)?.control)
    }

    pub fn control_mut(&mut self, id: &ContextId) -> Step<&mut Control> {
        Ok(&mut self.changing(id)?.control)
    }

    /// How many inputs wait in a context: those that are pending and whose TTL has not run out.
    pub fn depth(&mut self, id: &ContextId) -> Step<u64> {
        let (counts, now) = (self.counts(id)?, self.now);
        if counts.next_expiry.is_none_or(|expiry| expiry > now) {
            return Ok(counts.pending);
        }
        let next_expiry = self.rows(Scan::Expiring(Some(id), Millis::MAX), 1)?.pop().and_then(|row| row.expires_at);
        self.working_copy(id)?.counts.next_expiry = next_expiry;
        let is_overdue = next_expiry.is_some_and(|expiry| expiry <= now);
        Ok(counts.pending.saturating_sub(if is_overdue {
            self.read().count(Count::Overdue(Some(id), now))?
        } else {
            0
        }))
    }

    pub fn rows(&mut self, scan: Scan<'_>, limit: usize) -> Step<Vec<Row>> {
        // A search over many contexts may use what is stored of them.
        if matches!(scan, Scan::Tier { contexts: Contexts::Prefix(_) | Contexts::All, .. }) {
            self.flush()?;
        }
        Ok(self.read().rows(scan, limit)?)
    }

    pub fn contexts(&mut self, scan: ContextScan<'_>) -> Step<Vec<ContextRow>> {
        self.flush()?;
        let found = self.read().contexts(scan)?;
        found.iter().take(MOST_CONTEXTS).for_each(|context| self.keep(context.clone()));
        Ok(found)
    }

    /// Stores a new row, and sets its sequence. False if its uuid is taken.
    pub fn insert(&mut self, row: &mut Row, content: &Content<'_>) -> Step<bool> {
        self.working_copy(&row.context)?;
        let Some(sequence) = self.write()?.insert(row, content)? else { return Ok(false) };
        row.sequence = sequence;
        self.wake_here(&row.context);
        self.recount(None, row).map(|()| true)
    }

    /// Stores a row that `was` in some state.
    pub fn update(&mut self, was: State, row: &Row) -> Step<()> {
        self.recount(Some(was), row)?;
        Ok(self.write()?.apply(Mutation::Update(row))?)
    }

    pub fn delete(&mut self, row: &Row) -> Step<()> {
        self.changing(&row.context)?;
        Ok(self.write()?.apply(Mutation::Delete(row))?)
    }

    fn recount(&mut self, was: Option<State>, row: &Row) -> Step<()> {
        let follow = |count: u64, is: &dyn Fn(State) -> bool| {
            (count + u64::from(is(row.state))).saturating_sub(u64::from(was.is_some_and(is)))
        };
        if let Some(live) = self.settings()?.live {
            self.settings.iter_mut().for_each(|settings| settings.live = Some(follow(live, &State::is_live)));
        }
        let counts = &mut self.changing(&row.context)?.counts;
        counts.pending = follow(counts.pending, &|state| state == State::Pending);
        counts.claimed = follow(counts.claimed, &|state| state == State::Claimed);
        let expiry = row.expires_at.filter(|_| row.state == State::Pending);
        counts.next_expiry = counts.next_expiry.into_iter().chain(expiry).min().filter(|_| counts.pending > 0);
        let due_at = row.scheduled_for().filter(|_| row.state.is_live());
        counts.next_due =
            counts.next_due.into_iter().chain(due_at).min().filter(|_| counts.pending + counts.claimed > 0);
        Ok(())
    }

    /// Notes when the first scheduled row of a context is really due.
    pub fn set_next_due(&mut self, id: &ContextId, next_due: Option<Millis>) -> Step<()> {
        self.changing(id).map(|copy| copy.counts.next_due = next_due)
    }

    /// Stores the working copies that have changed, and then the events.
    pub fn flush(&mut self) -> Result<()> {
        let Store::Write(store) = &mut self.store else { return Ok(()) };
        let mut has_new_total = false;
        for id in self.changed.drain(..) {
            let Some(WorkingCopy { counts, control, stored, notifies, is_pinned }) = self.contexts.get_mut(&id) else {
                continue;
            };
            let (old_counts, old_control) = stored.take().unwrap_or_default();
            has_new_total |= counts.pending + counts.claimed != old_counts.pending + old_counts.claimed;
            let may_be_new = (old_counts, &old_control) == (Counts::default(), &Control::default());
            if std::mem::take(is_pinned) || *counts != old_counts || may_be_new {
                store.apply(Mutation::SetCounts(&id, *counts))?;
            }
            if *control != old_control {
                store.apply(Mutation::SetControl(&id, control))?;
            }
            if std::mem::take(notifies) {
                store.apply(Mutation::Notify(&id))?;
            }
            // A context whose counts have just changed has a row, in history at least.
            if (old_counts, *counts) == Default::default()
                && (Control { place: None, ..control.clone() }) == Control::default()
            {
                store.apply(Mutation::Forget(&id))?;
                self.contexts.remove(&id);
            }
        }
        if let Some(settings) = self.settings.as_ref().filter(|settings| has_new_total && settings.live.is_some()) {
            store.apply(Mutation::SetSettings(settings))?;
        }
        self.close_entry()
    }

    /// Stores the working copies and drops them, as before SQL that may change anything.
    pub fn forget_reads(&mut self) -> Result<()> {
        self.flush()?;
        self.contexts.clear();
        self.settings = None;
        Ok(())
    }

    /// Makes the commit depend on a context's being as it was read, although nothing in it changes.
    pub fn pin(&mut self, id: &ContextId) -> Step<()> {
        self.changing(id).map(|copy| copy.is_pinned = true)
    }

    /// Wakes the waiters of a context, here and in other processes, after the commit.
    pub fn wake(&mut self, id: &ContextId) -> Step<()> {
        self.wake_here(id);
        self.changing(id).map(|copy| copy.notifies = true)
    }

    /// Wakes only this manager's waiters.
    pub fn wake_here(&mut self, id: &ContextId) {
        self.effects.wakes_all |= self.effects.woken.len() >= MOST_CONTEXTS;
        if self.effects.woken.last() != Some(id) && self.effects.woken.len() < MOST_CONTEXTS {
            self.effects.woken.push(id.clone());
        }
    }

    /// The content of a row, or `None` if it is erased or cannot be read.
    pub fn body(&mut self, row: &Row) -> Step<Option<Arc<Body>>> {
        let content = if row.state.keeps_content() { self.read().content(row)? } else { None };
        Ok(content.and_then(decode).map(Arc::new))
    }

    /// The whole input of a row, or `None` if any of it cannot be read.
    pub fn load(&mut self, row: &Row) -> Step<Option<QueuedInput>> {
        Ok(if row.damaged { None } else { self.body(row)?.map(|body| row.input(body)) })
    }

    /// Adds an event to the log, which any process can follow.
    pub(super) fn log(&mut self, name: &str, context: &str, subject: &str, reason: Option<&str>) -> Step<()> {
        self.write()?;
        self.effects.logged = true;
        if self.entry.add(name, context, subject, reason) { Ok(self.close_entry()?) } else { Ok(()) }
    }

    fn close_entry(&mut self) -> Result<()> {
        match (&mut self.store, self.entry.close()) {
            (Store::Write(store), Some(events)) => store.apply(Mutation::Log(self.now, &events)),
            _ => Ok(()),
        }
    }
}
