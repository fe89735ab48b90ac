//! Edits and cancels, also those that come before their input.

use midturn::Mode;
use midturn::State::{self, *};

use super::{Input, Model, New, To};

/// An edit. `T` names another input.
#[derive(Debug, Clone, Copy)]
pub struct Changes<T> {
    pub text: Option<&'static str>,
    pub priority: Option<u8>,
    pub mode: Option<Mode>,
    pub due_in: Option<i64>,
    pub to: Option<To<T>>,
}

impl<T> Changes<T> {
    pub fn only_move(to: To<T>) -> Self {
        Self { text: None, priority: None, mode: None, due_in: None, to: Some(to) }
    }
}

/// What is remembered for an input that has not arrived: its new text, or `None` if it is cancelled.
#[derive(Clone, Copy)]
pub struct Early {
    pub context: usize,
    pub number: usize,
    pub text: Option<&'static str>,
    pub(super) since: i64,
}

impl Early {
    /// What history shows it as.
    pub fn state(&self) -> State {
        if self.text.is_some() { Expired } else { Cancelled }
    }
}

impl Model {
    pub fn remove(&mut self, n: usize) -> bool {
        self.waiting(None).contains(&n).then(|| self.set(n, Cancelled)).is_some()
    }

    /// Gives whether anything that can be seen has changed, or `None` if the edit is refused.
    pub fn edit(&mut self, n: usize, changes: Changes<usize>) -> Option<bool> {
        let Input { new: old, due_at, deadline, .. } = *self.inputs.get(n).filter(|input| self.is_waiting(input))?;
        let changes = Changes { due_in: changes.due_in.filter(|span| *span > 0 || !self.is_due(n)), ..changes };
        let (text, mode) = (changes.text.unwrap_or(old.text), changes.mode.unwrap_or(old.mode));
        let new = New { text, mode, priority: changes.priority.unwrap_or(old.priority), ..old }.deciding_command();
        if old.is_command && !old.detects_command && mode == Mode::Passive {
            return None;
        }
        let will_be_due = changes.due_in.map_or(self.is_due(n), |span| span <= 0);
        let (order, tier) = (self.waiting(Some(old.context)), self.only_due(self.tier((old.context, new.priority))));
        let neighbour = match changes.to {
            Some(_) if !will_be_due => return None,
            Some(To::Before(other) | To::After(other)) => Some(tier.contains(&other).then_some(other)?),
            Some(To::Front) => tier.first().copied(),
            Some(To::Back) | None => None,
        };

        if changes.to.is_some() {
            self.join_due(Some(old.context));
        }
        self.inputs[n].new = new;
        if let Some(span) = changes.due_in {
            let due_at = Some(self.now + span.max(0));
            (self.inputs[n].due_at, self.inputs[n].deadline) = (due_at, self.deadline(new, due_at));
        }
        match (changes.to, neighbour) {
            (Some(To::Back), _) => self.join_at_the_back(n),
            (_, Some(other)) if other == n => {}
            (Some(to), Some(other)) => self.join_beside(n, other, matches!(to, To::After(_))),
            _ if changes.due_in.is_some() => self.leave_line(n),
            _ => {}
        }
        // It is no longer what a failed turn began with.
        if new.is_command != old.is_command || !will_be_due {
            let turn = self.inputs[n].turn.take();
            self.contexts[old.context].note_gone(n);
            if self.due(old.context).into_iter().all(|other| self.inputs[other].turn != turn) {
                self.contexts[old.context].note_empty(turn);
            }
        }
        let is_change = (new, self.inputs[n].due_at, self.inputs[n].deadline) != (old, due_at, deadline)
            || self.waiting(Some(old.context)) != order;
        self.events.extend(is_change.then_some((n, "updated")));
        Some(is_change)
    }

    pub fn is_cancelled_early(&self, context: usize, n: usize) -> bool {
        self.early.iter().any(|early| (early.context, early.number, early.text) == (context, n, None))
    }

    /// False if it has been cancelled already.
    pub fn note_early(&mut self, context: usize, number: usize, text: Option<&'static str>) -> bool {
        if self.is_cancelled_early(context, number) {
            return false;
        }
        self.take_early(context, number);
        self.early.push(Early { context, number, text, since: self.now });
        true
    }

    pub(super) fn take_early(&mut self, context: usize, n: usize) -> Option<Early> {
        let at = self.early.iter().position(|early| (early.context, early.number) == (context, n))?;
        Some(self.early.remove(at))
    }
}
