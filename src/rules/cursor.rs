//! Drain order: by priority, then by rank.

use super::ready_queue::is_closed;
use super::{Step, Tx};
use crate::model::{ContextId, Contexts, Priority, State};
use crate::repository::{Lane, Millis, Rank, Row, Scan};

const LARGEST_PAGE: usize = 4096;

/// A cursor over the rows of one state, which passes over inputs that have expired or are not due yet.
///
/// It reads in growing pages and keeps only its position, so it can outlive a transaction.
pub struct Cursor {
    contexts: Contexts,
    state: State,
    priorities: &'static [Priority],
    skip_paused: bool,
    has_scheduled: bool,
    has_expired: bool,
    after: Rank,
    page: std::vec::IntoIter<Row>,
    page_size: usize,
    /// How many rows can still come, where that is known.
    remaining: u64,
}

impl Cursor {
    pub fn new(contexts: Contexts, state: State, priorities: &'static [Priority]) -> Self {
        Self {
            contexts,
            state,
            priorities,
            skip_paused: false,
            has_scheduled: state != State::Pending,
            has_expired: false,
            after: Rank::START,
            page: Vec::new().into_iter(),
            page_size: 16,
            remaining: u64::MAX,
        }
    }

    /// The rows of one context in a live state. It makes no search that the counts, or the context's
    /// lane, show to be in vain.
    pub fn within(tx: &mut Tx, id: &ContextId, state: State, max_priority: Priority) -> Step<Self> {
        let counts = tx.counts(id)?;
        let remaining = if state == State::Claimed { counts.claimed } else { counts.pending };
        let control = tx.control(id)?;
        let most_urgent = match control.place.map(|place| place.lane) {
            Some(Lane::Ready(priority)) if state == State::Pending && !is_closed(control) => priority as usize,
            _ => 0,
        };
        let priorities = max_priority.and_above().get(most_urgent..).unwrap_or_default();
        Ok(Self { remaining, ..Self::new(id.into(), state, priorities) })
    }

    pub fn skipping_paused(mut self) -> Self {
        self.skip_paused = true;
        self
    }

    /// Has it give the inputs that are not due yet too.
    pub fn with_scheduled(mut self) -> Self {
        self.has_scheduled = true;
        self
    }

    /// Has it give the inputs whose TTL has run out too.
    pub fn with_expired(mut self) -> Self {
        self.has_expired = true;
        self
    }

    /// Sizes the first page for a caller that will probably stop after `rows`.
    pub fn wanting(mut self, rows: usize) -> Self {
        self.page_size = rows.clamp(1, 256);
        self
    }

    /// How many of the coming rows have been read already.
    pub fn read_ahead(&self, now: Millis) -> usize {
        self.page.as_slice().iter().filter(|row| !row.is_overdue(now)).count()
    }

    /// The first `count` rows.
    pub fn take(self, tx: &mut Tx, count: usize) -> Step<Vec<Row>> {
        let mut cursor = self.wanting(count);
        std::iter::from_fn(|| cursor.next(tx).transpose()).take(count).collect()
    }

    /// The next row that passes a test.
    pub fn find(&mut self, tx: &mut Tx, test: impl Fn(&Row) -> bool) -> Step<Option<Row>> {
        std::iter::from_fn(|| self.next(tx).transpose()).find(|row| row.as_ref().map_or(true, &test)).transpose()
    }

    pub fn next(&mut self, tx: &mut Tx) -> Step<Option<Row>> {
        while self.remaining > 0 {
            if let Some(row) = self.page.find(|row| self.has_expired || !row.is_overdue(tx.now)) {
                self.remaining -= 1;
                return Ok(Some(row));
            }
            let Some((&priority, rest)) = self.priorities.split_first() else { break };
            let Self { state, after, skip_paused, .. } = *self;
            let up_to = if self.has_scheduled { i64::MAX } else { Rank::position_at(tx.now) };
            let scan = Scan::Tier { contexts: &self.contexts, state, priority, after, up_to, skip_paused };
            let page = tx.rows(scan, self.page_size)?;
            match page.last() {
                Some(last) if page.len() == self.page_size => {
                    self.after = last.rank();
                    self.page_size = (self.page_size * 4).min(LARGEST_PAGE);
                }
                _ => (self.priorities, self.after) = (rest, Rank::START),
            }
            self.page = page.into_iter();
        }
        Ok(None)
    }
}
