//! Reads that change nothing.

use std::collections::{BTreeMap, VecDeque};

use uuid::Uuid;

use super::cursor::Cursor;
use super::{Step, Tx, control, settle};
use crate::model::{ContextId, ContextStats, Contexts, Priority, Record, State, Stats, TurnId, WaitReason, time};
use crate::repository::{ContextRow, ContextScan, Count, Row, RunningTurn, Scan};

pub fn find(tx: &mut Tx, uuid: Uuid) -> Step<Option<Row>> {
    Ok(tx.rows(Scan::Uuid(uuid), 1)?.pop())
}

/// The turn that a living owner runs in a context.
pub fn running_turn(tx: &mut Tx, id: &ContextId) -> Step<Option<RunningTurn>> {
    let running = tx.control(id)?.running;
    match running {
        Some(turn) if tx.is_alive(turn.holder.owner)? => Ok(Some(turn)),
        _ => Ok(None),
    }
}

/// Why input in a context is not being handed out.
pub fn wait_reason(tx: &mut Tx, id: &ContextId) -> Step<Option<WaitReason>> {
    let (now, is_running) = (tx.now, running_turn(tx, id)?.is_some());
    let control = tx.control(id)?;
    let delay = control.delay.and_then(|delay| Some((time::date(delay.end(now)?), delay.is_back_off)));
    Ok(match (delay, control.input_retry_at.filter(|&until| until > now)) {
        _ if control.paused.is_some() => Some(WaitReason::Paused),
        _ if is_running => Some(WaitReason::Running),
        (Some((until, false)), _) => Some(WaitReason::Suspended { until }),
        (Some((until, true)), _) => Some(WaitReason::BackingOff { until }),
        (None, until) => until.map(|until| WaitReason::BackingOff { until: time::date(until) }),
    })
}

pub fn record(tx: &mut Tx, row: Row) -> Step<Record> {
    let body = tx.body(&row)?;
    let is_unreadable = row.damaged || (body.is_none() && row.state.keeps_content());
    Ok(Record {
        input: row.input(body.unwrap_or_default()),
        sequence: row.sequence,
        state: row.state,
        changed_at: time::date(row.changed_at),
        expires_at: row.expires_at.map(time::date),
        held_until: row.back_off_end(tx.now).map(time::date),
        failures: row.failures,
        reason: if is_unreadable { Some(settle::UNREADABLE.into()) } else { row.reason },
    })
}

/// The records of one state in drain order, read a bounded page at a time.
pub struct Pages {
    cursor: Cursor,
    state: State,
    wanted: usize,
}

impl Pages {
    const ROWS: usize = 4096;
    const BYTES: usize = 1 << 20;

    pub fn new(contexts: Contexts, state: State, limit: usize) -> Self {
        let wanted = limit.clamp(1, 256);
        Self { cursor: Cursor::new(contexts, state, &Priority::ALL).with_scheduled().wanting(wanted), state, wanted }
    }

    /// The next records, or none at the end.
    pub fn next(&mut self, tx: &mut Tx) -> Step<VecDeque<Record>> {
        let (mut page, mut bytes) = (VecDeque::new(), 0);
        // What the walk read ahead in an earlier transaction may have changed since.
        let mut stale = self.cursor.read_ahead(tx.now);
        while page.len() < self.wanted
            && bytes < Self::BYTES
            && let Some(mut row) = self.cursor.next(tx)?
        {
            if stale > 0 {
                stale -= 1;
                match tx.rows(Scan::Sequences(&[row.sequence]), 1)?.pop() {
                    Some(fresh) if fresh.state == self.state => row = fresh,
                    _ => continue,
                }
            }
            bytes += row.size as usize;
            page.push_back(record(tx, row)?);
        }
        self.wanted = (self.wanted * 4).min(Self::ROWS);
        Ok(page)
    }
}

