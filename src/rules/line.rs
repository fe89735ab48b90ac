//! The line of contexts that wait for a worker, which keeps `next_turn` fair and its cost flat.
//!
//! A context that could start a turn always has a place. The reverse does not hold: a plain claim
//! leaves the place alone, to save a write, and the next worker to come by corrects it.

use super::{Step, Tx};
use crate::model::{ContextId, Contexts, Priority, State};
use crate::repository::{ContextRow, Control, Place, Scan};

/// Notes that a context has gained input of this priority.
pub fn join(tx: &mut Tx, id: &ContextId, priority: Priority) -> Step<()> {
    let control = tx.control(id)?;
    if is_closed(&control) || control.place.is_some_and(|place| place.priority <= priority) {
        return Ok(());
    }
    let (place, mut context) = (Some(place(tx, &control, priority)?), tx.context(id)?);
    tx.set_control(&mut context, Control { place, ..control })
}

/// Stores new control fields, with the place that the context's work really earns.
pub fn rejoin(tx: &mut Tx, context: &mut ContextRow, mut control: Control) -> Step<()> {
    let priority = if is_closed(&control) {
        None
    } else if control.unfinished {
        Some(Priority::Now)
    } else {
        most_urgent(tx, context)?
    };
    control.place = priority.map(|priority| place(tx, &control, priority)).transpose()?;
    if control.place.is_some() && control != context.control {
        tx.stir(&context.id)?;
    }
    tx.set_control(context, control)
}

/// Input whose TTL has run out counts until it is reaped, because the clock can step back.
fn most_urgent(tx: &mut Tx, context: &ContextRow) -> Step<Option<Priority>> {
    let contexts = &Contexts::from(&context.id);
    for priority in Priority::ALL.into_iter().take_while(|_| context.pending > 0 || context.can_expire) {
        let tier = Scan::Tier { contexts, state: State::Pending, priority, after: 0, skip_paused: false };
        if !tx.read().scan(tier, 1)?.is_empty() {
            return Ok(Some(priority));
        }
    }
    Ok(None)
}

/// Whether no turn can begin in a context, whatever waits there.
pub fn is_closed(control: &Control) -> bool {
    control.turn.is_some() || control.paused.is_some()
}

fn place(tx: &mut Tx, control: &Control, priority: Priority) -> Step<Place> {
    let ticket = match control.place {
        Some(place) => place.ticket,
        None => tx.read().last_ticket()? + 1,
    };
    Ok(Place { priority, ticket })
}
