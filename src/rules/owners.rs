//! Freeing what the dead held.

use std::cmp::Reverse;

use super::cursor::Cursor;
use super::ending::{Ending, end_turn};
use super::retry::{self, Company};
use super::settle::{Verdict, settle_where};
use super::{Step, Tx};
use crate::model::{Contexts, Priority, State, random};
use crate::repository::{ContextScan, Holder, Mutation, Row};

const OWNER_DIED: &str = "the process that held it died";

/// Frees all that dead owners held, and counts the inputs.
pub fn recover(tx: &mut Tx) -> Step<u64> {
    let mut recovered = 0;
    for owner in tx.read().owners()? {
        if tx.is_alive(owner)? {
            continue;
        }
        tx.write()?;
        let is_held = |row: &Row| row.holder.is_some_and(|by| by.owner == owner);
        let mut held = Vec::new();
        for context in tx.contexts(ContextScan::Held(Some(owner)))? {
            let turn_since = context.control.running.filter(|turn| turn.holder.owner == owner).map(|turn| turn.since);
            if turn_since.is_some()
                || Cursor::within(tx, &context.id, State::Claimed, Priority::Later)?.find(tx, is_held)?.is_some()
            {
                held.push((context.id, turn_since));
            }
        }
        let company = match held.len() {
            0 | 1 => Company::None,
            _ if retry::suspects(tx, owner)?.len() <= 1 => Company::Bystanders,
            _ => Company::Suspects,
        };
        if company == Company::Suspects {
            // The one that began last has not run by itself yet, so it goes first next time.
            held.sort_by_key(|(_, turn_since)| Reverse(*turn_since));
        }
        for (id, turn_since) in held {
            recovered += settle_where(tx, &id, &Verdict::Crash { reason: OWNER_DIED.into(), company }, is_held)?;
            if turn_since.is_some() {
                end_turn(tx, &id, &Ending::Crashed { reason: OWNER_DIED.into(), company })?;
            }
        }
        tx.write()?.apply(Mutation::Dismiss(owner))?;
    }
    Ok(recovered)
}

/// Makes sure that nothing in these contexts is held by the dead.
pub fn recover_in(tx: &mut Tx, contexts: &Contexts) -> Step<()> {
    let Contexts::One(id) = contexts else { return recover(tx).map(drop) };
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
