use std::collections::VecDeque;
use std::fmt;

use uuid::Uuid;

use super::MessageQueueManager;
use crate::error::Result;
use crate::handle::Handle;
use crate::model::{ContextId, ContextStats, Contexts, Filter, Policy, Priority, QueuedInput, Record, State, Stats};
use crate::rules::query::{self, Pages};
use crate::rules::select::{Purpose, select};

/// # Looking
///
/// These change nothing and never wait for a writer. None of them shows an input whose TTL has run
/// out as waiting. One that is not due yet does wait, at the end of its priority.
impl MessageQueueManager {
    /// The input that [`dequeue`](Self::dequeue) would take.
    pub fn peek<P: Fn(&QueuedInput) -> bool>(&self, filter: &Filter<P>) -> Result<Option<QueuedInput>> {
        let mut selection = self.handle.read(|tx| select(tx, &filter.first(), Priority::Later, Purpose::Peek))?;
        Ok(selection.batch.pop().map(|picked| picked.input))
    }

    /// The matching pending inputs of `max_priority` or more urgent, in drain order, as of one
    /// instant. Paused contexts are included.
    pub fn list_by_max_priority<P>(&self, filter: &Filter<P>, max_priority: Priority) -> Result<Vec<QueuedInput>>
    where
        P: Fn(&QueuedInput) -> bool,
    {
        let selection = self.handle.read(|tx| select(tx, filter, max_priority, Purpose::List))?;
        Ok(selection.batch.into_iter().map(|picked| picked.input).collect())
    }

    /// Every pending input of every context, in drain order, as of one instant.
    pub fn snapshot(&self) -> Result<Vec<QueuedInput>> {
        self.list_by_max_priority(&Filter::all(), Priority::Later)
    }

    /// Streams the matching pending inputs in drain order, in bounded memory.
    pub fn list<'a, P: Fn(&QueuedInput) -> bool>(&self, filter: &'a Filter<P>) -> Records<'a, P> {
        self.list_in(State::Pending, filter)
    }

    /// As [`list`](Self::list), for the inputs in any one state.
    pub fn list_in<'a, P: Fn(&QueuedInput) -> bool>(&self, state: State, filter: &'a Filter<P>) -> Records<'a, P> {
        Records {
            handle: self.handle.clone(),
            pages: Pages::new(filter.contexts.clone(), state, filter.limit),
            page: VecDeque::new(),
            left: filter.limit,
            filter,
        }
    }

    /// Up to `limit` inputs that have left the queue, by sequence. Start with `after` at 0, and pass
    /// the last record's sequence for the next page.
    ///
    /// It is no feed of changes: an input that leaves late appears behind a cursor that has passed it.
    pub fn history(&self, contexts: impl Into<Contexts>, after: u64, limit: usize) -> Result<Vec<Record>> {
        let contexts = contexts.into();
        self.handle.read(|tx| query::history(tx, &contexts, after, limit))
    }

    /// What became of an input. `None` if it was never stored, or has been pruned or purged.
    pub fn status(&self, uuid: Uuid) -> Result<Option<Record>> {
        self.handle.read(|tx| query::find(tx, uuid)?.map(|row| query::record(tx, row)).transpose())
    }

    /// As [`status`](Self::status), by the input's [key](crate::InputBuilder::key).
    pub fn status_by_key(&self, context: &ContextId, key: &str) -> Result<Option<Record>> {
        self.status(context.uuid_of(key)?)
    }

    /// How many inputs wait in one context.
    pub fn depth(&self, context: &ContextId) -> Result<u64> {
        self.handle.read(|tx| tx.depth(context))
    }

    /// How many inputs wait in all contexts.
    pub fn size(&self) -> Result<u64> {
        self.handle.read(query::size)
    }

    /// Counts by state, and a line for each active context. It reads the whole of history.
    pub fn stats(&self) -> Result<Stats> {
        self.handle.read(query::stats)
    }

    /// One context's line of [`stats`](Self::stats), even if it is idle. It reads no history.
    pub fn context_stats(&self, context: &ContextId) -> Result<ContextStats> {
        self.handle.read(|tx| query::stats_of(tx, context))
    }

    /// The stored policy.
    pub fn policy(&self) -> Result<Policy> {
        self.handle.read(|tx| tx.policy())
    }

    /// Checks the storage and every live input, and describes each problem. Empty means sound.
    pub fn check(&self) -> Result<Vec<String>> {
        self.handle.check_caller()?;
        let problems = self.handle.repository.check()?;
        if problems.is_empty() { self.handle.read(query::problems) } else { Ok(problems) }
    }
}

/// The iterator of [`MessageQueueManager::list`].
///
/// It holds no transaction between pages, so it may be left idle, and it may or may not see what
/// changes meanwhile. It ends after an error.
#[must_use = "iterators are lazy"]
pub struct Records<'a, P = fn(&QueuedInput) -> bool> {
    handle: Handle,
    filter: &'a Filter<P>,
    pages: Pages,
    page: VecDeque<Record>,
    left: usize,
}

impl<P: Fn(&QueuedInput) -> bool> Iterator for Records<'_, P> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.left > 0 {
            match self.page.pop_front() {
                Some(record) if self.filter.accepts(&record.input) => {
                    self.left -= 1;
                    return Some(Ok(record));
                }
                Some(_) => {}
                None => match self.handle.read(|tx| self.pages.next(tx)) {
                    Ok(page) if !page.is_empty() => self.page = page,
                    end => {
                        self.left = 0;
                        return end.err().map(Err);
                    }
                },
            }
        }
        None
    }
}

impl<P> fmt::Debug for Records<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("filter", self.filter).finish_non_exhaustive()
    }
}
