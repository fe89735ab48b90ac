//! Storing, claiming and settling inputs.

use std::collections::BTreeSet;

use crate::engine::{Occasion, Op, Release, Rule};
use crate::error::{BoxError, Result};
use crate::model::{Filter, Imported, Priority, QueuedInput, Receipt};
use crate::repository::{Commit, LentConnection, Needs};
use crate::rules::select::{self, Drained, Handed, Purpose, Selection};
use crate::rules::settle::{Hold, PANICKED, Verdict};
use crate::rules::transaction::{Steps, lend};
use crate::rules::{Attempt, Halt, Step, Tx, control, enqueue};

/// The most content in a claim, unless it is one input.
const MAX_CLAIM_BYTES: usize = 64 << 20;

/// A batch of more inputs than this would hold up those that it shared a commit with.
const LARGE_BATCH: usize = 256;

pub fn enqueue(input: QueuedInput) -> Op<Receipt, impl Rule<Receipt>> {
    let needs = Needs { contexts: vec![input.context.clone()], inserts: vec![input.uuid], ..Needs::default() };
    Op::new(Commit::Durable, move |tx| enqueue::enqueue(tx, &input)).needing(needs)
}

pub fn enqueue_all(inputs: Vec<QueuedInput>) -> Op<Vec<Receipt>, impl Rule<Vec<Receipt>>> {
    commit(Steps { inputs, ..Steps::default() })
}

pub fn import(inputs: impl Iterator<Item = Result<QueuedInput>>) -> Op<Imported, impl Rule<Imported>> {
    let mut inputs = Some(inputs);
    Op::new(Commit::Durable, move |tx| enqueue::import(tx, inputs.take().ok_or(Halt::Spent)?))
}

pub fn commit(steps: Steps) -> Op<Vec<Receipt>, impl Rule<Vec<Receipt>>> {
    let is_large = steps.inputs.len() > LARGE_BATCH;
    run_steps(steps, |_, receipts| Ok(receipts)).alone_if(is_large)
}

pub fn commit_with<C, T, E>(
    steps: Steps,
    work: impl FnOnce(&mut C) -> Result<T, E>,
) -> Op<(T, Vec<Receipt>), impl Rule<(T, Vec<Receipt>)>>
where
    C: LentConnection,
    E: Into<BoxError>,
{
    let mut work = Some(work);
    run_steps(steps, move |tx, receipts| Ok((lend(tx, &mut work)?, receipts))).alone_if(true)
}

fn run_steps<T>(steps: Steps, mut then: impl FnMut(&mut Tx, Vec<Receipt>) -> Step<T>) -> Op<T, impl Rule<T>> {
    let held = steps.acks.iter().flat_map(|hold| &hold.contexts).chain(steps.turns.iter().map(|turn| &turn.context));
    let contexts = BTreeSet::from_iter(held.clone().chain(steps.inputs.iter().map(QueuedInput::context)));
    let needs = Needs {
        rows: held.count() > 0,
        contexts: contexts.into_iter().cloned().collect(),
        inserts: steps.inputs.iter().take(LARGE_BATCH).map(QueuedInput::uuid).collect(),
        ..Needs::default()
    };
    let fallback = Vec::from_iter(steps.acks.iter().cloned().map(give_back));
    let rule = move |tx: &mut Tx| steps.run(tx).and_then(|receipts| then(tx, receipts));
    Op::new(Commit::Durable, rule).needing(needs).or_release(fallback)
}

/// Selects a batch and does something to it.
fn take<P: Fn(&QueuedInput) -> bool, T>(
    commit: Commit,
    filter: Filter<P>,
    max_priority: Priority,
    purpose: Purpose,
    change: fn(&mut Tx, Selection) -> Step<T>,
) -> Op<T, impl Rule<T>> {
    let (contexts, has_predicate) = (filter.contexts.clone(), filter.predicate.is_some());
    let rule =
        move |tx: &mut Tx| select::select(tx, &filter, max_priority, purpose).and_then(|batch| change(tx, batch));
    Op::new(commit, rule)
        .within(contexts)
        .checking_first()
        .skipping_locked_if(purpose != Purpose::Recall)
        .alone_if(has_predicate)
}

pub fn claim<P>(filter: Filter<P>, max_priority: Priority) -> Op<Attempt<Handed>, impl Rule<Attempt<Handed>>>
where
    P: Fn(&QueuedInput) -> bool,
{
    let filter = Filter { max_bytes: MAX_CLAIM_BYTES, limit: filter.limit.min(select::MOST_INPUTS), ..filter };
    take(Commit::Lazy, filter, max_priority, Purpose::Claim, |tx, batch| select::hand_out(tx, batch, None))
        .undone_by(undo_claim)
}

pub fn drain<P>(filter: Filter<P>, max_priority: Priority) -> Op<Drained, impl Rule<Drained>>
where
    P: Fn(&QueuedInput) -> bool,
{
    take(Commit::Durable, filter, max_priority, Purpose::Drain, select::drain).delivering().undone_by(|drained| {
        let (mark, sequences) = (drained.mark, Vec::from_iter(drained.inputs.iter().filter_map(QueuedInput::sequence)));
        let contexts = BTreeSet::from_iter(drained.inputs.iter().map(QueuedInput::context));
        let undo = move |tx: &mut Tx, _: &Occasion| select::undrain(tx, mark, &sequences);
        Some(Release::new(contexts.into_iter().cloned().collect(), undo))
    })
}

pub fn recall<P: Fn(&QueuedInput) -> bool>(filter: Filter<P>) -> Op<Vec<QueuedInput>, impl Rule<Vec<QueuedInput>>> {
    take(Commit::Durable, filter, Priority::Later, Purpose::Recall, control::recall).delivering()
}

pub fn settle(hold: Hold, verdict: Verdict) -> Op<(), impl Rule<()>> {
    let commit = if let Verdict::Release = verdict { Commit::Lazy } else { Commit::Durable };
    let needs = Needs { contexts: hold.contexts.clone(), rows: true, ..Needs::default() };
    let fallback = give_back(hold.clone());
    Op::new(commit, move |tx| hold.settle(tx, &verdict)).needing(needs).or_release([fallback])
}

/// Gives back whatever of a claim is still held.
pub fn give_back(hold: Hold) -> Release {
    Release::new(hold.contexts.clone(), move |tx, occasion| {
        let verdict = match occasion {
            Occasion::Plain => Verdict::Release,
            Occasion::Error(reason) => Verdict::fail(reason),
            Occasion::Panic => Verdict::crash(PANICKED),
        };
        hold.settle_held(tx, &verdict).map(drop)
    })
}

pub(super) fn undo_claim(attempt: &Attempt<Handed>) -> Option<Release> {
    attempt.ready().map(undo_hand_out)
}

pub(super) fn undo_hand_out(handed: &Handed) -> Release {
    give_back(Hold::new(handed.holder, &handed.inputs, Default::default()))
}
