use std::time::Duration;

use super::{Priority, QueuedInput};

/// How one manager's turns take their input.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct TurnOptions {
    pub(crate) leftovers: Leftovers,
    pub(crate) debounce: Option<Debounce>,
    pub(crate) seed_up_to: Priority,
    pub(crate) steer_up_to: Priority,
    pub(crate) max_batch_bytes: usize,
}

impl Default for TurnOptions {
    fn default() -> Self {
        Self {
            leftovers: Leftovers::Batch,
            debounce: None,
            seed_up_to: Priority::Next,
            steer_up_to: Priority::Next,
            max_batch_bytes: QueuedInput::MAX_BYTES,
        }
    }
}

impl TurnOptions {
    /// Sets how waiting inputs become turns. The default is [`Leftovers::Batch`].
    pub fn leftovers(mut self, leftovers: Leftovers) -> Self {
        self.leftovers = leftovers;
        self
    }

    /// Makes `next_turn` and `finish` hold a seed back until nothing has arrived for `quiet`, but no
    /// longer than `at_most` after its first input. NOW input and commands end the wait.
    pub fn debounce(mut self, quiet: Duration, at_most: Duration) -> Self {
        self.debounce = Some(Debounce { quiet, at_most });
        self
    }

    /// Lowers the most content that a seed or a steering batch holds from 16 MiB, as for a model's
    /// context window. A batch always has at least one input, and the rest follows in order.
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.max_batch_bytes = bytes.min(QueuedInput::MAX_BYTES);
        self
    }

    /// Sets the least urgent priority that starts a turn. The default is [`Priority::Next`].
    pub fn seed_up_to(mut self, max_priority: Priority) -> Self {
        self.seed_up_to = max_priority;
        self
    }

    /// Sets the least urgent priority that steers a turn. The default is [`Priority::Next`].
    pub fn steer_up_to(mut self, max_priority: Priority) -> Self {
        self.steer_up_to = max_priority;
        self
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Debounce {
    pub quiet: Duration,
    pub at_most: Duration,
}

/// How the inputs that wait for a turn become turns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Leftovers {
    /// Together, as one seed.
    #[default]
    Batch,
    /// One turn each.
    Sequential,
}

/// What Stop does with the input that is still waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stop {
    /// Run it as the next turn.
    Keep,
    /// Keep it, and pause the context until `resume`.
    Pause,
    /// Cancel it.
    Discard,
}

/// Why a turn's signal is up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interrupt {
    /// A NOW input is waiting. Steer to take it; if that gives nothing it is a command, which runs
    /// once you finish.
    Urgent,
    /// Someone pressed Stop. Finish the turn.
    Stopped,
}
