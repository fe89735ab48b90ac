/// Where an input is in its life. `Pending` and `Claimed` are live; the rest are history.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum State {
    /// Waiting for a consumer.
    Pending,
    /// In a consumer's hands.
    Claimed,
    /// Confirmed by its consumer. The content is erased.
    Acked,
    /// Removed on request. The content is erased.
    Cancelled,
    /// Taken in one step by `drain_for_injection` or `dequeue`.
    Drained,
    /// Its TTL ran out while it waited.
    Expired,
    /// Dropped to keep a cap, under [`Overflow::DropOldest`](crate::Overflow::DropOldest).
    Evicted,
    /// It failed too often or cannot be read. Kept until it is requeued or purged.
    Dead,
}

impl State {
    /// Every state.
    pub const ALL: &[Self] = &[
        Self::Pending,
        Self::Claimed,
        Self::Acked,
        Self::Cancelled,
        Self::Drained,
        Self::Expired,
        Self::Evicted,
        Self::Dead,
    ];

    /// The lower-case name used in SQL, JSON and the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Claimed => "claimed",
            Self::Acked => "acked",
            Self::Cancelled => "cancelled",
            Self::Drained => "drained",
            Self::Expired => "expired",
            Self::Evicted => "evicted",
            Self::Dead => "dead",
        }
    }

    /// Whether the input is pending or claimed.
    pub fn is_live(self) -> bool {
        matches!(self, Self::Pending | Self::Claimed)
    }

    /// Whether the text, metadata and attachments are still stored.
    pub fn keeps_content(self) -> bool {
        !matches!(self, Self::Acked | Self::Cancelled)
    }

    /// Whether the reaper deletes the input once the retention period is over.
    pub fn is_prunable(self) -> bool {
        !self.is_live() && self != Self::Dead
    }
}

super::named!(State, "state");
