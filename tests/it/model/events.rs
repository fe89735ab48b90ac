//! What the listeners hear, and that the log tells another owner the same.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use midturn::{
    Activity, Change, ContextId, Contexts, Event, EventCursor, MessageQueueListener, MessageQueueManager, PauseEvent,
    TurnChange, TurnEvent, Uuid,
};

use super::world::number;

/// An event, as far as listeners and the log both tell it.
#[derive(Debug, PartialEq)]
pub enum Told {
    Input(Uuid, Change, Option<String>),
    Turn(TurnEvent),
    Pause(PauseEvent),
}

/// One listener for every owner.
#[derive(Clone, Default)]
pub struct Listener(Arc<Mutex<Heard>>);

#[derive(Default)]
pub struct Heard {
    /// The number of each input, and the name of its event.
    pub inputs: Vec<(usize, &'static str)>,
    all: Vec<(Contexts, Told)>,
}

impl Listener {
    pub fn has_heard(&self, n: usize, name: &str) -> bool {
        self.0.lock().unwrap().inputs.contains(&(n, name))
    }

    /// What it has heard since the last call.
    pub fn take(&self) -> Heard {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl MessageQueueListener for Listener {
    fn on_event(&self, event: &Event) {
        let (input, change, heard) = (event.input(), event.change(), &mut *self.0.lock().unwrap());
        let name = match change {
            Change::Enqueued => "enqueued",
            Change::Updated => "updated",
            Change::Removed(removal) => removal.state().name(),
            _ => "drained",
        };
        heard.inputs.push((number(input), name));
        heard.all.push((input.context().into(), Told::Input(input.uuid(), change, event.reason().map(Into::into))));
    }

    fn on_turn(&self, event: &TurnEvent) {
        self.0.lock().unwrap().all.push(((&event.context).into(), Told::Turn(event.clone())));
    }

    fn on_pause(&self, event: &PauseEvent) {
        self.0.lock().unwrap().all.push((event.contexts.clone(), Told::Pause(event.clone())));
    }
}

impl Heard {
    pub fn turns_given_up(&self) -> usize {
        self.all
            .iter()
            .filter(|(_, told)| matches!(told, Told::Turn(turn) if turn.change == TurnChange::GivenUp))
            .count()
    }

    /// Follows one context to the end of the log, which must tell what was heard there, in order.
    pub fn compare_with_log(
        &self,
        queue: &MessageQueueManager,
        context: &ContextId,
        cursor: &mut EventCursor,
    ) -> midturn::Result<()> {
        let logged = queue.follow(context, cursor, Duration::ZERO)?.into_iter().map(|event| match event.activity {
            Activity::Input(input) => Told::Input(input.uuid, input.change, input.reason),
            Activity::Turn(turn) => Told::Turn(turn),
            Activity::Pause(pause) => Told::Pause(pause),
            other => panic!("{other:?}"),
        });
        let heard = self.all.iter().filter(|(contexts, _)| *contexts == context.into()).map(|(_, told)| told);
        assert_eq!(Vec::from_iter(Vec::from_iter(logged).iter()), Vec::from_iter(heard));
        Ok(())
    }
}
