//! The reaper's work, in steps short enough that no writer waits long behind one. Each gives the
//! number of inputs that it dealt with, and is repeated until that is zero.

use super::cursor::Cursor;
use super::{Step, Tx, caps, settle};
use crate::model::{Contexts, Overflow, Priority, Removal, State, time};
use crate::repository::{ContextScan, Row, Scan, Settings};

const STEP_ROWS: usize = 128;
const STEP_BYTES: u64 = 1 << 20;

/// Acts on one step's worth of content, and on one row at least.
fn each(tx: &mut Tx, rows: Vec<Row>, mut act: impl FnMut(&mut Tx, Row) -> Step<()>) -> Step<u64> {
    let (mut count, mut bytes) = (0, 0);
    for row in rows {
        if bytes >= STEP_BYTES {
            break;
        }
        (count, bytes) = (count + 1, bytes + u64::from(row.size));
        act(tx, row)?;
    }
    Ok(count)
}

/// A check on a read transaction needs to find only one row.
fn step_rows(tx: &Tx) -> usize {
    if tx.is_writable() { STEP_ROWS } else { 1 }
}

pub fn expire(tx: &mut Tx) -> Step<u64> {
    let rows = tx.rows(Scan::Expiring(None, tx.now), step_rows(tx))?;
    each(tx, rows, |tx, row| settle::remove(tx, row, Removal::Expired, "its TTL ran out"))
}

/// Brings the queue under caps that were lowered. Admission keeps it there, so once it is done
/// nothing is searched until the policy changes again.
pub fn trim(tx: &mut Tx) -> Step<u64> {
    let Settings { policy, trim_due, .. } = tx.settings()?;
    if !trim_due || policy.overflow != Overflow::DropOldest {
        return Ok(0);
    }
    tx.search_every_context()?;
    let (mut victims, mut is_over) = (Vec::new(), false);
    if let Some(cap) = policy.cap {
        for context in tx.contexts(ContextScan::Deeper { depth: cap, limit: STEP_ROWS })? {
            let count = caps::excess(tx, &context.id, cap)?.min((STEP_ROWS - victims.len()) as u64);
            victims.extend(caps::victims(tx, context.id.into(), Priority::Now, count as usize)?);
            is_over = true;
        }
        is_over = is_over || tx.contexts(ContextScan::Held(None))?.iter().any(|context| context.counts.claimed > cap);
    }
    if let Some(cap) = policy.total_cap.filter(|_| victims.is_empty()) {
        let excess = caps::total_excess(tx, cap)?;
        victims = caps::victims(tx, Contexts::All, Priority::Now, excess.min(STEP_ROWS as u64) as usize)?;
        is_over |= excess > 0;
    }
    // Claimed inputs can hold a context over its cap; they are trimmed if they come back.
    tx.set_policy(policy, is_over)?;
    each(tx, victims, caps::evict)
}

pub fn prune(tx: &mut Tx) -> Step<u64> {
    let before = tx.now.saturating_sub(time::millis(tx.policy()?.retention));
    let rows = tx.rows(Scan::Prunable(before), step_rows(tx))?;
    each(tx, rows, |tx, row| tx.delete(&row))
}

pub fn purge(tx: &mut Tx, state: State) -> Step<u64> {
    tx.search_every_context()?;
    let rows = Cursor::new(Contexts::All, state, &Priority::ALL).take(tx, step_rows(tx))?;
    each(tx, rows, |tx, row| tx.delete(&row))
}
