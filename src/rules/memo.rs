//! What a transaction has read and kept up to date, so that it need not read it again. The next
//! transaction inherits it if nobody else has written in between.

use std::collections::HashMap;

use crate::model::{ContextId, State};
use crate::repository::{ContextRow, Control, Millis, Row, Settings};

/// How many contexts are worth carrying from one transaction to the next.
const MOST_CARRIED: usize = 1024;

#[derive(Default)]
pub struct Memo {
    pub settings: Option<Settings>,
    /// Each with the time of its counts, which matters if it has input that can expire.
    contexts: HashMap<ContextId, (ContextRow, Millis)>,
}

impl Memo {
    pub fn context(&self, id: &ContextId, now: Millis) -> Option<&ContextRow> {
        let (context, at) = self.contexts.get(id)?;
        (!context.can_expire || *at == now).then_some(context)
    }

    pub fn keep(&mut self, context: &ContextRow, now: Millis) {
        self.contexts.insert(context.id.clone(), (context.clone(), now));
    }

    pub fn control(&mut self, id: &ContextId) -> Option<&mut Control> {
        self.contexts.get_mut(id).map(|(context, _)| &mut context.control)
    }

    /// Follows a row from one state to another.
    pub fn recount(&mut self, was: State, row: &Row) {
        let Some((context, at)) = self.contexts.get_mut(&row.context) else { return };
        if context.can_expire || row.expires_at.is_some() {
            // Only the repository can tell what is overdue, so the counts are now good at no time.
            (context.can_expire, *at) = (true, Millis::MIN);
        }
        for (count, state) in [(&mut context.pending, State::Pending), (&mut context.claimed, State::Claimed)] {
            *count = (*count + u64::from(row.state == state)).saturating_sub(u64::from(was == state));
        }
    }

    pub fn forget(&mut self, id: &ContextId) {
        self.contexts.remove(id);
    }

    pub fn trimmed(self) -> Self {
        if self.contexts.len() > MOST_CARRIED { Self::default() } else { self }
    }
}
