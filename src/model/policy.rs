use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The limits of a queue. They are stored with it, so every process obeys the same ones.
///
/// The default drops nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Policy {
    /// How long an input without a TTL of its own may wait. An input's deadline is fixed when it is
    /// stored or requeued, so a change applies from then on. A turn that has been owed for longer
    /// is given up. Off by default.
    pub ttl: Option<Duration>,
    /// The most unexpired pending and claimed inputs in one context. Off by default.
    pub cap: Option<u64>,
    /// The same limit over all contexts. Off by default.
    pub total_cap: Option<u64>,
    /// What happens at a cap.
    pub overflow: Overflow,
    /// The crashes at which an input or a turn is given up, and the fewest errors. 5 by default.
    pub max_failures: u32,
    /// How long history is kept, and so how long a uuid is recognised. 7 days by default.
    pub retention: Duration,
    /// How long an input or a turn is retried after its first error, at least. An hour by default.
    pub retry_for: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            ttl: None,
            cap: None,
            total_cap: None,
            overflow: Overflow::Reject,
            max_failures: 5,
            retention: Duration::from_secs(7 * 24 * 60 * 60),
            retry_for: Duration::from_secs(60 * 60),
        }
    }
}

impl Policy {
    pub(crate) fn check(&self) -> Result<()> {
        let bad_cap = |cap: Option<u64>| cap.is_some_and(|cap| cap == 0 || cap > i64::MAX as u64);
        let problem = if self.ttl == Some(Duration::ZERO) {
            "the TTL is zero, so no input could be delivered"
        } else if bad_cap(self.cap) || bad_cap(self.total_cap) {
            "a cap must be at least 1 and below 2^63"
        } else if self.max_failures == 0 {
            "max_failures must be at least 1"
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem.into()))
    }
}

/// What happens to a new input when a cap is reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Overflow {
    /// Refuse it with [`Error::QueueFull`]. Nothing that was accepted is ever evicted.
    #[default]
    Reject,
    /// Evict the first pending input of the least urgent priority in the newcomer's context, which is
    /// the oldest unless one was moved. Never evict a more urgent one than the newcomer. With nothing
    /// to evict, refuse.
    DropOldest,
}

impl Overflow {
    const ALL: [Self; 2] = [Self::Reject, Self::DropOldest];

    /// The name used in SQL and the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reject => "reject",
            Self::DropOldest => "drop-oldest",
        }
    }
}

super::named!(Overflow, "overflow policy");
