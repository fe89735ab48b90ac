//! The documented behaviour of turns.

use midturn::State::*;
use midturn::{Mode, Stop};

use super::{ALONE, Company, Failures, Held, Model, New, Pick, Refusal, Verdict};

#[derive(Clone, Default)]
pub struct Context {
    pub is_paused: bool,
    owed: Option<Owed>,
    running: Option<Attempt>,
    delay: Option<Delay>,
}

#[derive(Clone, Copy)]
struct Owed {
    id: usize,
    since: i64,
    command: Option<usize>,
    history: Failures,
    /// Whether it has acked anything, or a plain consumer has taken any of its input.
    has_heard: bool,
}

#[derive(Clone)]
struct Attempt {
    owner: usize,
    token: usize,
    since: i64,
    is_stopped: bool,
    discards: Vec<usize>,
    seed: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Delay {
    since: i64,
    until: i64,
    is_back_off: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    Finish,
    Suspend(u64),
    Fail,
    Abandon,
    Crash(Company),
}

pub struct Begun {
    /// The same for every attempt at one turn.
    pub id: usize,
    pub token: usize,
    pub is_resumed: bool,
    pub seed: Held,
}

impl Context {
    pub(super) fn owes(&self, turn: Option<usize>) -> bool {
        turn.is_some() && self.owed.map(|owed| owed.id) == turn
    }

    pub(super) fn discards(&self, n: usize) -> bool {
        self.running.as_ref().is_some_and(|attempt| attempt.discards.iter().any(|&last| n <= last))
    }

    pub(super) fn has_in_seed(&self, n: usize) -> bool {
        self.running.as_ref().is_some_and(|attempt| attempt.seed.contains(&n))
    }

    pub(super) fn note_gone(&mut self, n: usize) {
        if self.running.is_none() && self.owed.take_if(|owed| owed.command == Some(n)).is_some() {
            self.delay = None;
        }
    }

    pub(super) fn note_empty(&mut self, turn: Option<usize>) {
        if self.owed.take_if(|owed| Some(owed.id) == turn && !owed.has_heard && self.running.is_none()).is_some() {
            self.delay.take_if(|delay| delay.is_back_off);
        }
    }

    pub(super) fn note_taken(&mut self, turn: Option<usize>) {
        self.owed.iter_mut().for_each(|owed| owed.has_heard |= Some(owed.id) == turn);
    }

    pub(super) fn note_progress(&mut self, turn: Option<usize>) {
        if let Some(owed) = self.owed.as_mut().filter(|owed| Some(owed.id) == turn) {
            (owed.history, owed.has_heard) = (Failures::default(), true);
        }
    }
}

impl Model {
    fn candidates(&self, context: usize) -> Vec<usize> {
        self.only_due(self.matching(Pick { context: Some(context), max_priority: 1, limit: 0, only_even: false }))
    }

    pub(super) fn is_busy(&self, context: usize) -> bool {
        let Context { is_paused, owed, delay, .. } = self.contexts[context];
        let is_failing = owed.is_some() && delay.is_some_and(|delay| delay.is_back_off);
        let has_work = owed.is_some()
            || delay.is_some_and(|delay| self.is_on(delay.since, delay.until) && !delay.is_back_off)
            || self.candidates(context).into_iter().any(|n| !self.is_passive(n));
        is_paused || (has_work && !is_failing)
    }

    /// Gives up a turn that is past the TTL, and says whether one could begin but for a back-off.
    fn is_open(&mut self, context: usize) -> bool {
        let Context { is_paused, owed, .. } = self.contexts[context];
        if is_paused || self.contexts[context].running.is_some() {
            return false;
        }
        if owed.zip(self.limits.ttl).is_some_and(|(owed, ttl)| owed.since + (ttl as i64) < self.now) {
            for n in self.due(context) {
                let input = &mut self.inputs[n];
                input.turn.take_if(|_| owed.is_some_and(|owed| input.arrived > owed.since));
            }
            self.give_up(context);
        }
        !self.contexts[context].delay.is_some_and(|delay| self.is_on(delay.since, delay.until) && !delay.is_back_off)
    }

