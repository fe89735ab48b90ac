//! The transaction as rules see it.

use std::sync::Arc;

use super::Memo;
use super::convert::decode;
use crate::error::Error;
use crate::model::{Body, Change, ContextId, Event, Policy, Priority, QueuedInput, State};
use crate::repository::{Content, ContextRow, Control, Millis, OwnerId, ReadTx, Row, Settings, WriteTx};

/// Why a rule stopped early.
pub enum Halt {
    /// It ran on a read transaction and found something to change. This is how one rule serves both
    /// as the check that takes no lock and as the write.
    NeedsWriter,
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
    pub events: Vec<Event>,
    /// The contexts in which a waiter may now find something.
    pub stirred: Vec<ContextId>,
    /// The contexts that were changed, and for one that has just gained input, its priority.
    pub changed: Vec<(ContextId, Option<Priority>)>,
    pub wrote: bool,
}

enum Store<'a> {
    Read(&'a mut dyn ReadTx),
    Write(&'a mut dyn WriteTx),
}

/// One transaction.
pub struct Tx<'a> {
    store: Store<'a>,
    pub now: Millis,
    /// Events need the content, which is loaded only if someone listens.
    pub listening: bool,
    pub effects: Effects,
    owner: Option<OwnerId>,
    alive: Vec<(OwnerId, bool)>,
    pub memo: Memo,
}

impl<'a> Tx<'a> {
    pub fn reading(store: &'a mut dyn ReadTx) -> Self {
        Self::new(Store::Read(store))
    }

    pub fn writing(store: &'a mut dyn WriteTx) -> Self {
        Self::new(Store::Write(store))
    }

    fn new(store: Store<'a>) -> Self {
        Self {
            store,
            now: 0,
            listening: false,
            effects: Effects::default(),
            owner: None,
            alive: Vec::new(),
            memo: Memo::default(),
        }
    }

    pub fn read(&mut self) -> &mut dyn ReadTx {
        match &mut self.store {
            Store::Read(store) => *store,
            Store::Write(store) => *store,
        }
    }

    /// Halts a rule that is only reading, before it prepares changes that it could not make.
    pub fn will_write(&self) -> Step<()> {
        match self.store {
            Store::Read(_) => Err(Halt::NeedsWriter),
            Store::Write(_) => Ok(()),
        }
    }

    pub fn write(&mut self) -> Step<&mut dyn WriteTx> {
        match &mut self.store {
            Store::Read(_) => Err(Halt::NeedsWriter),
            Store::Write(store) => {
                self.effects.wrote = true;
                Ok(*store)
            }
        }
    }

    pub fn settings(&mut self) -> Step<Settings> {
        let settings = match self.memo.settings {
            Some(settings) => settings,
            None => self.read().settings()?,
        };
        Ok(*self.memo.settings.insert(settings))
    }

    pub fn policy(&mut self) -> Step<Policy> {
        Ok(self.settings()?.policy)
    }

    pub fn set_settings(&mut self, settings: Settings) -> Step<()> {
        if self.settings()? != settings {
            self.write()?.set_settings(&settings)?;
            self.memo.settings = Some(settings);
        }
        Ok(())
    }

    /// This repository's id, and whether this very call registered it.
    pub fn owner(&mut self) -> Step<(OwnerId, bool)> {
        if let Some(owner) = self.owner {
            return Ok((owner, false));
        }
        let (owner, is_new) = self.write()?.owner()?;
        self.owner = Some(owner);
        Ok((owner, is_new))
    }

    pub fn is_alive(&mut self, owner: OwnerId) -> Step<bool> {
        if let Some(&(_, alive)) = self.alive.iter().find(|(known, _)| *known == owner) {
            return Ok(alive);
        }
        let alive = self.read().is_alive(owner)?;
        self.alive.push((owner, alive));
        Ok(alive)
    }

    pub fn context(&mut self, id: &ContextId) -> Step<ContextRow> {
        let now = self.now;
        if let Some(context) = self.memo.context(id, now) {
            return Ok(context.clone());
        }
        let context = self.read().context(id, now)?;
        if self.will_write().is_ok() {
            self.memo.keep(&context, now);
        }
        Ok(context)
    }

    /// A context's control fields. Unlike its counts, they need not be read again for each row of a batch.
    pub fn control(&mut self, id: &ContextId) -> Step<Control> {
        match self.memo.control(id) {
            Some(control) => Ok(control.clone()),
            None => Ok(self.context(id)?.control),
        }
    }

    /// Stores a context's control fields, or forgets a context that nothing is left of.
    pub fn set_control(&mut self, context: &mut ContextRow, control: Control) -> Step<()> {
        if context.control != control {
            self.write()?.set_control(&context.id, &control)?;
            self.note_change(&context.id, None);
            if let Some(known) = self.memo.control(&context.id) {
                known.clone_from(&control);
            }
            context.control = control;
        }
        let at_rest = Control { place: None, ..context.control.clone() } == Control::default();
        if at_rest && context.pending + context.claimed == 0 {
            self.write()?.forget(&context.id)?;
            self.memo.forget(&context.id);
        }
        Ok(())
    }

    /// Inserts a row into `context` and counts it there. False if its uuid is taken.
    pub fn insert(&mut self, context: &mut ContextRow, row: &mut Row, content: &Content<'_>) -> Step<bool> {
        let Some(sequence) = self.write()?.insert(row, content)? else { return Ok(false) };
        row.sequence = sequence;
        context.pending += 1;
        context.can_expire |= row.expires_at.is_some();
        self.memo.keep(context, self.now);
        self.stir_here(&context.id);
        self.note_change(&context.id, context.control.paused.is_none().then_some(row.priority));
        Ok(true)
    }

    pub fn update(&mut self, was: State, row: &Row) -> Step<()> {
        self.write()?.update(was, row)?;
        self.memo.recount(was, row);
        self.note_change(&row.context, None);
        Ok(())
    }

    fn note_change(&mut self, id: &ContextId, gained: Option<Priority>) {
        match self.effects.changed.last_mut() {
            Some((last, before)) if last == id => *before = gained,
            _ => self.effects.changed.push((id.clone(), gained)),
        }
    }

    /// Wakes the waiters of a context, here and in other processes, after the commit.
    pub fn stir(&mut self, id: &ContextId) -> Step<()> {
        self.stir_here(id);
        Ok(self.write()?.announce(id)?)
    }

    /// Wakes only this manager's waiters.
    pub fn stir_here(&mut self, id: &ContextId) {
        if self.effects.stirred.last() != Some(id) {
            self.effects.stirred.push(id.clone());
        }
    }

    /// The whole input of a row, or `None` if it cannot be read.
    pub fn load(&mut self, row: &Row) -> Step<Option<QueuedInput>> {
        if row.damaged {
            return Ok(None);
        }
        Ok(self.read().content(row.sequence)?.and_then(decode).map(|body| row.input(Arc::new(body))))
    }

    /// The input of a row, with whatever content can be read.
    pub fn load_any(&mut self, row: &Row) -> Step<QueuedInput> {
        let content = if row.state.keeps_content() { self.read().content(row.sequence)? } else { None };
        Ok(row.input(Arc::new(content.and_then(decode).unwrap_or_default())))
    }

    /// Records an event. Call it before an update that erases the content.
    pub fn tell(&mut self, row: &Row, change: Change, body: Option<&Arc<Body>>) -> Step<()> {
        if self.listening {
            let input = match body {
                Some(body) => row.input(body.clone()),
                None => self.load_any(row)?,
            };
            self.effects.events.push(Event { input, change, at: self.now });
        }
        Ok(())
    }
}
