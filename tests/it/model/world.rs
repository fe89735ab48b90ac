//! The real queue beside the model, and their comparison.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use midturn::testing::{Faults, FaultyRepository, ManualClock};
use midturn::{
    Claim, Clock, ContextId, Durability, Error, EventCursor, InMemoryRepository, MessageQueueManager,
    PostgresRepository, Priority, QueuedInput, Record, SqliteRepository, State, Turn, TurnId, Uuid,
};

use super::CONTEXTS;
use super::events::Listener;
use super::oracle::{Held, Model, New};
use crate::support::*;

pub enum Store {
    Memory(InMemoryRepository),
    File(Place),
    Postgres(String),
}

/// An input's key and its author are its number in the model.
pub struct World {
    pub model: Model,
    pub clock: ManualClock,
    pub listener: Listener,
    pub uuids: Vec<Uuid>,
    /// How far each context has been followed.
    cursors: [EventCursor; 2],
    /// The context of each turn that there has been, and its id in the model and in the queue.
    pub turn_ids: Vec<(usize, usize, TurnId)>,
    pub claims: Vec<(usize, Claim, Held)>,
    pub turns: Vec<(usize, Turn, usize, usize)>,
    pub owners: Vec<(MessageQueueManager, Faults)>,
    pub store: Store,
}

pub fn context_id(context: usize) -> ContextId {
    id(CONTEXTS[context])
}

pub fn number(input: &QueuedInput) -> usize {
    input.author().unwrap().parse().unwrap()
}

pub fn numbers(inputs: &[QueuedInput]) -> Vec<usize> {
    inputs.iter().map(number).collect()
}

impl World {
    pub fn new(store: Store) -> Self {
        let (model, clock, listener, uuids, claims, turns, turn_ids, owners) = Default::default();
        let cursors = [EventCursor::START; 2];
        let mut world = Self { model, clock, listener, uuids, cursors, claims, turns, turn_ids, owners, store };
        world.owners = vec![world.open(), world.open()];
        world
    }

    pub fn open(&self) -> (MessageQueueManager, Faults) {
        let (repository, faults) = match &self.store {
            Store::Memory(store) => FaultyRepository::new(store.reopen()),
            Store::File(place) => FaultyRepository::new(
                SqliteRepository::options().durability(Durability::Relaxed).open(&place.file).unwrap(),
            ),
            Store::Postgres(url) => FaultyRepository::new(PostgresRepository::connect(url).unwrap()),
        };
        let builder = MessageQueueManager::builder().clock(self.clock.clone()).reap_every(None);
        (builder.listener(self.listener.clone()).build(repository).unwrap(), faults)
    }

    pub fn uuid(&self, n: usize) -> Uuid {
        if n < self.model.inputs.len() { self.uuids[n] } else { Uuid::nil() }
    }

    /// The date of a time in the model.
    pub fn date(&self, time: i64) -> DateTime<Utc> {
        self.clock.now() + TimeDelta::seconds(time - self.model.now)
    }

    pub fn build(&self, n: usize, new: &New) -> QueuedInput {
        let mut input = QueuedInput::builder(&context_id(new.context), new.text).key(n.to_string());
        input = input.author(n.to_string()).priority(Priority::ALL[new.priority as usize]).mode(new.mode);
        input = if new.detects_command { input.detect_command() } else { input.command(new.is_command) };
        input = if new.rejects_if_busy { input.reject_if_busy() } else { input };
        input = new.coalescing_key.iter().fold(input, |input, key| input.coalescing_key(key.to_string()));
        input = new.ttl.iter().fold(input, |input, ttl| input.ttl(Duration::from_secs(*ttl)));
        input = match new.due_in {
            Some(span @ 0..) if n.is_multiple_of(2) => input.delay(Duration::from_secs(span as u64)),
            Some(span) => input.due_at(self.date(self.model.now + span)),
            None => input,
        };
        input.build().unwrap()
    }

    pub fn compare(&mut self, owner: usize) -> midturn::Result<()> {
        self.compare_order(owner)?;
        self.compare_records(owner)?;
        self.compare_events(owner)
    }

    /// Checks the order as far as it is promised, and lets the model take the rest from the queue.
    pub fn compare_order(&mut self, owner: usize) -> midturn::Result<()> {
        let (queue, model) = (&self.owners[owner].0, &mut self.model);
        let found = numbers(&queue.snapshot()?);
        let part =
            |all: &[usize], test: &dyn Fn(usize) -> bool| Vec::from_iter(all.iter().copied().filter(|&n| test(n)));
        for context in 0..CONTEXTS.len() {
            let expected = model.waiting(Some(context));
            assert_eq!(part(&found, &|n| model.inputs[n].new.context == context), expected);
            assert_eq!(queue.depth(&context_id(context))? as usize, expected.len());
        }
        let is_fixed = |n: usize| !model.inputs[n].is_shifted;
        assert_eq!(part(&found, &is_fixed), part(&model.waiting(None), &is_fixed));
        assert!(found.is_sorted_by_key(|&n| model.inputs[n].new.priority));
        model.interleaving = found;
        Ok(())
    }

    fn compare_records(&self, owner: usize) -> midturn::Result<()> {
        let queue = &self.owners[owner].0;
        for (n, expected) in self.model.inputs.iter().enumerate() {
            let found = queue.status(self.uuid(n))?;
            assert_eq!(found.as_ref().map(|record| record.state), expected.state, "input {n}");
            let Some(Record { state, input, failures, .. }) = found else { continue };
            let New { text, mode, is_command, .. } = expected.new;
            let text = if matches!(state, State::Acked | State::Cancelled) { "" } else { text };
            assert_eq!(
                (input.text(), input.deliveries(), failures, input.due_at()),
                (text, expected.deliveries, expected.failures, expected.due_at.map(|time| self.date(time))),
                "input {n}"
            );
            assert!(text.is_empty() || (input.mode(), input.is_command()) == (mode, is_command), "input {n}");
        }
        for early in &self.model.early {
            let found = queue.status_by_key(&context_id(early.context), &early.number.to_string())?.unwrap();
            assert_eq!((found.state, found.input.text()), (early.state(), early.text.unwrap_or("")));
        }
        Ok(())
    }

    fn compare_events(&mut self, owner: usize) -> midturn::Result<()> {
        let (queue, model, mut heard) = (&self.owners[owner].0, &mut self.model, self.listener.take());
        // The sort is stable, so each input's events stay in order.
        [&mut heard.inputs, &mut model.events].into_iter().for_each(|events| events.sort_by_key(|(n, _)| *n));
        assert_eq!(heard.inputs, std::mem::take(&mut model.events));
        assert_eq!(heard.turns_given_up(), std::mem::take(&mut model.turns_given_up));
        for (context, cursor) in self.cursors.iter_mut().enumerate() {
            match heard.compare_with_log(queue, &context_id(context), cursor) {
                // With no retention, the reaper prunes its own events.
                Err(Error::CursorTooOld) if model.limits.retention == 0 => *cursor = queue.event_cursor()?,
                result => result?,
            }
        }
        Ok(())
    }
}
