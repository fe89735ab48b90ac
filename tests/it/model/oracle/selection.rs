//! Which of the waiting inputs a consumer gets.

use midturn::Mode;
use midturn::State::{self, *};

use super::{Held, Input, Model, Pick};

impl Model {
    pub(super) fn matching(&self, pick: Pick) -> Vec<usize> {
        let is_match =
            |n: &usize| self.inputs[*n].new.priority <= pick.max_priority && (!pick.only_even || n.is_multiple_of(2));
        self.interleaved(pick.context).into_iter().filter(is_match).collect()
    }

    pub(super) fn is_suspect(&self, failures: u32) -> bool {
        failures >= if self.limits.max_failures <= 2 { 1 } else { 2 }
    }

    /// Whether a wait is still on. It is over if the clock is more than a second before its start.
    pub(super) fn is_on(&self, since: i64, until: i64) -> bool {
        (since - 1..until).contains(&self.now)
    }

    /// Leaves out what backs off or, for a plain claim by `owner`, would be its second suspect, and
    /// what is behind either.
    pub(super) fn unblocked(&self, mut candidates: Vec<usize>, owner: Option<usize>) -> Vec<usize> {
        let mut is_blocked = [false; 2];
        candidates.retain(|&n| {
            let Input { new, failures, history, since, retry_at, .. } = self.inputs[n];
            if is_blocked[new.context] {
                return new.priority == 0 && failures == 0;
            }
            is_blocked[new.context] = retry_at.is_some_and(|until| self.is_on(since, until))
                || owner.is_some_and(|owner| self.must_wait(owner, history.crashes));
            !is_blocked[new.context]
        });
        candidates
    }

    /// What a consumer gets of `candidates`: one that must go alone, or all before the first such.
    pub(super) fn batch(&self, mut candidates: Vec<usize>, limit: usize, commands_go_alone: bool) -> Vec<usize> {
        candidates.retain(|&n| !self.contexts[self.inputs[n].new.context].is_paused);
        let goes_alone = |n: &usize| {
            self.is_suspect(self.inputs[*n].failures) || (commands_go_alone && self.inputs[*n].new.is_command)
        };
        candidates.truncate(limit.min(candidates.iter().position(goes_alone).map_or(usize::MAX, |at| at.max(1))));
        candidates
    }

    /// What a turn gets of `candidates`, of which `allowed` says which it may take. Passive inputs that came
    /// before the last of the others go along, by the same rules as those, but never with or past a command, and not
    /// with input that has had errors.
    pub(super) fn batch_for_turn(
        &self,
        candidates: Vec<usize>,
        allowed: impl Fn(Vec<usize>) -> Vec<usize>,
    ) -> Vec<usize> {
        let is_command = |n: &usize| self.inputs[*n].new.is_command;
        let others = allowed(candidates.clone()).into_iter().filter(|&n| !self.is_passive(n)).collect();
        let mut batch = self.batch(others, usize::MAX, true);
        let has_company = |n: &&usize| !is_command(n) && !self.is_suspect(self.inputs[**n].history.errors);
        let last = batch.iter().filter(has_company).map(|&n| self.place(n)).max();
        let earlier = allowed(candidates.into_iter().filter(|&n| Some(self.place(n)) < last).collect());
        batch.extend(earlier.into_iter().take_while(|n| !is_command(n)).filter(|&n| self.is_passive(n)));
        self.in_drain_order(batch)
    }

    pub(super) fn is_passive(&self, n: usize) -> bool {
        self.inputs[n].new.mode == Mode::Passive
    }

    pub(super) fn hand_out(&mut self, batch: Vec<usize>, state: State, owner: usize, turn: Option<usize>) -> Held {
        let hand = |n: usize| {
            self.set(n, state);
            if turn.is_none() {
                self.contexts[self.inputs[n].new.context].note_taken(self.inputs[n].turn);
            }
            (self.inputs[n].holder, self.inputs[n].turn) = (owner, turn);
            self.inputs[n].deliveries += 1;
            (n, self.inputs[n].deliveries)
        };
        batch.into_iter().map(hand).collect()
    }

    pub fn claim(&mut self, owner: usize, pick: Pick) -> Held {
        self.hand_out(
            self.batch(self.unblocked(self.only_due(self.matching(pick)), Some(owner)), pick.limit, false),
            Claimed,
            owner,
            None,
        )
    }

    pub fn drain(&mut self, pick: Pick) -> Vec<usize> {
        let batch = self.batch(self.unblocked(self.only_due(self.matching(pick)), None), pick.limit, false);
        self.hand_out(batch.clone(), Drained, 0, None);
        batch
    }

    pub fn recall(&mut self, pick: Pick) -> Vec<usize> {
        self.matching(Pick { max_priority: 2, ..pick })
            .into_iter()
            .take(pick.limit)
            .inspect(|&n| self.set(n, Cancelled))
            .collect()
    }
}