    pub fn submit(&mut self, owner: usize, mut new: New) -> Result<Option<Begun>, Refusal> {
        let before = self.clone();
        new.rejects_if_busy = new.rejects_if_busy && !self.is_open(new.context);
        self.enqueue_all(&[new]).inspect_err(|_| *self = before)?;
        Ok(self.begin(owner, new.context, false))
    }

    /// The crashes of each suspect that an owner holds, and since when it does.
    fn suspects(&self, owner: usize) -> Vec<(u32, i64)> {
        let turns = self.contexts.iter().filter_map(|context| {
            Some((context.owed?.history.crashes, context.running.as_ref().filter(|it| it.owner == owner)?.since))
        });
        let claimed = self.claimed(|input| input.holder == owner && input.turn.is_none()).into_iter();
        let claimed = claimed.map(|n| (self.inputs[n].history.crashes, self.inputs[n].since));
        turns.chain(claimed).filter(|(crashes, _)| self.is_suspect(*crashes)).collect()
    }

    /// Whether work with this many crashes would be an owner's second suspect.
    pub(super) fn must_wait(&self, owner: usize, crashes: u32) -> bool {
        let is_isolated = |(crashes, since): (u32, i64)| self.is_on(since, since + (60 << (crashes.clamp(2, 18) - 2)));
        self.is_suspect(crashes) && self.suspects(owner).into_iter().any(is_isolated)
    }

    fn give_up(&mut self, context: usize) {
        self.contexts[context].delay = None;
        let Some(owed) = self.contexts[context].owed.take() else { return };
        self.turns_given_up += 1;
        for n in self.due(context) {
            if self.inputs[n].turn == Some(owed.id) {
                self.set(n, Dead);
            }
        }
    }

    pub(super) fn on_new_input(&mut self, n: usize) {
        let new = self.inputs[n].new;
        if new.priority < 2
            && !self.is_passive(n)
            && self.is_due(n)
            && self.contexts[new.context].delay.take_if(|delay| delay.is_back_off).is_some()
            && new.is_command
        {
            self.give_up(new.context);
        }
    }

    pub(super) fn follow_clock_back(&mut self) {
        self.contexts.iter_mut().for_each(|context| _ = context.delay.take_if(|delay| delay.since > self.now + 1));
    }

    pub fn begin(&mut self, owner: usize, context: usize, is_worker: bool) -> Option<Begun> {
        if !self.is_open(context) || self.contexts[context].delay.is_some_and(|it| self.is_on(it.since, it.until)) {
            return None;
        }
        let mut owed = self.contexts[context].owed;
        let mut resumed = owed.filter(|owed| owed.command.is_none()).map(|owed| owed.id);
        if is_worker && resumed.is_some() && self.must_wait(owner, owed?.history.crashes) {
            return None;
        }
        let is_own = |&n: &usize| self.inputs[n].turn == resumed && !self.inputs[n].new.is_command;
        let own = self.batch_for_turn(self.candidates(context), |all| all.into_iter().filter(is_own).collect());
        let fresh = self.batch_for_turn(self.candidates(context), |all| self.unblocked(all, None));
        let goes_on = resumed.is_some() && (owed?.has_heard || !own.is_empty());
        if resumed.is_some() && !goes_on && !fresh.iter().any(is_own) {
            self.detach(context, resumed);
            self.give_up(context);
            (owed, resumed) = (None, None);
        }
        let seed = if goes_on { own } else { fresh };
        let command = seed.first().copied().filter(|&n| self.inputs[n].new.is_command);
        let first_crashes = seed.iter().find(|&&n| !self.is_passive(n)).map(|&n| self.inputs[n].history.crashes);
        if resumed.is_none() && (first_crashes.is_none() || (is_worker && self.must_wait(owner, first_crashes?))) {
            return None;
        }
        self.attempts += 1;
        let history = Failures { crashes: first_crashes.unwrap_or(0), ..Failures::default() };
        let new = Owed { id: self.attempts, since: self.now, command, history, has_heard: false };
        let owed =
            owed.filter(|owed| owed.command == command && (command.is_some() || resumed.is_some())).unwrap_or(new);
        if self.must_wait(owner, owed.history.crashes) {
            return None;
        }

        self.detach(context, resumed);
        let (token, since) = (self.attempts, self.now);
        let attempt = Attempt { owner, token, since, is_stopped: false, discards: Vec::new(), seed: seed.clone() };
        self.contexts[context] = Context { owed: Some(owed), running: Some(attempt), ..Context::default() };
        let seed = self.hand_out(seed, Claimed, owner, Some(owed.id));
        Some(Begun { id: owed.id, token, is_resumed: resumed.is_some(), seed })
    }

