//! The documented behaviour, on a plain list. Time is in seconds, and priorities are 0 to 2.

use midturn::State::{self, *};
use midturn::Stop;

#[derive(Debug, Clone, Copy)]
pub struct New {
    pub context: usize,
    pub priority: u8,
    pub ttl: Option<u64>,
    pub is_command: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Pick {
    pub context: Option<usize>,
    pub max_priority: u8,
    pub limit: usize,
    pub only_even: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub ttl: Option<u64>,
    pub cap: Option<u64>,
    pub total_cap: Option<u64>,
    pub evicts: bool,
    pub max_failures: u32,
    pub retention: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { ttl: None, cap: None, total_cap: None, evicts: false, max_failures: 5, retention: 7 * 24 * 3600 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Ack,
    Release,
    Fail,
}

/// The inputs of a claim, each with its count of deliveries.
pub type Held = Vec<(usize, u32)>;

#[derive(Clone)]
pub struct Input {
    pub new: New,
    /// `None` once it is forgotten.
    pub state: Option<State>,
    pub text: &'static str,
    pub deliveries: u32,
    pub failures: u32,
    holder: usize,
    since: i64,
    deadline: Option<i64>,
}

#[derive(Clone, Default)]
pub struct Context {
    pub is_paused: bool,
    turn: Option<Turn>,
    is_owed: bool,
    failures: u32,
    retry_at: Option<i64>,
    delayed_until: Option<i64>,
}

#[derive(Clone)]
struct Turn {
    owner: usize,
    token: usize,
    since: i64,
    command: Option<usize>,
    is_stopped: bool,
    discards: Vec<usize>,
    held: Held,
}

#[derive(Clone, Default)]
pub struct Model {
    pub now: i64,
    pub limits: Limits,
    pub inputs: Vec<Input>,
    pub contexts: [Context; 2],
    pub removed: Vec<(usize, State)>,
    turns_begun: usize,
}

impl Model {
    fn find(&self, test: impl Fn(&Input) -> bool) -> Vec<usize> {
        (0..self.inputs.len()).filter(|&n| test(&self.inputs[n])).collect()
    }

    fn is_waiting(&self, input: &Input) -> bool {
        input.state == Some(Pending) && input.deadline.is_none_or(|deadline| deadline > self.now)
    }

    /// In drain order.
    pub fn waiting(&self, context: Option<usize>) -> Vec<usize> {
        let mut found = self.find(|input| self.is_waiting(input) && context.is_none_or(|c| c == input.new.context));
        found.sort_by_key(|&n| self.inputs[n].new.priority);
        found
    }

    fn live(&self, context: Option<usize>) -> u64 {
        let claimed = self.find(|input| input.state == Some(Claimed) && context.is_none_or(|c| c == input.new.context));
        (self.waiting(context).len() + claimed.len()) as u64
    }

    fn set(&mut self, n: usize, state: State) {
        (self.inputs[n].state, self.inputs[n].since) = (Some(state), self.now);
        if matches!(state, Acked | Cancelled) {
            self.inputs[n].text = "";
        }
        if matches!(state, Cancelled | Expired | Evicted | Dead) {
            self.removed.push((n, state));
        }
    }

    fn evict(&mut self, context: Option<usize>, most_urgent: u8) -> bool {
        let allowed = self
            .waiting(context)
            .into_iter()
            .filter(|&n| self.limits.evicts && self.inputs[n].new.priority >= most_urgent);
        let victim = allowed.min_by_key(|&n| (2 - self.inputs[n].new.priority, n));
        victim.map(|n| self.set(n, Evicted)).is_some()
    }

    fn admit(&mut self, new: New) -> bool {
        let is_full = |cap: Option<u64>, context| cap.is_some_and(|cap| self.live(context) >= cap);
        !(is_full(self.limits.cap, Some(new.context)) || is_full(self.limits.total_cap, None))
            || self.evict(Some(new.context), new.priority)
    }

    fn deadline(&self, new: New) -> Option<i64> {
        new.ttl.or(self.limits.ttl).map(|ttl| self.now + ttl as i64)
    }

    pub fn enqueue_all(&mut self, batch: &[New]) -> bool {
        let before = self.clone();
        for &new in batch {
            if !self.admit(new) {
                *self = before;
                return false;
            }
            let (since, deadline) = (self.now, self.deadline(new));
            self.inputs.push(Input {
                new,
                state: Some(Pending),
                text: "new",
                deliveries: 0,
                failures: 0,
                holder: 0,
                since,
                deadline,
            });
        }
        true
    }

    fn matching(&self, pick: Pick) -> Vec<usize> {
        let is_match =
            |n: &usize| self.inputs[*n].new.priority <= pick.max_priority && (!pick.only_even || n.is_multiple_of(2));
        self.waiting(pick.context).into_iter().filter(is_match).collect()
    }

    /// What a consumer gets of `candidates`: one that must go alone, or all before the first such.
    fn batch(&self, mut candidates: Vec<usize>, limit: usize, commands_go_alone: bool) -> Vec<usize> {
        candidates.retain(|&n| !self.contexts[self.inputs[n].new.context].is_paused);
        let suspicion = if self.limits.max_failures <= 2 { 1 } else { 2 };
        let goes_alone =
            |n: &usize| self.inputs[*n].failures >= suspicion || (commands_go_alone && self.inputs[*n].new.is_command);
        candidates.truncate(limit.min(candidates.iter().position(goes_alone).map_or(usize::MAX, |at| at.max(1))));
        candidates
    }

    fn hand_out(&mut self, batch: Vec<usize>, state: State, owner: usize) -> Held {
        let hand = |n: usize| {
            self.set(n, state);
            self.inputs[n].holder = owner;
            self.inputs[n].deliveries += 1;
            (n, self.inputs[n].deliveries)
        };
        batch.into_iter().map(hand).collect()
    }

    pub fn claim(&mut self, owner: usize, pick: Pick) -> Held {
        self.hand_out(self.batch(self.matching(pick), pick.limit, false), Claimed, owner)
    }

    pub fn drain(&mut self, pick: Pick) -> Vec<usize> {
        let batch = self.batch(self.matching(pick), pick.limit, false);
        self.hand_out(batch.clone(), Drained, 0);
        batch
    }

    pub fn recall(&mut self, pick: Pick) -> Vec<usize> {
        self.matching(Pick { max_priority: 2, ..pick })
            .into_iter()
            .take(pick.limit)
            .inspect(|&n| self.set(n, Cancelled))
            .collect()
    }

    fn put_back(&mut self, n: usize, has_failed: bool) {
        if self.contexts[self.inputs[n].new.context]
            .turn
            .as_ref()
            .is_some_and(|turn| turn.discards.iter().any(|&last| n <= last))
        {
            return self.set(n, Cancelled);
        }
        self.inputs[n].failures += u32::from(has_failed);
        self.set(n, if has_failed && self.inputs[n].failures >= self.limits.max_failures { Dead } else { Pending });
    }

    /// If part of the claim is lost, the rest is released.
    pub fn settle(&mut self, held: &Held, verdict: Verdict) -> bool {
        let is_held = |(n, deliveries): &&(usize, u32)| {
            self.inputs[*n].state == Some(Claimed) && self.inputs[*n].deliveries == *deliveries
        };
        let still: Vec<_> = held.iter().filter(is_held).map(|(n, _)| *n).collect();
        let is_whole = still.len() == held.len();
        for n in still {
            match verdict {
                Verdict::Ack if is_whole => self.set(n, Acked),
                _ => self.put_back(n, is_whole && verdict == Verdict::Fail),
            }
        }
        is_whole
    }

    pub fn remove(&mut self, n: usize) -> bool {
        self.waiting(None).contains(&n).then(|| self.set(n, Cancelled)).is_some()
    }

    pub fn edit(&mut self, n: usize, priority: u8) -> bool {
        self.waiting(None)
            .contains(&n)
            .then(|| (self.inputs[n].new.priority, self.inputs[n].text) = (priority, "edited"))
            .is_some()
    }

    pub fn requeue(&mut self, n: usize) -> bool {
        let Some(input) = self.inputs.get(n).cloned() else { return false };
        if matches!(input.state, None | Some(Claimed | Acked | Cancelled))
            || !(self.is_waiting(&input) || self.admit(input.new))
        {
            return false;
        }
        self.inputs[n] = Input { state: Some(Pending), failures: 0, deadline: self.deadline(input.new), ..input };
        true
    }

    pub fn clear(&mut self, context: usize) -> usize {
        self.waiting(Some(context)).into_iter().inspect(|&n| self.set(n, Cancelled)).count()
    }

    pub fn resume(&mut self, context: usize) {
        let Context { turn, is_owed, .. } = self.contexts[context].clone();
        self.contexts[context] = Context { turn, is_owed, ..Context::default() };
    }

    pub fn release(&mut self, context: usize) {
        self.find(|input| input.state == Some(Claimed) && input.new.context == context)
            .into_iter()
            .for_each(|n| self.put_back(n, false));
        if self.contexts[context].turn.is_some() {
            self.suspend(context, 0);
        }
    }

    pub fn reap(&mut self) {
        self.find(|input| input.state == Some(Pending) && !self.is_waiting(input))
            .into_iter()
            .for_each(|n| self.set(n, Expired));
        for (context, cap) in [(Some(0), self.limits.cap), (Some(1), self.limits.cap), (None, self.limits.total_cap)] {
            while cap.is_some_and(|cap| self.live(context) > cap) && self.evict(context, 0) {}
        }
        let oldest = self.now - self.limits.retention as i64;
        let over = self
            .inputs
            .iter_mut()
            .filter(|input| input.since <= oldest && !matches!(input.state, Some(Pending | Claimed | Dead)));
        over.for_each(|input| input.state = None);
    }

    pub fn purge(&mut self, state: State) {
        self.inputs.iter_mut().for_each(|input| input.state = input.state.filter(|own| *own != state));
    }

    pub fn crash(&mut self, owner: usize) {
        self.find(|input| input.state == Some(Claimed) && input.holder == owner)
            .into_iter()
            .for_each(|n| self.put_back(n, true));
        for context in 0..2 {
            if let Some(turn) = self.contexts[context].turn.as_mut().filter(|turn| turn.owner == owner) {
                turn.held.clear();
                self.fail_turn(context);
            }
        }
    }

    /// The new turn's token, whether it is resumed, and its seed.
    pub fn begin(&mut self, owner: usize, context: usize, backs_off: bool) -> Option<(usize, bool, Held)> {
        let Context { is_paused, ref turn, is_owed, retry_at, delayed_until, .. } = self.contexts[context];
        let mut candidates =
            self.matching(Pick { context: Some(context), max_priority: 1, limit: 0, only_even: false });
        candidates.retain(|&n| !is_owed || self.inputs[n].deliveries > 0);
        let candidates = candidates.into_iter().take_while(|&n| !is_owed || !self.inputs[n].new.is_command).collect();
        let seed = self.batch(candidates, usize::MAX, true);
        if is_paused
            || turn.is_some()
            || delayed_until.max(retry_at.filter(|_| backs_off)) > Some(self.now)
            || (seed.is_empty() && !is_owed)
        {
            return None;
        }
        let command = seed.first().copied().filter(|&n| self.inputs[n].new.is_command);
        let held = self.hand_out(seed, Claimed, owner);
        self.turns_begun += 1;
        let turn = Turn {
            owner,
            token: self.turns_begun,
            since: self.now,
            command,
            is_stopped: false,
            discards: Vec::new(),
            held: held.clone(),
        };
        self.contexts[context] =
            Context { turn: Some(turn), failures: self.contexts[context].failures, ..Context::default() };
        Some((self.turns_begun, is_owed, held))
    }

    pub fn holds(&self, context: usize, token: usize) -> bool {
        self.contexts[context].turn.as_ref().is_some_and(|turn| turn.token == token)
    }

    pub fn steer(&mut self, context: usize) -> Held {
        let turn = self.contexts[context].turn.clone().unwrap();
        let waiting = self.matching(Pick { context: Some(context), max_priority: 1, limit: 0, only_even: false });
        let barrier =
            if turn.command.is_some() { Some(0) } else { waiting.iter().position(|&n| self.inputs[n].new.is_command) };
        let passes = |(at, n): &(usize, usize)| {
            let new = self.inputs[*n].new;
            !turn.is_stopped && !new.is_command && (new.priority == 0 || barrier.is_none_or(|barrier| *at < barrier))
        };
        let batch =
            self.batch(waiting.into_iter().enumerate().filter(passes).map(|(_, n)| n).collect(), usize::MAX, false);
        let held = self.hand_out(batch, Claimed, turn.owner);
        self.contexts[context].turn.as_mut().unwrap().held.extend(&held);
        held
    }

    /// Takes back what the turn holds, and says whether its work is still to do: it did not finish,
    /// was not stopped, and was not a command that has left the queue.
    fn end(&mut self, context: usize, is_finished: bool) -> (Turn, bool) {
        let turn = self.contexts[context].turn.clone().unwrap();
        self.settle(&turn.held, Verdict::Release);
        let is_gone = |n: usize| !matches!(self.inputs[n].state, Some(Pending | Claimed));
        let is_undone = !is_finished && !turn.is_stopped && !turn.command.is_some_and(is_gone);
        let context = &mut self.contexts[context];
        (context.turn, context.is_owed) = (None, is_undone && turn.command.is_none());
        context.failures *= u32::from(is_undone);
        (turn, is_undone)
    }

    pub fn finish(&mut self, context: usize) -> Option<(usize, bool, Held)> {
        let (turn, _) = self.end(context, true);
        self.begin(turn.owner, context, true)
    }

    pub fn suspend(&mut self, context: usize, delay: u64) {
        self.end(context, false);
        self.contexts[context].delayed_until = (delay > 0).then_some(self.now + delay as i64);
    }

    pub fn fail_turn(&mut self, context: usize) {
        if let (turn, true) = self.end(context, false) {
            let context = &mut self.contexts[context];
            context.retry_at = Some(turn.since.min(self.now) + 60.min(1 << context.failures));
            context.failures += 1;
            context.is_paused |= context.failures >= self.limits.max_failures;
        }
    }

    pub fn interrupt(&mut self, context: usize, stop: Stop) -> bool {
        let mut discards = Vec::new();
        if stop == Stop::Discard {
            self.clear(context);
            discards = self.find(|input| input.state == Some(Claimed) && input.new.context == context);
        }
        let context = &mut self.contexts[context];
        context.is_paused |= stop == Stop::Pause;
        (context.is_owed, context.failures, context.retry_at) = (false, 0, None);
        if let Some(turn) = &mut context.turn {
            turn.is_stopped = true;
            turn.discards.extend(discards);
        }
        context.turn.is_some()
    }
}
