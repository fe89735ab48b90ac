//! Random sequences of every operation, through two owners of one store, against a model that shares
//! no code with the queue. A failure is shrunk, and printed with its seed.

mod ops;
mod oracle;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use midturn::rusqlite::Connection;
use midturn::testing::{Faults, FaultyRepository, ManualClock};
use midturn::{
    Admission, Change, Claim, Contexts, Durability, Edit, Error, Event, Filter, InMemoryRepository,
    MessageQueueManager, Overflow, PostgresRepository, Priority, QueuedInput, SqliteRepository, State, Turn,
    TurnChange, TurnId, Uuid,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use self::ops::{Op, op};
use self::oracle::{Begun, Ending, Held, Model, New, Verdict};
use crate::support::*;

const CONTEXTS: [&str; 2] = ["a", "b"];

enum Store {
    Memory(InMemoryRepository),
    File(Place),
    Postgres(String),
}

/// The real queue beside the model. An input's uuid is its number in the model.
struct World {
    model: Model,
    clock: ManualClock,
    events: Arc<Mutex<Vec<(usize, State)>>>,
    turns_given_up: Arc<Mutex<usize>>,
    /// The context of each turn that there has been, and its id in the model and in the queue.
    turn_ids: Vec<(usize, usize, TurnId)>,
    claims: Vec<(usize, Claim, Held)>,
    turns: Vec<(usize, Turn, usize, usize)>,
    owners: Vec<(MessageQueueManager, Faults)>,
    store: Store,
}

fn uuid(number: usize) -> Uuid {
    Uuid::from_u128(number as u128)
}

fn number(input: &QueuedInput) -> usize {
    input.uuid().as_u128() as usize
}

fn numbers(inputs: &[QueuedInput]) -> Vec<usize> {
    inputs.iter().map(number).collect()
}

fn build(number: usize, new: &New) -> QueuedInput {
    let input = QueuedInput::builder(&id(CONTEXTS[new.context]), "new").uuid(uuid(number)).command(new.is_command);
    let input = input.priority(Priority::ALL[new.priority as usize]);
    new.ttl.iter().fold(input, |input, ttl| input.ttl(Duration::from_secs(*ttl))).build().unwrap()
}

/// Whether a call worked. Only the queue's refusals count as no.
fn worked<T>(result: midturn::Result<T>) -> bool {
    use Error::*;
    assert!(
        matches!(result, Ok(_) | Err(QueueFull { .. } | NotFound(_) | WrongState { .. } | ClaimLost | TurnLost)),
        "{:?}",
        result.err()
    );
    result.is_ok()
}

fn take<T>(all: &mut Vec<T>, which: usize) -> Option<T> {
    which.checked_rem(all.len()).map(|at| all.remove(at))
}

impl World {
    fn new(store: Store) -> Self {
        let (model, clock, events, turns_given_up, claims, turns, turn_ids, owners) = Default::default();
        let mut world = Self { model, clock, events, turns_given_up, claims, turns, turn_ids, owners, store };
        world.owners = vec![world.open(), world.open()];
        world
    }

    fn open(&self) -> (MessageQueueManager, Faults) {
        let (repository, faults) = match &self.store {
            Store::Memory(store) => FaultyRepository::new(store.reopen()),
            Store::File(place) => FaultyRepository::new(
                SqliteRepository::options().durability(Durability::Relaxed).open(&place.file).unwrap(),
            ),
            Store::Postgres(url) => FaultyRepository::new(PostgresRepository::connect(url).unwrap()),
        };
        let (events, given_up) = (self.events.clone(), self.turns_given_up.clone());
        let builder = MessageQueueManager::builder().clock(self.clock.clone()).reap_every(None);
        let builder = builder.listener(move |event: &Event| {
            if let Change::Removed(removal) = event.change() {
                events.lock().unwrap().push((number(event.input()), removal.state()));
            }
        });
        let on_turn = midturn::on_turn(move |event| {
            *given_up.lock().unwrap() += usize::from(event.change == TurnChange::GivenUp)
        });
        (builder.listener(on_turn).build(repository).unwrap(), faults)
    }

    fn keep_claim(&mut self, owner: usize, claim: Claim, expected: Held) {
        assert_eq!(Vec::from_iter(claim.inputs().iter().map(|input| (number(input), input.deliveries()))), expected);
        self.claims.extend((!claim.is_empty()).then_some((owner, claim, expected)));
    }

    fn keep_turn(&mut self, owner: usize, context: usize, turn: Option<Turn>, expected: Option<Begun>) {
        assert_eq!(turn.as_ref().map(Turn::is_resumed), expected.as_ref().map(|begun| begun.is_resumed));
        if let Some((turn, begun)) = turn.zip(expected) {
            assert!(self.turn_ids.iter().all(|&(_, id, real)| (id == begun.id) == (real == turn.id())));
            self.turn_ids.push((context, begun.id, turn.id()));
            self.keep_claim(owner, turn.take_seed(), begun.seed);
            self.turns.push((owner, turn, context, begun.token));
        }
    }

    fn apply(&mut self, owner: usize, op: &Op) -> midturn::Result<()> {
        let (queue, model) = (self.owners[owner].0.clone(), &mut self.model);
        let (count, context_id) = (model.inputs.len(), |context: usize| id(CONTEXTS[context]));
        let one = |which: usize| which % (count + 1);
        match *op {
            Op::Enqueue(ref batch) => {
                let inputs = batch.iter().enumerate().map(|(at, new)| build(count + at, new)).collect();
                assert_eq!(worked(queue.enqueue_all(inputs)), model.enqueue_all(batch));
            }
            Op::Retry(which) => {
                if let Some(input) = model.inputs.get(one(which)).filter(|input| input.state.is_some()) {
                    let receipt = queue.enqueue(build(one(which), &input.new))?;
                    assert_eq!((receipt.is_duplicate(), Some(receipt.state())), (true, input.state));
                    assert_eq!(receipt.depth() as usize, model.waiting(Some(input.new.context)).len());
                }
            }
            Op::Claim(pick) | Op::Drain(pick) | Op::Recall(pick) => {
                let contexts = pick.context.map_or(Contexts::All, |context| Contexts::One(context_id(context)));
                let filter = Filter::from(contexts).limit(pick.limit);
                let even: fn(&QueuedInput) -> bool = |input| number(input).is_multiple_of(2);
                let filter = if pick.only_even { filter.matching(even) } else { filter };
                let max_priority = Priority::ALL[pick.max_priority as usize];
                match op {
                    Op::Drain(_) => {
                        assert_eq!(numbers(&queue.drain_for_injection(&filter, max_priority)?), model.drain(pick))
                    }
                    Op::Recall(_) => {
                        assert_eq!(numbers(&queue.recall(&filter)?), model.recall(pick))
                    }
                    _ => {
                        let expected = model.claim(owner, pick);
                        self.keep_claim(owner, queue.claim(&filter, max_priority)?, expected);
                    }
                }
            }
            Op::Settle(which, verdict, with_sql) => {
                if let Some((_, claim, held)) = take(&mut self.claims, which) {
                    let result = match verdict {
                        Verdict::Ack if with_sql && matches!(self.store, Store::File(_)) => {
                            claim.ack_with(|db: &mut Connection| db.execute_batch("SELECT 1"))
                        }
                        Verdict::Ack => claim.ack(),
                        Verdict::Release => claim.release(),
                        Verdict::Fail => claim.fail("on purpose"),
                        Verdict::Crash => claim.report_crash("on purpose"),
                        Verdict::Abandon => claim.abandon("on purpose"),
                    };
                    assert_eq!(worked(result), model.settle(&held, verdict));
                }
            }
            Op::Remove(which) => {
                assert_eq!(queue.remove(uuid(one(which)))?, model.remove(one(which)))
            }
            Op::Edit(which, priority) => {
                let edit = Edit::new().text("edited").priority(Priority::ALL[priority as usize]);
                assert_eq!(worked(queue.edit(uuid(one(which)), edit)), model.edit(one(which), priority));
            }
            Op::Requeue(which) => {
                assert_eq!(worked(queue.requeue(uuid(one(which)))), model.requeue(one(which)))
            }
            Op::Clear(context) => {
                assert_eq!(queue.clear(&context_id(context))? as usize, model.clear(context))
            }
            Op::Pause(context) => {
                queue.pause(context_id(context)).map(|()| model.contexts[context].is_paused = true)?
            }
            Op::Resume(context) => queue.resume(context_id(context)).map(|()| model.resume(context))?,
            Op::Release(context) => queue.release(&context_id(context)).map(|_| model.release(context))?,
            Op::Policy(limits) => {
                model.is_trim_due |= std::mem::replace(&mut model.limits, limits) != limits;
                queue.update_policy(|policy| {
                    (policy.ttl, policy.retention) =
                        (limits.ttl.map(Duration::from_secs), Duration::from_secs(limits.retention));
                    (policy.cap, policy.total_cap, policy.max_failures) =
                        (limits.cap, limits.total_cap, limits.max_failures);
                    policy.retry_for = Duration::from_secs(limits.retry_for);
                    policy.overflow = if limits.evicts { Overflow::DropOldest } else { Overflow::Reject };
                })?;
            }
            Op::Reap => queue.reap().map(|_| model.reap())?,
            Op::Purge(state) => queue.purge(state).map(|_| model.purge(state))?,
            Op::Clock(seconds) => {
                model.now += seconds;
                let step = if seconds < 0 { ManualClock::rewind } else { ManualClock::advance };
                step(&self.clock, Duration::from_secs(seconds.unsigned_abs()));
                // The reaper lifts for good the delays that a step back has ended.
                if seconds < 0 {
                    queue.reap().map(|_| model.reap())?;
                }
            }
            Op::Crash => {
                model.crash(owner);
                self.owners[owner].1.crash();
                self.claims.retain(|(holder, ..)| *holder != owner);
                self.turns.retain(|(holder, ..)| *holder != owner);
                self.owners[owner] = self.open();
                // Any claim frees what the dead held, even one that takes nothing.
                drop(self.owners[owner].0.claim(&Filter::all().limit(0), Priority::Now)?);
            }
            Op::Submit(new) => {
                let admission = queue.submit(build(count, &new));
                let is_stored = model.enqueue_all(&[new]);
                let expected = if is_stored { model.begin(owner, new.context, false) } else { None };
                assert_eq!(admission.is_ok(), is_stored);
                let turn = if let Ok(Admission::Engaged(turn)) = admission { Some(turn) } else { None };
                self.keep_turn(owner, new.context, turn, expected);
            }
            Op::NextTurn(context) => {
                // A prefix goes through the line of contexts, and an exact name does not.
                let named = if owner == 0 { Contexts::Prefix } else { Contexts::One }(context_id(context));
                let expected = model.begin(owner, context, true);
                self.keep_turn(owner, context, queue.next_turn(named, Duration::ZERO)?, expected);
            }
            Op::Steer(which) | Op::Finish(which) | Op::End(which, _) | Op::Commit(which, _) => {
                if let Some((owner, turn, context, token)) = take(&mut self.turns, which) {
                    self.apply_to_turn(op, owner, turn, context, token)?;
                }
            }
            Op::Interrupt(context, stop) => {
                assert_eq!(queue.interrupt(context_id(context), stop)?, model.interrupt(context, None, stop))
            }
            Op::InterruptTurn(which, stop) => {
                if let Some((context, id, real)) = take(&mut self.turn_ids.clone(), which) {
                    assert_eq!(
                        queue.interrupt_turn(&context_id(context), real, stop)?,
                        model.interrupt(context, Some(id), stop)
                    );
                }
            }
        }
        Ok(())
    }

    fn apply_to_turn(
        &mut self,
        op: &Op,
        owner: usize,
        turn: Turn,
        context: usize,
        token: usize,
    ) -> midturn::Result<()> {
        let model = &mut self.model;
        if !model.holds(context, token) {
            assert!(!worked(turn.steer()) && !worked(turn.finish()));
            return Ok(());
        }
        match *op {
            Op::Steer(_) => {
                let expected = model.steer(context);
                self.keep_claim(owner, turn.steer()?, expected);
                self.turns.push((owner, turn, context, token));
            }
            Op::End(_, ending) => {
                model.end(context, ending);
                match ending {
                    Ending::Suspend(delay) => turn.suspend(Some(Duration::from_secs(delay))),
                    Ending::Abandon => turn.abandon("on purpose"),
                    _ => turn.fail("on purpose"),
                }?
            }
            Op::Commit(_, which) => {
                let own = self.claims.iter().enumerate().filter(|(_, (holder, ..))| *holder == owner).map(|(at, _)| at);
                let at = take(&mut own.collect(), which);
                let (claim, held) =
                    at.map(|at| self.claims.remove(at)).map_or((turn.take_seed(), Vec::new()), |it| (it.1, it.2));
                let mut after = model.clone();
                let works = after.settle(&held, Verdict::Ack) && !after.has_ignored_seed(context);
                assert_eq!(turn.transaction().ack(claim).finish().commit().is_ok(), works);
                if works {
                    *model = after;
                    model.end(context, Ending::Finish);
                } else {
                    model.settle(&held, Verdict::Release);
                    self.turns.push((owner, turn, context, token));
                }
            }
            _ => {
                let expected = model.finish(context);
                self.keep_turn(owner, context, turn.finish()?, expected);
            }
        }
        Ok(())
    }

    fn compare(&mut self, owner: usize) -> midturn::Result<()> {
        let (queue, model) = (&self.owners[owner].0, &mut self.model);
        assert_eq!(numbers(&queue.snapshot()?), model.waiting(None));
        for (context, name) in CONTEXTS.into_iter().enumerate() {
            assert_eq!(queue.depth(&id(name))? as usize, model.waiting(Some(context)).len());
        }
        for (number, input) in model.inputs.iter().enumerate() {
            let found = queue.status(uuid(number))?;
            let found = found
                .as_ref()
                .map(|record| (record.state, record.input.text(), record.input.deliveries(), record.failures));
            assert_eq!(
                found,
                input.state.map(|state| (state, input.text, input.deliveries, input.failures)),
                "input {number}"
            );
        }
        let mut told = [std::mem::take(&mut *self.events.lock().unwrap()), std::mem::take(&mut model.removed)];
        told.iter_mut().for_each(|events| events.sort());
        assert_eq!(told[0], told[1]);
        assert_eq!(*self.turns_given_up.lock().unwrap(), model.turns_given_up);
        Ok(())
    }
}

fn does_what_the_model_does(cases: u64, new_store: impl Fn() -> Store) {
    let (cases, seed) = (setting("MIDTURN_MODEL_CASES", cases) as u32, setting("MIDTURN_SEED", 1));
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        max_shrink_iters: 3000,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&prop::collection::vec((0..2usize, op()), 1..120), |ops| {
        let mut world = World::new(new_store());
        for (owner, op) in &ops {
            world.apply(*owner, op).and_then(|()| world.compare(1 - owner))?;
        }
        assert_eq!(world.owners[0].0.check()?, [""; 0]);
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("with seed {seed}: {failure}"));
}

#[test]
fn in_memory() {
    does_what_the_model_does(500, || Store::Memory(InMemoryRepository::new()));
}

#[test]
fn on_sqlite() {
    does_what_the_model_does(150, || Store::File(Place::new()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    let server = Server::start();
    does_what_the_model_does(10, || {
        server.client().batch_execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public").unwrap();
        Store::Postgres(server.url())
    });
}
