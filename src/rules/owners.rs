//! Freeing what the dead held.

use super::ending::{Ending, end_turn};
use super::settle::{Verdict, seize};
use super::{Step, Tx};
use crate::model::ContextId;
use crate::repository::{ContextRow, ContextScan, OwnerId};

const OWNER_DIED: &str = "the process that held it died";

/// Frees all that dead owners held, and counts the inputs.
pub fn recover(tx: &mut Tx) -> Step<u64> {
    let mut recovered = 0;
    for owner in tx.read().owners()? {
        if tx.is_alive(owner)? {
            continue;
        }
        tx.write()?.dismiss(owner)?;
        let now = tx.now;
        for context in tx.read().contexts(ContextScan::Held, now)? {
            if context.claimed > 0 {
                recovered += seize(tx, &context.id, Some(owner), &Verdict::fail(OWNER_DIED))?;
            }
            if context.control.turn.is_some_and(|turn| turn.owner == owner) {
                let context = tx.context(&context.id)?;
                end_turn(tx, context, &Ending::Failed(OWNER_DIED.into()))?;
            }
        }
    }
    Ok(recovered)
}

/// This repository's id, for a hand-out. A new owner clears away past ones, or they would pile up
/// where no reaper runs, as with one process for each drain.
pub fn enlist(tx: &mut Tx) -> Step<OwnerId> {
    let (owner, is_new) = tx.owner()?;
    if is_new {
        recover(tx)?;
    }
    Ok(owner)
}

/// A context, once nothing in it is held by the dead.
pub fn recovered(tx: &mut Tx, id: &ContextId) -> Step<ContextRow> {
    let context = tx.context(id)?;
    let orphaned_turn = match context.control.turn {
        Some(turn) => !tx.is_alive(turn.owner)?,
        None => false,
    };
    if context.claimed == 0 && !orphaned_turn {
        return Ok(context);
    }
    recover(tx)?;
    tx.context(id)
}
