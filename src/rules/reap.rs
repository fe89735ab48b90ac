//! The reaper's work, in steps short enough that no writer waits long behind one. Each gives the
//! number of inputs that it dealt with, and is repeated until that is zero.

use std::collections::BTreeSet;

use super::walk::Walk;
use super::{Step, Tx, caps, settle};
use crate::model::{Contexts, Overflow, Priority, Removal, State, time};
use crate::repository::{ContextScan, Row, Scan, Settings};

const STEP_ROWS: usize = 128;
const STEP_BYTES: u64 = 1 << 20;

/// Cuts `rows` to one step's worth of content, but never to nothing.
fn one_step(mut rows: Vec<Row>) -> Vec<Row> {
    let mut bytes = 0;
    rows.retain(|row| {
        let fits = bytes < STEP_BYTES;
        bytes += u64::from(row.size);
        fits
    });
    rows
}

fn each(tx: &mut Tx, rows: Vec<Row>, mut act: impl FnMut(&mut Tx, Row) -> Step<()>) -> Step<u64> {
    one_step(rows).into_iter().try_fold(0, |count, row| act(tx, row).map(|()| count + 1))
}

pub fn expire(tx: &mut Tx) -> Step<u64> {
    let now = tx.now;
    let limit = if tx.will_write().is_ok() { STEP_ROWS } else { 1 };
    let rows = tx.read().scan(Scan::Overdue(now), limit)?;
    each(tx, rows, |tx, row| settle::remove(tx, row, Removal::Expired, "its TTL ran out"))
}

/// Brings the queue under caps that were lowered. Admission keeps it there, so once it is done
/// nothing is searched until the policy changes again.
pub fn trim(tx: &mut Tx) -> Step<u64> {
    let Settings { policy, trim_due } = tx.settings()?;
    if !trim_due || policy.overflow != Overflow::DropOldest {
        return Ok(0);
    }
    let now = tx.now;
    let mut victims = Vec::new();
    let mut is_over = false;
    if let Some(cap) = policy.cap {
        for context in tx.read().contexts(ContextScan::Deeper { depth: cap, limit: STEP_ROWS }, now)? {
            let excess = (context.pending + context.claimed).saturating_sub(cap);
            let count = excess.min((STEP_ROWS - victims.len()) as u64) as usize;
            victims.extend(caps::victims(tx, &Contexts::One(context.id), Priority::Now, count)?);
            is_over = true;
        }
        is_over = is_over || tx.read().contexts(ContextScan::Held, now)?.iter().any(|context| context.claimed > cap);
    }
    if let Some(cap) = policy.total_cap.filter(|_| victims.is_empty()) {
        let excess = caps::total_excess(tx, cap)?;
        victims = caps::victims(tx, &Contexts::All, Priority::Now, excess.min(STEP_ROWS as u64) as usize)?;
        is_over |= excess > 0;
    }
    // Claimed inputs can hold a context over its cap; they are trimmed if they come back.
    tx.set_settings(Settings { policy, trim_due: is_over })?;
    each(tx, victims, caps::evict)
}

pub fn prune(tx: &mut Tx) -> Step<u64> {
    let before = tx.now.saturating_sub(time::millis(tx.policy()?.retention));
    let limit = if tx.will_write().is_ok() { STEP_ROWS } else { 1 };
    let rows = tx.read().scan(Scan::Prunable(before), limit)?;
    delete(tx, rows)
}

pub fn purge(tx: &mut Tx, state: State) -> Step<u64> {
    let mut walk = Walk::new(Contexts::All, state, &Priority::ALL).wanting(STEP_ROWS);
    let mut rows = Vec::new();
    while rows.len() < STEP_ROWS
        && let Some(row) = walk.next(tx)?
    {
        tx.will_write()?;
        rows.push(row);
    }
    delete(tx, rows)
}

fn delete(tx: &mut Tx, rows: Vec<Row>) -> Step<u64> {
    let mut contexts = BTreeSet::new();
    let deleted = each(tx, rows, |tx, row| {
        contexts.insert(row.context);
        Ok(tx.write()?.delete(row.sequence)?)
    })?;
    for id in contexts {
        let mut context = tx.context(&id)?;
        let control = context.control.clone();
        tx.set_control(&mut context, control)?;
    }
    Ok(deleted)
}