pub fn history(tx: &mut Tx, contexts: &Contexts, after: u64, limit: usize) -> Step<Vec<Record>> {
    let after = after.min(i64::MAX as u64);
    let rows = tx.rows(Scan::History { contexts, after }, limit)?;
    rows.into_iter().map(|row| record(tx, row)).collect()
}

pub fn size(tx: &mut Tx) -> Step<u64> {
    let contexts = tx.read().contexts(ContextScan::Deeper { depth: 0, limit: usize::MAX })?;
    Ok(contexts.iter().map(|context| context.counts.pending).sum::<u64>().saturating_sub(overdue(tx)?))
}

fn overdue(tx: &mut Tx) -> Step<u64> {
    let now = tx.now;
    Ok(tx.read().count(Count::Overdue(None, now))?)
}

pub fn stats(tx: &mut Tx) -> Step<Stats> {
    let (mut states, overdue) = (BTreeMap::new(), overdue(tx)?);
    for &state in State::ALL {
        states.insert(state, tx.read().count(Count::State(state))?);
    }
    states.entry(State::Pending).and_modify(|count| *count = count.saturating_sub(overdue));
    states.entry(State::Expired).and_modify(|count| *count += overdue);
    let active = tx.contexts(ContextScan::Active(&Contexts::All))?;
    Ok(Stats { states, contexts: active.into_iter().map(|context| context_stats(tx, context)).collect::<Step<_>>()? })
}

/// The stats of one context, which may be idle or unknown.
pub fn stats_of(tx: &mut Tx, id: &ContextId) -> Step<ContextStats> {
    let context = ContextRow { id: id.clone(), counts: tx.counts(id)?, control: tx.control(id)?.clone() };
    let mut stats = context_stats(tx, context)?;
    // A context inherits the pause of its prefix only when it gets work.
    if stats.pause_reason.is_none() && tx.settings()?.pauses.cover(&id.into()) {
        (stats.wait_reason, stats.pause_reason) = (Some(WaitReason::Paused), Some(control::PREFIX_PAUSED.into()));
    }
    Ok(stats)
}

fn context_stats(tx: &mut Tx, ContextRow { id, counts, control }: ContextRow) -> Step<ContextStats> {
    let mut oldest = Vec::new();
    for priority in Priority::ALL.chunks(1).filter(|_| counts.pending > 0) {
        // The first row that was not moved is older than those behind it that were not.
        let mut cursor = Cursor::new((&id).into(), State::Pending, priority).wanting(1);
        for _ in 0..64 {
            let row = cursor.next(tx)?;
            oldest.extend(row.as_ref().map(|row| row.enqueued_at));
            if row.is_none_or(|row| row.position.is_none()) {
                break;
            }
        }
    }
    Ok(ContextStats {
        pending: tx.depth(&id)?,
        claimed: counts.claimed,
        oldest_enqueued_at: oldest.into_iter().min().map(time::date),
        turn_since: running_turn(tx, &id)?.map(|turn| time::date(turn.since)),
        turn: control.owed.as_ref().map(|owed| TurnId(owed.id)),
        owed_since: control.owed.as_ref().map(|owed| time::date(owed.since)),
        wait_reason: wait_reason(tx, &id)?,
        pause_reason: control.paused,
        last_error: control.owed.and_then(|owed| owed.last_error),
        context: id,
    })
}

/// Describes each live input that no consumer could be given or could settle.
pub fn problems(tx: &mut Tx) -> Step<Vec<String>> {
    let owners = tx.read().owners()?;
    let mut problems = Vec::new();
    for state in [State::Pending, State::Claimed] {
        let mut cursor = Cursor::new(Contexts::All, state, &Priority::ALL).with_scheduled();
        while let Some(row) = cursor.next(tx)? {
            if tx.load(&row)?.is_none() {
                problems.push(format!("sequence {}: {}", row.sequence, settle::UNREADABLE));
            } else if state == State::Claimed && row.holder.is_none_or(|by| !owners.contains(&by.owner)) {
                problems.push(format!("sequence {}: claimed by an unknown owner; release its context", row.sequence));
            }
        }
    }
    Ok(problems)
}
