//! The line of contexts that wait for a worker, which keeps `next_turn` fair and its cost flat.
//!
//! A context that could start a turn always has a place. The reverse does not hold: a plain claim
//! leaves the place alone, to save a write, and the next worker to come by corrects it.

use super::{Step, Tx, select};
use crate::model::Priority;
use crate::repository::{ContextRow, Control, Place};

/// Notes that a context has gained input of this priority.
pub fn join(tx: &mut Tx, context: &mut ContextRow, priority: Priority) -> Step<()> {
    let control = &context.control;
    if is_closed(control) || control.place.is_some_and(|place| place.priority <= priority) {
        return Ok(());
    }
    let place = Some(place(tx, control, priority)?);
    tx.set_control(context, Control { place, ..context.control.clone() })
}

/// Stores new control fields, with the place that the context's work really earns.
pub fn rejoin(tx: &mut Tx, context: &mut ContextRow, mut control: Control) -> Step<()> {
    let priority = if is_closed(&control) {
        None
    } else if control.unfinished {
        Some(Priority::Now)
    } else {
        select::first(tx, context, Priority::Later)?.map(|row| row.priority)
    };
    control.place = priority.map(|priority| place(tx, &control, priority)).transpose()?;
    if control.place.is_some() && control != context.control {
        tx.stir(&context.id)?;
    }
    tx.set_control(context, control)
}

fn is_closed(control: &Control) -> bool {
    control.turn.is_some() || control.paused.is_some()
}

fn place(tx: &mut Tx, control: &Control, priority: Priority) -> Step<Place> {
    let ticket = match control.place {
        Some(place) => place.ticket,
        None => tx.read().last_ticket()? + 1,
    };
    Ok(Place { priority, ticket })
}
