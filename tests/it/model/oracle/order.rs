//! The order of waiting inputs: by priority, then by their place in one line, which due times and moves decide.

use super::Model;

/// Where an input is moved to. `T` names another input.
#[derive(Debug, Clone, Copy)]
pub enum To<T> {
    Front,
    Back,
    Before(T),
    After(T),
}

impl<T> To<T> {
    pub fn map<U>(self, name: impl Fn(T) -> U) -> To<U> {
        match self {
            Self::Front => To::Front,
            Self::Back => To::Back,
            Self::Before(other) => To::Before(name(other)),
            Self::After(other) => To::After(name(other)),
        }
    }
}

impl Model {
    /// What has not joined the line comes after it, by due time.
    pub(super) fn place(&self, n: usize) -> (usize, Option<i64>, usize) {
        (self.line.iter().position(|&other| other == n).unwrap_or(usize::MAX), self.inputs[n].due_at, n)
    }

    pub(super) fn in_drain_order(&self, mut inputs: Vec<usize>) -> Vec<usize> {
        inputs.sort_by_cached_key(|&n| (self.inputs[n].new.priority, self.place(n)));
        inputs
    }

    /// In drain order, with those that are not due yet.
    pub fn waiting(&self, context: Option<usize>) -> Vec<usize> {
        self.in_drain_order(self.find(|input| self.is_waiting(input) && context.is_none_or(|c| c == input.new.context)))
    }

    /// As [`Self::waiting`], with the queue's own choice where the order between contexts is open.
    pub(super) fn interleaved(&self, context: Option<usize>) -> Vec<usize> {
        let mut waiting = self.waiting(context);
        if context.is_none() {
            waiting.sort_by_cached_key(|n| self.interleaving.iter().position(|other| other == n).unwrap());
        }
        waiting
    }

    /// An input that has joined the line stays due if the clock steps back.
    pub(super) fn is_due(&self, n: usize) -> bool {
        self.inputs[n].due_at.is_none_or(|due_at| due_at <= self.now) || self.line.contains(&n)
    }

    pub(super) fn only_due(&self, mut inputs: Vec<usize>) -> Vec<usize> {
        inputs.retain(|&n| self.is_due(n));
        inputs
    }

    pub(super) fn due(&self, context: usize) -> Vec<usize> {
        self.only_due(self.waiting(Some(context)))
    }

    /// The waiting inputs of one context and priority.
    pub fn tier(&self, (context, priority): (usize, u8)) -> Vec<usize> {
        self.waiting(Some(context)).into_iter().filter(|&n| self.inputs[n].new.priority == priority).collect()
    }

    /// The inputs that are due and have yet to join the line, in the order in which they will.
    pub fn newly_due(&self, context: Option<usize>) -> Vec<usize> {
        let mut found = self.find(|input| input.due_at.is_some() && context.is_none_or(|c| c == input.new.context));
        found.retain(|&n| self.is_live(n) && self.is_due(n) && !self.line.contains(&n));
        found.sort_by_key(|&n| self.place(n));
        found
    }

    pub(super) fn join_due(&mut self, context: Option<usize>) {
        self.newly_due(context).into_iter().for_each(|n| self.join_at_the_back(n));
    }

    pub(super) fn leave_line(&mut self, n: usize) {
        self.line.retain(|&other| other != n);
        self.inputs[n].is_shifted = false;
    }

    pub(super) fn join_at_the_back(&mut self, n: usize) {
        self.leave_line(n);
        self.line.push(n);
        self.inputs[n].joined = self.inputs.len();
    }

    pub(super) fn join_beside(&mut self, n: usize, other: usize, is_after: bool) {
        self.leave_line(n);
        self.line.insert(self.place(other).0 + usize::from(is_after), n);
        for n in self.line.clone() {
            self.inputs[n].is_shifted |= self.inputs[n].new.context == self.inputs[other].new.context;
        }
    }

    pub(super) fn return_by_sequence(&mut self, n: usize) {
        if self.is_among_shifted(n) {
            return self.join_at_the_back(n);
        }
        self.leave_line(n);
        let came_later = |&other: &usize| !self.inputs[other].is_shifted && self.inputs[other].joined > n;
        self.line.insert(self.line.iter().position(came_later).unwrap_or(self.line.len()), n);
        self.inputs[n].joined = n;
    }

    pub fn is_among_shifted(&self, n: usize) -> bool {
        let shifted = self.find(|input| input.is_shifted && input.new.context == self.inputs[n].new.context);
        shifted.into_iter().any(|other| other != n && self.is_live(other))
    }
}
