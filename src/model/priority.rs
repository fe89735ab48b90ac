/// How urgent an input is. Inputs leave in this order, and by arrival within one priority.
///
/// The order is `Now < Next < Later`, so a call that takes a `max_priority` of `Next` sees `Now`
/// and `Next`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub enum Priority {
    /// Ahead of everything else. Raises the running turn's interrupt signal.
    Now = 0,
    /// At the next iteration boundary, or in the next turn.
    #[default]
    Next = 1,
    /// Only when a consumer asks for it.
    Later = 2,
}

impl Priority {
    /// Every priority, most urgent first.
    pub const ALL: [Self; 3] = [Self::Now, Self::Next, Self::Later];

    /// The lower-case name used in SQL, JSON and the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Now => "now",
            Self::Next => "next",
            Self::Later => "later",
        }
    }

    /// This priority and the more urgent ones, most urgent first.
    pub(crate) fn and_above(self) -> &'static [Self] {
        &Self::ALL[..=self as usize]
    }
}

super::named!(Priority, "priority");
