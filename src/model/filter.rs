use std::fmt;

use super::{ContextId, Contexts, QueuedInput};
use crate::error::Result;

/// Which inputs a call is about: contexts, then an optional predicate, then an optional limit.
#[derive(Clone)]
#[must_use]
pub struct Filter<P = fn(&QueuedInput) -> bool> {
    pub(crate) contexts: Contexts,
    pub(crate) predicate: Option<P>,
    pub(crate) limit: usize,
    /// The most content that a batch may hold, unless it is one input.
    pub(crate) max_bytes: usize,
}

impl Filter {
    /// The inputs of one context.
    pub fn context(context: &ContextId) -> Self {
        Contexts::from(context).into()
    }

    /// The inputs of every context whose id starts with `prefix`, which may not be empty.
    pub fn prefix(prefix: impl AsRef<str>) -> Result<Self> {
        Contexts::prefix(prefix).map(Self::from)
    }

    /// The inputs of every context, sub-agents' included.
    pub fn all() -> Self {
        Contexts::All.into()
    }

    /// Keeps only the inputs for which `predicate` is true.
    ///
    /// It runs on the calling thread, inside the transaction, and may see an input twice. If it
    /// panics, nothing changes. If it calls a queue, that call fails with
    /// [`Error::Reentrant`](crate::Error::Reentrant).
    pub fn matching<P: Fn(&QueuedInput) -> bool>(self, predicate: P) -> Filter<P> {
        Filter { contexts: self.contexts, predicate: Some(predicate), limit: self.limit, max_bytes: self.max_bytes }
    }
}

impl<P: Fn(&QueuedInput) -> bool> Filter<P> {
    /// Takes at most this many inputs.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = limit;
        self
    }

    pub(crate) fn accepts(&self, input: &QueuedInput) -> bool {
        self.predicate.as_ref().is_none_or(|predicate| predicate(input))
    }

    /// The same filter, borrowing its predicate.
    pub(crate) fn by_ref(&self) -> Filter<&P> {
        let &Self { limit, max_bytes, .. } = self;
        Filter { contexts: self.contexts.clone(), predicate: self.predicate.as_ref(), limit, max_bytes }
    }

    /// The same filter, for one input.
    pub(crate) fn first(&self) -> Filter<&P> {
        self.by_ref().limit(self.limit.min(1))
    }

    /// A copy that another thread may use, if there is no predicate to tie it to this one.
    pub(crate) fn portable(&self) -> Option<Filter> {
        self.predicate.is_none().then(|| Filter::from(self.contexts.clone()).limit(self.limit))
    }
}

impl From<Contexts> for Filter {
    fn from(contexts: Contexts) -> Self {
        Self { contexts, predicate: None, limit: usize::MAX, max_bytes: usize::MAX }
    }
}

impl<P> fmt::Debug for Filter<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filter")
            .field("contexts", &self.contexts)
            .field("has_predicate", &self.predicate.is_some())
            .field("limit", &(self.limit != usize::MAX).then_some(self.limit))
            .finish()
    }
}
