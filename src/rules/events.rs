//! Recording an event: in the log, and for this manager's listeners.

use std::sync::Arc;

use uuid::Uuid;

use super::{Step, Tx, log};
use crate::model::{Body, Change, ContextId, Contexts, Event, PauseEvent, Removal, TurnChange, TurnEvent, TurnId};
use crate::repository::Row;

/// The most content that is loaded for the events of one call. It is as much as a claim can hold.
const MOST_EVENT_BYTES: usize = 64 << 20;

/// Something for the listeners. Giving up is also a warning, and so is recorded even if nobody listens.
pub enum Notice {
    Input(Event),
    Turn(TurnEvent),
    Pause(PauseEvent),
}

impl Tx<'_> {
    /// Records an event of an input. Call it before an update that erases the content.
    pub fn emit(&mut self, row: &Row, change: Change, body: Option<&Arc<Body>>) -> Step<()> {
        let (mut buffer, reason) =
            (Uuid::encode_buffer(), row.reason.as_ref().filter(|_| matches!(change, Change::Removed(_))));
        let uuid = row.uuid.hyphenated().encode_lower(&mut buffer);
        self.log(change.logged_name(), row.context.as_str(), uuid, reason.map(String::as_str))?;
        if self.listening || change == Change::Removed(Removal::Dead) {
            self.effects.loaded_bytes += if body.is_some() { 0 } else { row.size as usize };
            let may_load = self.listening && body.is_none() && self.effects.loaded_bytes <= MOST_EVENT_BYTES;
            let body = if may_load { self.body(row)? } else { body.cloned() };
            let event =
                Event { input: row.input(body.unwrap_or_default()), change, at: self.now, reason: reason.cloned() };
            self.effects.events.push(Notice::Input(event));
        }
        Ok(())
    }

    pub fn emit_turn(&mut self, id: &ContextId, turn: i64, change: TurnChange, reason: Option<&str>) -> Step<()> {
        self.runs_suspect = None;
        self.log(change.name(), id.as_str(), &TurnId(turn).to_string(), reason)?;
        if self.listening || change == TurnChange::GivenUp {
            let event = TurnEvent { context: id.clone(), turn: TurnId(turn), change, reason: reason.map(Into::into) };
            self.effects.events.push(Notice::Turn(event));
        }
        Ok(())
    }

    pub fn emit_pause(&mut self, contexts: &Contexts, is_paused: bool) -> Step<()> {
        let event = PauseEvent { contexts: contexts.clone(), is_paused };
        self.log(event.name(), contexts.stem(), log::scope(contexts), None)?;
        self.effects.events.extend(self.listening.then_some(Notice::Pause(event)));
        Ok(())
    }
}
