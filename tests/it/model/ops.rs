//! The operations, and how random ones are made.

use midturn::{State, Stop};
use proptest::prelude::*;

use super::CONTEXTS;
use super::oracle::{Ending, Limits, New, Pick, Verdict};

/// Numbers that name an input, a claim or a turn are taken modulo how many there are.
#[derive(Debug, Clone)]
pub enum Op {
    Enqueue(Vec<New>),
    Retry(usize),
    Claim(Pick),
    Drain(Pick),
    Recall(Pick),
    Settle(usize, Verdict, bool),
    Remove(usize),
    Edit(usize, u8),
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
    Steer(usize),
    Finish(usize),
    End(usize, Ending),
    /// Acks a claim and finishes a turn in one commit.
    Commit(usize, usize),
    Interrupt(usize, Stop),
    /// Names a turn that there has been.
    InterruptTurn(usize, Stop),
}

pub fn op() -> impl Strategy<Value = Op> {
    use prop::option::weighted;
    use prop::sample::select;

    let (context, any) = (|| 0..CONTEXTS.len(), || 0..60usize);
    let new = || {
        (context(), 0..3u8, weighted(0.2, 1..20u64), prop::bool::weighted(0.15))
            .prop_map(|(context, priority, ttl, is_command)| New { context, priority, ttl, is_command })
    };
    let pick = || {
        (weighted(0.7, context()), 0..3u8, 1..6usize, prop::bool::weighted(0.2))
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
        10 => prop::collection::vec(new(), 1..4).prop_map(Op::Enqueue),
        1 => any().prop_map(Op::Retry),
        6 => pick().prop_map(Op::Claim),
        1 => pick().prop_map(Op::Drain),
        1 => pick().prop_map(Op::Recall),
        10 => (any(), verdict, prop::bool::ANY).prop_map(|(claim, verdict, with_sql)| Op::Settle(claim, verdict, with_sql)),
        1 => any().prop_map(Op::Remove),
        2 => (any(), 0..3u8).prop_map(|(input, priority)| Op::Edit(input, priority)),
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
        3 => any().prop_map(Op::Steer),
        3 => any().prop_map(Op::Finish),
        4 => (any(), ending).prop_map(|(turn, ending)| Op::End(turn, ending)),
        2 => (any(), any()).prop_map(|(turn, claim)| Op::Commit(turn, claim)),
        1 => (any(), stop()).prop_map(|(turn, stop)| Op::InterruptTurn(turn, stop)),
        1 => (context(), stop()).prop_map(|(context, stop)| Op::Interrupt(context, stop)),
    ]
}
