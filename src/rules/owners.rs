//! Freeing what the dead held.

use super::ending::{Ending, end_turn};
use super::settle::{Verdict, settle_where};
use super::{Step, Tx};
use crate::model::{ContextId, random};
use crate::repository::{ContextScan, Holder, Mutation};

const OWNER_DIED: &str = "the process that held it died";

/// Frees all that dead owners held, and counts the inputs.
pub fn recover(tx: &mut Tx) -> Step<u64> {
    let mut recovered = 0;
    for owner in tx.read().owners()? {
        if tx.is_alive(owner)? {
            continue;
        }
        tx.write()?;
        for context in tx.contexts(ContextScan::Held(Some(owner)))? {
            let verdict = Verdict::fail(OWNER_DIED);
            recovered += settle_where(tx, &context.id, &verdict, |row| row.holder.is_some_and(|by| by.owner == owner))?;
            if context.control.running.is_some_and(|turn| turn.holder.owner == owner) {
                end_turn(tx, &context.id, &Ending::Failed(OWNER_DIED.into()))?;
            }
        }
        tx.write()?.apply(Mutation::Dismiss(owner))?;
    }
    Ok(recovered)
}

/// Makes sure that nothing in a context is held by the dead.
pub fn recover_in(tx: &mut Tx, id: &ContextId) -> Step<()> {
    let is_orphaned = match tx.control(id)?.running {
        Some(turn) => !tx.is_alive(turn.holder.owner)?,
        None => false,
    };
    if is_orphaned || tx.counts(id)?.claimed > 0 { recover(tx).map(drop) } else { Ok(()) }
}

/// Names a new hand-out to this repository. A new owner clears away past ones, or they would pile
/// up where no reaper runs, as with one process for each drain.
pub fn new_holder(tx: &mut Tx) -> Step<Holder> {
    let (owner, is_new) = tx.owner()?;
    if is_new {
        recover(tx)?;
    }
    Ok(Holder { owner, token: random::token() })
}
