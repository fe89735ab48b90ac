//! The operations, and how random ones are made.

use std::mem::discriminant;

use midturn::{Mode, State, Stop};
use proptest::bool::weighted as chance;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

use super::CONTEXTS;
use super::oracle::{Changes, Ending, Limits, New, Pick, To, Verdict};

/// Numbers that name an input, a claim or a turn are taken modulo how many there are.
#[derive(Debug, Clone)]
pub enum Op {
    Enqueue(Vec<New>),
    Retry(usize),
    Claim(Pick),
    Drain(Pick),
    Recall(Pick),
    Settle(usize, Verdict, bool),
    /// By its key, if the flag is set.
    Remove(Target, bool),
    Edit(Target, Changes<Target>, bool),
    /// Edits the text of an input that will arrive in a context after so many others, or cancels it.
    Early(usize, usize, Option<&'static str>),
    Requeue(usize),
    Clear(usize),
    Pause(usize),
    Resume(usize),
    Release(usize),
    Policy(Limits),
    Reap,
    Purge(State),
    Clock(i64),
    Crash,
    Submit(New),
    NextTurn(usize),
    /// With a predicate, if the flag is set.
    Steer(usize, bool),
    WaitForCommand(usize),
    Finish(usize),
    End(usize, Ending),
    /// Acks a claim and finishes a turn in one commit.
    Commit(usize, usize),
    Interrupt(usize, Stop),
    /// Names a turn that there has been.
    InterruptTurn(usize, Stop),
}

/// An input, which may be in any state or not exist, or one of those that a call is likely to work on.
#[derive(Debug, Clone, Copy)]
pub enum Target {
    Any(usize),
    Likely(usize),
}

const TEXTS: [&str; 4] = ["new", "edited", "/approve", "/clear"];

fn new() -> impl Strategy<Value = New> {
    let mode =
        select(&[Mode::Steer, Mode::Steer, Mode::Steer, Mode::Steer, Mode::FollowUp, Mode::Passive, Mode::Passive][..]);
    let command = (select(&TEXTS[..]), chance(0.08), chance(0.2));
    let admission = (weighted(0.2, -2..15i64), weighted(0.15, 0..2u8), chance(0.06));
    (0..CONTEXTS.len(), 0..3u8, weighted(0.2, 1..20u64), mode, command, admission).prop_map(
        |(
            context,
            priority,
            ttl,
            mode,
            (text, is_command, detects_command),
            (due_in, coalescing_key, rejects_if_busy),
        )| {
            New {
                context,
                priority,
                ttl,
                text,
                is_command,
                detects_command,
                mode,
                due_in,
                coalescing_key,
                rejects_if_busy,
            }
        },
    )
}

fn target() -> impl Strategy<Value = Target> {
    prop_oneof![1 => (0..60usize).prop_map(Target::Any), 3 => (0..60usize).prop_map(Target::Likely)]
}

fn changes() -> impl Strategy<Value = Changes<Target>> {
    let to = prop_oneof![Just(To::Front), Just(To::Back), target().prop_map(To::Before), target().prop_map(To::After)];
    let (text, mode) = (weighted(0.3, select(&TEXTS[..])), weighted(0.25, select(Mode::ALL)));
    (text, weighted(0.25, 0..3u8), mode, weighted(0.2, -6..10i64), weighted(0.5, to))
        .prop_map(|(text, priority, mode, due_in, to)| Changes { text, priority, mode, due_in, to })
}

/// Operations, each with its owner. A sequence leaves some kinds out, so that the rest meet more often.
pub fn sequence() -> impl Strategy<Value = Vec<(usize, Op)>> {
    (vec(op(), 0..30), vec((0..2usize, op()), 1..150)).prop_map(|(left_out, mut ops)| {
        let is_left_out = |op: &Op| left_out.iter().any(|other| discriminant(other) == discriminant(op));
        ops.retain(|(_, op)| matches!(op, Op::Enqueue(_) | Op::NextTurn(_) | Op::Clock(_)) || !is_left_out(op));
        ops
    })
}

fn op() -> impl Strategy<Value = Op> {
    let (context, any) = (|| 0..CONTEXTS.len(), || 0..60usize);
    let pick = || {
        (weighted(0.7, context()), 0..3u8, 1..6usize, chance(0.2))
            .prop_map(|(context, max_priority, limit, only_even)| Pick { context, max_priority, limit, only_even })
    };
    let limits = (
        weighted(0.3, 1..20u64),
        weighted(0.5, 1..5u64),
        weighted(0.3, 1..7u64),
        prop::bool::ANY,
        1..5u32,
        0..40u64,
        0..12u64,
    )
        .prop_map(|(ttl, cap, total_cap, evicts, max_failures, retention, retry_for)| Limits {
            ttl,
            cap,
            total_cap,
            evicts,
            max_failures,
            retention,
            retry_for,
        });
    let verdict = select(
        &[Verdict::Ack, Verdict::Ack, Verdict::Release, Verdict::Fail, Verdict::Fail, Verdict::Crash, Verdict::Abandon]
            [..],
    );
    let ending = select(
        &[Ending::Fail, Ending::Fail, Ending::Fail, Ending::Suspend(0), Ending::Suspend(4), Ending::Abandon][..],
    );
    let stop = || select(&[Stop::Keep, Stop::Pause, Stop::Discard][..]);
    prop_oneof![
        13 => vec(new(), 1..4).prop_map(Op::Enqueue),
        1 => any().prop_map(Op::Retry),
        6 => pick().prop_map(Op::Claim),
        1 => pick().prop_map(Op::Drain),
        1 => pick().prop_map(Op::Recall),
        10 => (any(), verdict, prop::bool::ANY).prop_map(|(claim, verdict, with_sql)| Op::Settle(claim, verdict, with_sql)),
        1 => (target(), prop::bool::ANY).prop_map(|(input, by_key)| Op::Remove(input, by_key)),
        9 => (target(), changes(), chance(0.3)).prop_map(|(input, changes, by_key)| Op::Edit(input, changes, by_key)),
        2 => (context(), 0..3usize, weighted(0.7, select(&TEXTS[..])))
            .prop_map(|(context, ahead, text)| Op::Early(context, ahead, text)),
        3 => any().prop_map(Op::Requeue),
        1 => context().prop_map(Op::Clear),
        1 => context().prop_map(Op::Pause),
        2 => context().prop_map(Op::Resume),
        1 => context().prop_map(Op::Release),
        2 => limits.prop_map(Op::Policy),
        3 => Just(Op::Reap),
        1 => select(&State::ALL[2..]).prop_map(Op::Purge),
        5 => (-8..15i64).prop_map(Op::Clock),
        3 => Just(Op::Crash),
        3 => new().prop_map(Op::Submit),
        8 => context().prop_map(Op::NextTurn),
        5 => (any(), chance(0.3)).prop_map(|(turn, only_even)| Op::Steer(turn, only_even)),
        2 => any().prop_map(Op::WaitForCommand),
        3 => any().prop_map(Op::Finish),
        4 => (any(), ending).prop_map(|(turn, ending)| Op::End(turn, ending)),
        2 => (any(), any()).prop_map(|(turn, claim)| Op::Commit(turn, claim)),
        1 => (any(), stop()).prop_map(|(turn, stop)| Op::InterruptTurn(turn, stop)),
        1 => (context(), stop()).prop_map(|(context, stop)| Op::Interrupt(context, stop)),
    ]
}
