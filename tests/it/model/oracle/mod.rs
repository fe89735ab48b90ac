//! The documented behaviour, on a plain list. Time is in seconds, and priorities are 0 to 2.

mod turns;

use midturn::State::{self, *};

use self::turns::Context;
pub use self::turns::{Begun, Ending};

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

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    pub ttl: Option<u64>,
    pub cap: Option<u64>,
    pub total_cap: Option<u64>,
    pub evicts: bool,
    pub max_failures: u32,
    pub retention: u64,
    pub retry_for: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            ttl: None,
            cap: None,
            total_cap: None,
            evicts: false,
            max_failures: 5,
            retention: 7 * 24 * 3600,
            retry_for: 3600,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verdict {
    Ack,
    Release,
    Fail,
    Crash,
    Abandon,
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
    history: Failures,
    retry_at: Option<i64>,
    holder: usize,
    /// The turn that it was last handed to.
    turn: Option<usize>,
    since: i64,
    deadline: Option<i64>,
}

/// The failures of an input or a turn.
#[derive(Clone, Copy, Default)]
struct Failures {
    errors: u32,
    first_error: Option<i64>,
    crashes: u32,
}

impl Failures {
    /// Counts an error in work that was handed out at `since`. Gives when to retry, or `None` to give up.
    fn error(&mut self, limits: Limits, since: i64, now: i64) -> Option<i64> {
        self.errors += 1;
        self.first_error = Some(self.first_error.unwrap_or(now).min(now));
        let is_hopeless = self.errors >= limits.max_failures && self.first_error <= Some(now - limits.retry_for as i64);
        (!is_hopeless).then_some(since.min(now) + 60.min(1 << (self.errors - 1).min(10)))
    }
}