    fn detach(&mut self, context: usize, turn: Option<usize>) {
        self.due(context).into_iter().for_each(|n| _ = self.inputs[n].turn.take_if(|own| Some(*own) == turn));
    }

    pub fn holds(&self, context: usize, token: usize) -> bool {
        self.contexts[context].running.as_ref().is_some_and(|attempt| attempt.token == token)
    }

    pub fn steer(&mut self, context: usize, only_even: bool) -> Held {
        let is_command_turn = self.contexts[context].owed.unwrap().command.is_some();
        let batch = self.batch_for_turn(self.candidates(context), |waiting| {
            let barrier =
                if is_command_turn { Some(0) } else { waiting.iter().position(|&n| self.inputs[n].new.is_command) };
            let passes = |&(at, n): &(usize, usize)| {
                let new = self.inputs[n].new;
                let is_suitable = !new.is_command && new.mode != Mode::FollowUp && (!only_even || n.is_multiple_of(2));
                is_suitable && (new.priority == 0 || barrier.is_none_or(|barrier| at < barrier))
            };
            self.unblocked(waiting.into_iter().enumerate().filter(passes).map(|(_, n)| n).collect(), None)
        });
        self.hand_to_turn(context, batch)
    }

    pub fn take_command(&mut self, context: usize, text: &str) -> Held {
        let is_named = |&n: &usize| self.inputs[n].new.is_command && self.inputs[n].new.text == text;
        let named = self.due(context).into_iter().filter(is_named).collect();
        self.hand_to_turn(context, self.batch(self.unblocked(named, None), 1, true))
    }

    fn hand_to_turn(&mut self, context: usize, batch: Vec<usize>) -> Held {
        let (attempt, owed) = (self.contexts[context].running.clone().unwrap(), self.contexts[context].owed.unwrap());
        self.hand_out(if attempt.is_stopped { Vec::new() } else { batch }, Claimed, attempt.owner, Some(owed.id))
    }

    pub(super) fn is_live(&self, n: usize) -> bool {
        matches!(self.inputs[n].state, Some(Pending | Claimed))
    }

    /// Whether finishing now would be a failure.
    pub fn has_ignored_seed(&self, context: usize) -> bool {
        let (context, Attempt { seed, is_stopped, .. }) =
            (&self.contexts[context], self.contexts[context].running.as_ref().unwrap());
        !is_stopped && !seed.is_empty() && seed.iter().all(|&n| self.is_live(n) && context.owes(self.inputs[n].turn))
    }

