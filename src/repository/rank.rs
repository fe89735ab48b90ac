//! The order of the rows within one priority.

use super::{Millis, Row};
use crate::model::time;

/// A row's place within its priority. Lower ranks leave first.
///
/// In SQL its `position` is `coalesce(position, (1 << 62) + due_at, sequence << 20)`. So rows are in
/// commit order with room between them for those that are moved, and the scheduled ones come last, by
/// their due time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// What decides the order.
    pub position: i64,
    /// The row's sequence, which decides between equal positions.
    pub sequence: u64,
}

impl Rank {
    /// The rank before every row.
    pub const START: Self = Self::before(0);

    /// How many positions each sequence has to itself.
    pub(crate) const ROOM: i64 = 1 << 20;

    /// The rank before every row at this position or a higher one.
    pub const fn before(position: i64) -> Self {
        Self { position, sequence: 0 }
    }

    /// The position of a row with this sequence that was neither moved nor scheduled.
    pub fn position_of(sequence: u64) -> i64 {
        (sequence as i64).saturating_mul(Self::ROOM)
    }

    /// The position of a row that is scheduled for this time.
    pub fn position_at(due_at: Millis) -> i64 {
        (1 << 62) + due_at.clamp(0, time::END)
    }
}

impl Row {
    /// Its place within its priority.
    pub fn rank(&self) -> Rank {
        let position = self.position.or(self.due_at.map(Rank::position_at));
        Rank { position: position.unwrap_or(Rank::position_of(self.sequence)), sequence: self.sequence }
    }

    /// Its due time, while it is *scheduled*: until it is due and has been given a position.
    pub fn scheduled_for(&self) -> Option<Millis> {
        self.due_at.filter(|_| self.position.is_none())
    }
}
