//! Results as tuples, in the order in which `midturn._values` names their fields.

use midturn::chrono::{DateTime, Utc};
use midturn::{ContextStats, Policy, Receipt, Record, Stats, TurnId, WaitReason};

use crate::call::Output;
use crate::input::Input;

fn millis(time: Option<DateTime<Utc>>) -> Option<i64> {
    time.map(|time| time.timestamp_millis())
}

fn turn_id(turn: Option<TurnId>) -> Option<String> {
    turn.map(|turn| turn.to_string())
}

pub fn receipt(receipt: Receipt) -> impl Output {
    (
        receipt.uuid().as_u128(),
        receipt.sequence(),
        receipt.state().name(),
        receipt.is_duplicate(),
        receipt.depth(),
        receipt.is_turn_running(),
        turn_id(receipt.turn()),
        receipt.wait_reason().map(WaitReason::name),
        millis(receipt.wait_reason().and_then(WaitReason::until)),
    )
}

pub fn receipts(receipts: Vec<Receipt>) -> impl Output {
    Vec::from_iter(receipts.into_iter().map(receipt))
}

pub fn record(record: Record) -> impl Output {
    let Record { input, sequence, state, changed_at, expires_at, held_until, failures, reason, .. } = record;
    let times = [Some(changed_at), expires_at, held_until];
    (Input(input), sequence, state.name(), failures, reason, times.map(millis))
}

pub fn records(records: Vec<Record>) -> impl Output {
    Vec::from_iter(records.into_iter().map(record))
}

pub fn stats(stats: Stats) -> impl Output {
    let states = Vec::from_iter(stats.states.into_iter().map(|(state, count)| (state.name(), count)));
    (states, Vec::from_iter(stats.contexts.into_iter().map(context_stats)))
}

pub fn context_stats(line: ContextStats) -> impl Output {
    let ContextStats { context, pending, claimed, turn, wait_reason, pause_reason, last_error, .. } = line;
    let times = [line.oldest_enqueued_at, line.turn_since, line.owed_since, wait_reason.and_then(WaitReason::until)];
    let reason = wait_reason.map(WaitReason::name);
    ((context.to_string(), pending, claimed, turn_id(turn), reason, pause_reason, last_error), times.map(millis))
}

pub fn policy(policy: Policy) -> impl Output {
    let Policy { ttl, cap, total_cap, overflow, max_failures, retention, retry_for, .. } = policy;
    let ttl = ttl.map(|ttl| ttl.as_secs_f64());
    (ttl, cap, total_cap, overflow.name(), max_failures, retention.as_secs_f64(), retry_for.as_secs_f64())
}
