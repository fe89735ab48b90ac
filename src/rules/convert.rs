//! Between inputs and what a repository stores of them.

use std::borrow::Cow;
use std::sync::Arc;

use crate::model::{Body, QueuedInput, State};
use crate::repository::{Content, Millis, Rank, Row};

impl Row {
    pub(crate) fn is_overdue(&self, now: Millis) -> bool {
        self.state == State::Pending && self.expires_at.is_some_and(|at| at <= now)
    }

    /// The same row in another state. History is in commit order, and keeps only a due time that is
    /// still to come, so that a requeue delivers nothing early.
    pub(super) fn entering(self, state: State, now: Millis) -> Self {
        if state.is_live() {
            return Self { state, changed_at: now, ..self };
        }
        let due_at = self.scheduled_for().filter(|&due_at| due_at > now);
        Self { state, changed_at: now, due_at, position: due_at.map(|_| Rank::position_of(self.sequence)), ..self }
    }

    pub(crate) fn input(&self, body: Arc<Body>) -> QueuedInput {
        QueuedInput {
            uuid: self.uuid,
            context: self.context.clone(),
            priority: self.priority,
            source: self.source.clone(),
            author: self.author.clone(),
            mode: self.mode,
            is_command: self.is_command && self.source.is_none(),
            detects_command: self.detects_command,
            due_at: self.due_at,
            delay: None,
            coalescing_key: self.coalescing_key.clone(),
            rejects_if_busy: false,
            ttl: self.ttl,
            enqueued_at: self.enqueued_at,
            dated: true,
            rank: Some(self.rank()),
            deliveries: self.deliveries,
            body,
        }
    }
}

impl<'a> Content<'a> {
    pub(crate) fn of(body: &'a Body) -> Self {
        let (metadata, attachments) = (body.metadata.text().map(Into::into), body.attachments.text().map(Into::into));
        Self { text: Cow::Borrowed(&body.text), metadata, attachments }
    }
}

/// `None` for content that no input could have had.
pub fn decode(content: Content<'_>) -> Option<Body> {
    Body::stored(content.text.into_owned(), content.metadata, content.attachments).filter(|body| !body.is_empty())
}
