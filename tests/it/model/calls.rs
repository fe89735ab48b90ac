//! Each operation, on the queue and on the model.

use std::time::Duration;

use midturn::rusqlite::Connection;
use midturn::testing::ManualClock;
use midturn::{
    Admission, Claim, Contexts, Edit, Error, Filter, Overflow, Position, Priority, QueuedInput, State, Turn,
};

use super::ops::{Op, Target};
use super::oracle::{Begun, Changes, Ending, Held, New, Refusal, To, Verdict};
use super::world::{Store, World, context_id, number, numbers};

/// Whether a call worked. Only the queue's refusals count as no.
fn worked<T>(result: midturn::Result<T>) -> bool {
    match result {
        Ok(_) => true,
        Err(Error::QueueFull { .. } | Error::NotFound(_) | Error::WrongState { .. }) => false,
        Err(Error::ClaimLost | Error::TurnLost) => false,
        Err(Error::Invalid(why)) if why.starts_with("cannot move") || why.contains("is a command") => false,
        Err(error) => panic!("{error:?}"),
    }
}

fn admitted<T>(result: &midturn::Result<T>) -> Result<(), Refusal> {
    match result {
        Ok(_) => Ok(()),
        Err(Error::QueueFull { .. }) => Err(Refusal::Full),
        Err(Error::ContextBusy(_)) => Err(Refusal::Busy),
        Err(error) => panic!("{error:?}"),
    }
}

fn is_even(input: &QueuedInput) -> bool {
    number(input).is_multiple_of(2)
}

fn take<T>(all: &mut Vec<T>, which: usize) -> Option<T> {
    which.checked_rem(all.len()).map(|at| all.remove(at))
}

impl World {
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