    pub fn end(&mut self, context: usize, ending: Ending) {
        let ending = if ending == Ending::Finish && self.has_ignored_seed(context) { Ending::Fail } else { ending };
        let (attempt, mut owed) =
            (self.contexts[context].running.clone().unwrap(), self.contexts[context].owed.unwrap());
        self.claimed(|input| input.turn == Some(owed.id))
            .into_iter()
            .for_each(|n| self.put_back(n, Verdict::Release, ALONE));
        self.contexts[context].running = None;

        let (since, is_over) = (self.now, attempt.is_stopped || owed.command.is_some_and(|n| !self.is_live(n)));
        if let (Ending::Suspend(span @ 1..), false) = (ending, attempt.is_stopped) {
            self.contexts[context].delay = Some(Delay { since, until: since + span as i64, is_back_off: false });
        }
        match ending {
            Ending::Abandon => return self.give_up(context),
            _ if is_over || ending == Ending::Finish => return self.contexts[context].owed = None,
            Ending::Fail => {
                let is_new_command = |&n: &usize| self.inputs[n].new.is_command && self.inputs[n].turn != Some(owed.id);
                let retry_at = owed.history.error(self.limits, attempt.since, self.now);
                let Some(until) = retry_at.filter(|_| !self.candidates(context).iter().any(is_new_command)) else {
                    return self.give_up(context);
                };
                self.contexts[context].delay = Some(Delay { since, until, is_back_off: true });
            }
            Ending::Crash(company) if self.is_poison(owed.history.crashes, company) => {
                return self.give_up(context);
            }
            Ending::Crash(_) => owed.history.crashes += 1,
            _ => {}
        }
        self.contexts[context].owed = Some(owed);
    }

    pub fn finish(&mut self, context: usize) -> Option<Begun> {
        let (owner, has_failed) = (self.contexts[context].running.as_ref()?.owner, self.has_ignored_seed(context));
        self.end(context, Ending::Finish);
        if has_failed { None } else { self.begin(owner, context, true) }
    }

    pub fn crash(&mut self, owner: usize) {
        let (held, runs) = (self.claimed(|input| input.holder == owner), |context: &Context| {
            context.running.as_ref().is_some_and(|attempt| attempt.owner == owner)
        });
        let holds = |context: &usize| {
            runs(&self.contexts[*context]) || held.iter().any(|&n| self.inputs[n].new.context == *context)
        };
        let company = Company { is_alone: (0..2).filter(holds).count() == 1, suspects: self.suspects(owner).len() };
        held.into_iter().for_each(|n| self.put_back(n, Verdict::Crash, company));
        for context in 0..2 {
            if runs(&self.contexts[context]) {
                self.end(context, Ending::Crash(company));
            }
        }
    }

    pub fn resume(&mut self, context: usize) {
        self.waiting(Some(context)).into_iter().for_each(|n| self.inputs[n].retry_at = None);
        let context = &mut self.contexts[context];
        (context.is_paused, context.delay) = (false, None);
        context.owed.iter_mut().for_each(|owed| owed.history = Failures::default());
    }

    pub fn release(&mut self, context: usize) {
        self.claimed(|input| input.new.context == context)
            .into_iter()
            .for_each(|n| self.put_back(n, Verdict::Release, ALONE));
        if self.contexts[context].running.is_some() {
            self.end(context, Ending::Suspend(0));
        }
    }

    pub fn interrupt(&mut self, context: usize, named: Option<usize>, stop: Stop) -> bool {
        if named.is_some() && !self.contexts[context].owes(named) {
            return false;
        }
        let mut discards = Vec::new();
        if stop == Stop::Discard {
            self.due(context).into_iter().for_each(|n| self.set(n, Cancelled));
            discards = self.claimed(|input| input.new.context == context);
        }
        let Context { owed, delay, .. } = self.contexts[context];
        self.contexts[context].is_paused |= stop == Stop::Pause;
        match &mut self.contexts[context].running {
            Some(attempt) => {
                (attempt.is_stopped, attempt.discards) = (true, [discards, attempt.discards.clone()].concat())
            }
            None => self.give_up(context),
        }
        owed.is_some() || delay.is_some_and(|delay| self.is_on(delay.since, delay.until))
    }
}