#[derive(Clone, Default)]
pub struct Model {
    pub now: i64,
    pub limits: Limits,
    /// Whether the policy has changed since the reaper last found the queue within its caps.
    pub is_trim_due: bool,
    pub inputs: Vec<Input>,
    pub contexts: [Context; 2],
    pub removed: Vec<(usize, State)>,
    pub turns_given_up: usize,
    attempts: usize,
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
        (self.inputs[n].state, self.inputs[n].since, self.inputs[n].retry_at) = (Some(state), self.now, None);
        if !matches!(state, Pending | Claimed) {
            self.contexts[self.inputs[n].new.context].note_gone(n);
        }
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
            self.on_new_input(new);
            self.inputs.push(Input {
                new,
                state: Some(Pending),
                text: "new",
                deliveries: 0,
                failures: 0,
                history: Failures::default(),
                retry_at: None,
                holder: 0,
                turn: None,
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

    fn is_suspect(&self, failures: u32) -> bool {
        failures >= if self.limits.max_failures <= 2 { 1 } else { 2 }
    }

    /// Whether a wait is still on. It is over if the clock is more than a second before its start.
    fn is_on(&self, since: i64, until: i64) -> bool {
        (since - 1..until).contains(&self.now)
    }

    /// Leaves out what backs off or, for a plain claim by `owner`, would be its second suspect, and
    /// what is behind either.
    fn unblocked(&self, mut candidates: Vec<usize>, owner: Option<usize>) -> Vec<usize> {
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
    fn batch(&self, mut candidates: Vec<usize>, limit: usize, commands_go_alone: bool) -> Vec<usize> {
        candidates.retain(|&n| !self.contexts[self.inputs[n].new.context].is_paused);
        let goes_alone = |n: &usize| {
            self.is_suspect(self.inputs[*n].failures) || (commands_go_alone && self.inputs[*n].new.is_command)
        };
        candidates.truncate(limit.min(candidates.iter().position(goes_alone).map_or(usize::MAX, |at| at.max(1))));
        candidates
    }

    fn hand_out(&mut self, batch: Vec<usize>, state: State, owner: usize, turn: Option<usize>) -> Held {
        let hand = |n: usize| {
            self.set(n, state);
            (self.inputs[n].holder, self.inputs[n].turn) = (owner, turn);
            self.inputs[n].deliveries += 1;
            (n, self.inputs[n].deliveries)
        };
        batch.into_iter().map(hand).collect()
    }

    pub fn claim(&mut self, owner: usize, pick: Pick) -> Held {
        self.hand_out(
            self.batch(self.unblocked(self.matching(pick), Some(owner)), pick.limit, false),
            Claimed,
            owner,
            None,
        )
    }

    pub fn drain(&mut self, pick: Pick) -> Vec<usize> {
        let batch = self.batch(self.unblocked(self.matching(pick), None), pick.limit, false);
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

    /// Whether one more crash is the last.
    fn is_poison(&self, crashes: u32, was_alone: bool) -> bool {
        crashes + 1 >= self.limits.max_failures && (was_alone || self.is_suspect(crashes))
    }

    fn put_back(&mut self, n: usize, verdict: Verdict, was_alone: bool) {
        let Input { new, mut history, since, turn, .. } = self.inputs[n];
        let (context, mut retry_at) = (&self.contexts[new.context], None);
        if context.discards(n) {
            return self.set(n, Cancelled);
        }
        let is_dead = match verdict {
            Verdict::Fail => {
                retry_at = history.error(self.limits, since, self.now);
                retry_at.is_none()
            }
            Verdict::Crash => !context.owes(turn) && self.is_poison(history.crashes, was_alone),
            _ => verdict == Verdict::Abandon,
        };
        history.crashes += u32::from(verdict == Verdict::Crash);
        self.set(n, if is_dead { Dead } else { Pending });
        let input = &mut self.inputs[n];
        (input.history, input.retry_at) = (history, retry_at);
        input.failures += u32::from(verdict != Verdict::Release);
    }

    fn claimed(&self, test: impl Fn(&Input) -> bool) -> Vec<usize> {
        self.find(|input| input.state == Some(Claimed) && test(input))
    }

    pub fn holds_all(&self, held: &Held) -> bool {
        held.iter()
            .all(|&(n, deliveries)| (self.inputs[n].state, self.inputs[n].deliveries) == (Some(Claimed), deliveries))
    }

    /// If part of the claim is lost, the rest is released.
    pub fn settle(&mut self, held: &Held, verdict: Verdict) -> bool {
        let is_whole = self.holds_all(held);
        for &(n, deliveries) in held {
            match verdict {
                _ if !self.holds_all(&vec![(n, deliveries)]) => {}
                Verdict::Ack if is_whole => {
                    self.contexts[self.inputs[n].new.context].note_progress(self.inputs[n].turn);
                    self.set(n, Acked);
                }
                _ if is_whole && verdict != Verdict::Release => self.put_back(n, verdict, true),
                _ => {
                    let is_seed = self.contexts[self.inputs[n].new.context].has_in_seed(n);
                    self.inputs[n].turn.take_if(|_| !is_seed);
                    self.put_back(n, Verdict::Release, true);
                }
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
        self.inputs[n] = Input {
            state: Some(Pending),
            failures: 0,
            history: Failures::default(),
            retry_at: None,
            turn: None,
            deadline: self.deadline(input.new),
            ..input
        };
        true
    }

    pub fn clear(&mut self, context: usize) -> usize {
        self.waiting(Some(context)).into_iter().inspect(|&n| self.set(n, Cancelled)).count()
    }

    pub fn reap(&mut self) {
        self.follow_clock_back();
        self.find(|input| input.state == Some(Pending) && !self.is_waiting(input))
            .into_iter()
            .for_each(|n| self.set(n, Expired));
        let caps = [(Some(0), self.limits.cap), (Some(1), self.limits.cap), (None, self.limits.total_cap)];
        let is_over = |model: &Self, (context, cap): (_, Option<u64>)| cap.is_some_and(|cap| model.live(context) > cap);
        for cap in caps {
            while self.is_trim_due && is_over(self, cap) && self.evict(cap.0, 0) {}
        }
        self.is_trim_due &= caps.into_iter().any(|cap| is_over(self, cap));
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
}
