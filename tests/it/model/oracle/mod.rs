//! The documented behaviour, on a plain list. Time is in seconds, and priorities are 0 to 2.

mod edits;
mod order;
mod selection;
mod turns;

use midturn::Mode;
use midturn::State::{self, *};

pub use self::edits::{Changes, Early};
pub use self::order::To;
use self::turns::Context;
pub use self::turns::{Begun, Ending};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct New {
    pub context: usize,
    pub priority: u8,
    pub ttl: Option<u64>,
    pub text: &'static str,
    pub is_command: bool,
    /// Whether its text decides if it is a command, in place of `is_command`.
    pub detects_command: bool,
    pub mode: Mode,
    /// How long after its arrival it is due, which may be less than nothing.
    pub due_in: Option<i64>,
    pub coalescing_key: Option<u8>,
    pub rejects_if_busy: bool,
}

impl New {
    fn deciding_command(self) -> Self {
        let is_command = if self.detects_command { self.text.starts_with('/') } else { self.is_command };
        Self { is_command: is_command && self.mode != Mode::Passive, ..self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Refusal {
    Full,
    Busy,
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

/// What a process held when it died.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Company {
    is_alone: bool,
    suspects: usize,
}

const ALONE: Company = Company { is_alone: true, suspects: 0 };

/// The inputs of a claim, each with its count of deliveries.
pub type Held = Vec<(usize, u32)>;

#[derive(Clone)]
pub struct Input {
    pub new: New,
    /// `None` once it is forgotten.
    pub state: Option<State>,
    pub deliveries: u32,
    pub failures: u32,
    pub due_at: Option<i64>,
    /// How many inputs had arrived when it joined the line.
    joined: usize,
    /// Whether a move in its context has left its order among other contexts' inputs open.
    pub is_shifted: bool,
    history: Failures,
    retry_at: Option<i64>,
    holder: usize,
    /// The turn that it was last handed to.
    turn: Option<usize>,
    arrived: i64,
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
    /// The inputs in the order in which they leave, priorities apart. A scheduled one has yet to join.
    line: Vec<usize>,
    /// How the queue last interleaved the waiting inputs of the contexts, which moves leave open.
    pub interleaving: Vec<usize>,
    pub early: Vec<Early>,
    /// The events of inputs since the last comparison, by their names in the log.
    pub events: Vec<(usize, &'static str)>,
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

    fn live(&self, context: Option<usize>) -> u64 {
        let claimed = self.find(|input| input.state == Some(Claimed) && context.is_none_or(|c| c == input.new.context));
        (self.waiting(context).len() + claimed.len()) as u64
    }

    fn set(&mut self, n: usize, state: State) {
        (self.inputs[n].state, self.inputs[n].since, self.inputs[n].retry_at) = (Some(state), self.now, None);
        if !matches!(state, Pending | Claimed) {
            self.contexts[self.inputs[n].new.context].note_gone(n);
            self.inputs[n].due_at = self.inputs[n].due_at.filter(|_| !self.is_due(n));
            self.events.push((n, if state == Acked { "drained" } else { state.name() }));
        }
    }

    fn evict(&mut self, context: Option<usize>, most_urgent: u8) -> bool {
        let allowed = self
            .interleaved(context)
            .into_iter()
            .filter(|&n| self.limits.evicts && self.inputs[n].new.priority >= most_urgent);
        let victim = allowed.min_by_key(|&n| 2 - self.inputs[n].new.priority);
        victim.map(|n| self.set(n, Evicted)).is_some()
    }

    fn admit(&mut self, new: New) -> bool {
        let is_full = |cap: Option<u64>, context| cap.is_some_and(|cap| self.live(context) >= cap);
        !(is_full(self.limits.cap, Some(new.context)) || is_full(self.limits.total_cap, None))
            || self.evict(Some(new.context), new.priority)
    }

    fn deadline(&self, new: New, due_at: Option<i64>) -> Option<i64> {
        new.ttl.or(self.limits.ttl).map(|ttl| due_at.unwrap_or(self.now).max(self.now) + ttl as i64)
    }

    pub fn enqueue_all(&mut self, batch: &[New]) -> Result<(), Refusal> {
        let before = self.clone();
        batch.iter().try_for_each(|&new| self.enqueue(new)).inspect_err(|_| *self = before)
    }

    fn enqueue(&mut self, new: New) -> Result<(), Refusal> {
        let n = self.inputs.len();
        let early = self.take_early(new.context, n);
        let new = New { text: early.and_then(|early| early.text).unwrap_or(new.text), ..new }.deciding_command();
        let due_at = new.due_in.filter(|span| *span > 0).map(|span| self.now + span);
        let input = Input {
            new,
            state: Some(Pending),
            deliveries: 0,
            failures: 0,
            due_at,
            joined: n,
            is_shifted: false,
            history: Failures::default(),
            retry_at: None,
            holder: 0,
            turn: None,
            arrived: self.now,
            since: self.now,
            deadline: self.deadline(new, due_at),
        };
        if let Some(Early { text: None, since, .. }) = early {
            self.inputs.push(Input { state: Some(Cancelled), since, due_at: None, ..input });
            return Ok(());
        }
        if new.rejects_if_busy && self.is_busy(new.context) {
            return Err(Refusal::Busy);
        }
        for other in self.waiting(Some(new.context)) {
            if new.coalescing_key.is_some() && self.inputs[other].new.coalescing_key == new.coalescing_key {
                self.set(other, Cancelled);
            }
        }
        if !self.admit(new) {
            return Err(Refusal::Full);
        }
        self.join_due(Some(new.context));
        self.line.extend(due_at.is_none().then_some(n));
        self.inputs.push(input);
        self.events.push((n, "enqueued"));
        self.on_new_input(n);
        Ok(())
    }

    /// Whether one more crash is the last.
    fn is_poison(&self, crashes: u32, Company { is_alone, suspects }: Company) -> bool {
        crashes + 1 >= self.limits.max_failures && (is_alone || (suspects <= 1 && self.is_suspect(crashes)))
    }

    fn put_back(&mut self, n: usize, verdict: Verdict, company: Company) {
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
            Verdict::Crash => !context.owes(turn) && self.is_poison(history.crashes, company),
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
                _ if is_whole && verdict != Verdict::Release => self.put_back(n, verdict, ALONE),
                _ => {
                    let is_seed = self.contexts[self.inputs[n].new.context].has_in_seed(n);
                    self.inputs[n].turn.take_if(|_| !is_seed);
                    self.put_back(n, Verdict::Release, ALONE);
                }
            }
        }
        is_whole
    }

    pub fn requeue(&mut self, n: usize) -> bool {
        let Some(input) = self.inputs.get(n).cloned() else { return false };
        if matches!(input.state, None | Some(Claimed | Acked | Cancelled))
            || !(self.is_waiting(&input) || self.admit(input.new))
        {
            return false;
        }
        if input.state != Some(Pending) {
            self.events.push((n, "enqueued"));
            self.inputs[n].due_at.take_if(|due_at| *due_at <= self.now);
            if self.inputs[n].due_at.is_none() {
                self.return_by_sequence(n);
            }
        }
        self.inputs[n] = Input {
            state: Some(Pending),
            failures: 0,
            history: Failures::default(),
            retry_at: None,
            turn: None,
            deadline: self.deadline(input.new, self.inputs[n].due_at),
            ..self.inputs[n]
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
        self.join_due(None);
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
        self.early.retain(|early| early.since > oldest);
    }

    pub fn purge(&mut self, state: State) {
        self.inputs.iter_mut().for_each(|input| input.state = input.state.filter(|own| *own != state));
        self.early.retain(|early| early.state() != state);
    }
}
