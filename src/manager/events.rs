use std::sync::Arc;
use std::time::Duration;

use super::MessageQueueManager;
use crate::engine::{Engine, ListenerId, Wait, Want};
use crate::error::Result;
use crate::model::{Contexts, EventCursor, LoggedEvent, MessageQueueListener};
use crate::rules::{Attempt, log};

/// # Events
impl MessageQueueManager {
    /// Adds a listener for what this manager does; a closure that takes `&Event` will do.
    ///
    /// One that holds a clone of this manager keeps the queue open until it is removed.
    pub fn add_listener(&self, listener: impl MessageQueueListener) -> ListenerId {
        self.handle.listeners.add(Arc::new(listener))
    }

    /// Removes a listener. False if it was already gone.
    pub fn remove_listener(&self, id: ListenerId) -> bool {
        self.handle.listeners.remove(id)
    }

    /// The place after every event so far. Take it before you read the state that you will keep up to date.
    pub fn event_cursor(&self) -> Result<EventCursor> {
        self.handle.publish_log()?;
        self.handle.read(log::end)
    }

    /// Blocks until any process has committed events in `contexts` after `cursor`. It gives the next of
    /// them, each context's in order, and advances the cursor. Empty on time-out.
    ///
    /// ```no_run
    /// # let queue = midturn::MessageQueueManager::open("agent.db")?;
    /// let mut cursor = queue.event_cursor()?;
    /// loop {
    ///     for event in queue.follow(midturn::Contexts::All, &mut cursor, std::time::Duration::MAX)? {
    ///         println!("{:?}", event.activity);
    ///     }
    /// }
    /// # Ok::<(), midturn::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::CursorTooOld`](crate::Error::CursorTooOld) if events after the cursor have been pruned.
    /// An error leaves the cursor as it was.
    pub fn follow(
        &self,
        contexts: impl Into<Contexts>,
        cursor: &mut EventCursor,
        timeout: Duration,
    ) -> Result<Vec<LoggedEvent>> {
        let (contexts, mut reached) = (contexts.into(), *cursor);
        let attempt = || next_events(&self.handle, &contexts, &mut reached);
        let events = Wait::new(Contexts::All, Want::Events, timeout).block(&self.handle, attempt)?;
        *cursor = reached;
        Ok(events.unwrap_or_default())
    }
}

/// Reads on until it finds events in `contexts`, or reaches the end of the log.
pub(crate) fn next_events(
    engine: &Engine,
    contexts: &Contexts,
    cursor: &mut EventCursor,
) -> Result<Attempt<Vec<LoggedEvent>>> {
    engine.publish_log()?;
    loop {
        let page = engine.read(|tx| log::read(tx, contexts, *cursor))?;
        *cursor = page.cursor;
        if page.is_last || !page.events.is_empty() {
            return Ok(Some(page.events).filter(|events| !events.is_empty()).into());
        }
    }
}