    pub fn apply(&mut self, owner: usize, op: &Op) -> midturn::Result<()> {
        let (queue, model) = (self.owners[owner].0.clone(), &mut self.model);
        let count = model.inputs.len();
        let one = |which: usize| which % (count + 1);
        match *op {
            Op::Enqueue(ref batch) => {
                let result = queue.enqueue_all(self.arriving(owner, batch)?);
                assert_eq!(admitted(&result), self.model.enqueue_all(batch));
            }
            Op::Retry(which) => {
                self.reap_if_any_is_due(owner)?;
                if let Some(input) = self.model.inputs.get(one(which)).filter(|input| input.state.is_some()) {
                    let receipt = queue.enqueue(self.build(one(which), &input.new))?;
                    assert_eq!((receipt.is_duplicate(), Some(receipt.state())), (true, input.state));
                    assert_eq!(receipt.depth() as usize, self.model.waiting(Some(input.new.context)).len());
                }
            }
            Op::Claim(pick) | Op::Drain(pick) | Op::Recall(pick) => {
                let contexts = pick.context.map_or(Contexts::All, |context| Contexts::One(context_id(context)));
                let filter = Filter::from(contexts).limit(pick.limit);
                let even: fn(&QueuedInput) -> bool = is_even;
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
            Op::Remove(target, by_key) => {
                let n = self.resolve(target, self.model.waiting(None));
                let is_removed = match self.context_of(n).filter(|_| by_key) {
                    Some(context) => queue.remove_by_key(&context_id(context), &n.to_string())?,
                    None => queue.remove(self.uuid(n))?,
                };
                assert_eq!(is_removed, self.model.remove(n));
            }
            Op::Edit(target, changes, by_key) => {
                self.edit(owner, self.resolve(target, self.model.waiting(None)), changes, by_key)
            }
            Op::Early(context, ahead, text) => {
                let (id, key) = (context_id(context), (count + ahead).to_string());
                let is_noted = match text {
                    Some(text) => {
                        let result = queue.edit_by_key(&id, &key, Edit::new().text(text));
                        worked(result.inspect(|edited| assert_eq!(*edited, None)))
                    }
                    None => queue.remove_by_key(&id, &key)?,
                };
                assert_eq!(is_noted, model.note_early(context, count + ahead, text));
            }
            Op::Requeue(which) => {
                let n = one(which);
                let was_gone = model.inputs.get(n).is_some_and(|input| input.state != Some(State::Pending));
                let is_requeued = model.requeue(n);
                assert_eq!(worked(queue.requeue(self.uuid(n))), is_requeued);
                // Where its sequence puts it among inputs that were moved is open, so it is given a place.
                if is_requeued && was_gone && self.model.inputs[n].due_at.is_none() && self.model.is_among_shifted(n) {
                    self.edit(owner, n, Changes::only_move(To::Back), false);
                }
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
            Op::Reap => self.reap(owner)?,
            Op::Purge(state) => queue.purge(state).map(|_| model.purge(state))?,
            Op::Clock(seconds) => {
                model.now += seconds;
                let step = if seconds < 0 { ManualClock::rewind } else { ManualClock::advance };
                step(&self.clock, Duration::from_secs(seconds.unsigned_abs()));
                // The reaper lifts for good the delays that a step back has ended.
                if seconds < 0 {
                    self.reap(owner)?;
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
                let admission = queue.submit(self.arriving(owner, &[new])?.remove(0));
                let expected = self.model.submit(owner, new);
                assert_eq!(admitted(&admission).err(), expected.as_ref().err().copied());
                let turn = if let Ok(Admission::Engaged(turn)) = admission { Some(turn) } else { None };
                self.keep_turn(owner, new.context, turn, expected.unwrap_or_default());
            }
            Op::NextTurn(context) => {
                // A prefix goes through the line of contexts, and an exact name does not.
                let named = if owner == 0 { Contexts::Prefix } else { Contexts::One }(context_id(context));
                let expected = model.begin(owner, context, true);
                self.keep_turn(owner, context, queue.next_turn(named, Duration::ZERO)?, expected);
            }
            Op::Steer(which, _)
            | Op::WaitForCommand(which)
            | Op::Finish(which)
            | Op::End(which, _)
            | Op::Commit(which, _) => {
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
            Op::WaitForCommand(_) => {
                let expected = model.take_command(context, "/approve");
                self.keep_claim(owner, turn.wait_for_command(&["/approve"], Duration::ZERO)?, expected);
                self.turns.push((owner, turn, context, token));
            }
            Op::Steer(_, only_even) => {
                let expected = model.steer(context, only_even);
                self.keep_claim(owner, if only_even { turn.steer_matching(is_even) } else { turn.steer() }?, expected);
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

    /// The number of an input, which is one past the last for one that does not exist.
    fn resolve(&self, target: Target, mut likely: Vec<usize>) -> usize {
        let count = self.model.inputs.len();
        match target {
            Target::Any(which) => which % (count + 1),
            Target::Likely(which) => take(&mut likely, which).unwrap_or(count),
        }
    }

    /// The context of an input that is still known. Calls by key take any other for one that has yet to arrive.
    fn context_of(&self, n: usize) -> Option<usize> {
        self.model.inputs.get(n).filter(|input| input.state.is_some()).map(|input| input.new.context)
    }

    fn edit(&mut self, owner: usize, n: usize, changes: Changes<Target>, by_key: bool) {
        let Changes { text, priority, mode, due_in, to } = changes;
        let tier = self.model.inputs.get(n).map(|input| (input.new.context, priority.unwrap_or(input.new.priority)));
        let to = to.map(|to| to.map(|other| self.resolve(other, tier.map_or(Vec::new(), |it| self.model.tier(it)))));
        let mut edit = text.into_iter().fold(Edit::new(), Edit::text);
        edit = priority.map(|priority| Priority::ALL[priority as usize]).into_iter().fold(edit, Edit::priority);
        edit = mode.into_iter().fold(edit, Edit::mode);
        edit = due_in.map(|span| self.date(self.model.now + span)).into_iter().fold(edit, Edit::due_at);
        edit = match to {
            None => edit,
            Some(To::Front) => edit.move_to(Position::Front),
            Some(To::Back) => edit.move_to(Position::Back),
            Some(To::Before(other)) => edit.move_to(Position::Before(self.uuid(other))),
            Some(To::After(other)) => edit.move_to(Position::After(self.uuid(other))),
        };
        let queue = &self.owners[owner].0;
        let result = match self.context_of(n).filter(|_| by_key) {
            Some(context) => queue.edit_by_key(&context_id(context), &n.to_string(), edit).map(Option::unwrap),
            None => queue.edit(self.uuid(n), edit),
        };
        let expected = self.model.edit(n, Changes { text, priority, mode, due_in, to });
        assert_eq!(worked(result), expected.is_some());
        // An edit that changes nothing to be seen may or may not have an event.
        if expected == Some(false) && self.listener.has_heard(n, "updated") {
            self.model.events.push((n, "updated"));
        }
    }

    /// The inputs for a batch. Whether a duplicate fixes the places of due inputs is open, so the reaper does it first.
    fn arriving(&mut self, owner: usize, batch: &[New]) -> midturn::Result<Vec<QueuedInput>> {
        let numbered = Vec::from_iter((self.model.inputs.len()..).zip(batch));
        if numbered.iter().any(|(n, new)| self.model.is_cancelled_early(new.context, *n)) {
            self.reap_if_any_is_due(owner)?;
        }
        let inputs = Vec::from_iter(numbered.into_iter().map(|(n, new)| self.build(n, new)));
        self.uuids.truncate(self.model.inputs.len());
        self.uuids.extend(inputs.iter().map(QueuedInput::uuid));
        Ok(inputs)
    }

    fn reap_if_any_is_due(&mut self, owner: usize) -> midturn::Result<()> {
        if self.model.newly_due(None).is_empty() { Ok(()) } else { self.reap(owner) }
    }

    fn reap(&mut self, owner: usize) -> midturn::Result<()> {
        self.compare_order(owner)?;
        self.owners[owner].0.reap().map(|_| self.model.reap())
    }
}
