//! Each write of the public API as an [`Op`], which the blocking and the async interface both run.

use std::collections::BTreeSet;
use std::time::Duration;

use uuid::Uuid;

use crate::engine::{Op, Release, Rule};
use crate::error::Result;
use crate::model::{
    ContextId, Contexts, Edit, Filter, Imported, Policy, Priority, QueuedInput, Receipt, Released, Stop, TurnOptions,
};
use crate::repository::{Commit, Needs};
use crate::rules::ending::Ending;
use crate::rules::select::{self, Handed, Picked, Purpose};
use crate::rules::settle::{Hold, Verdict};
use crate::rules::turn::{self, Begun, TurnKey};
use crate::rules::{Attempt, Halt, Step, Tx, control, enqueue};

/// The most content in a claim, unless it is one input.
const MAX_CLAIM_BYTES: usize = 64 << 20;

const PANICKED: &str = "its consumer panicked";

/// A batch of more inputs than this would hold up those that it shared a commit with.
const LARGE_BATCH: usize = 256;

/// What storing these inputs reads.
pub fn needs_of(inputs: &[QueuedInput]) -> Needs {
    let contexts = BTreeSet::from_iter(inputs.iter().map(QueuedInput::context)).into_iter().cloned().collect();
    Needs { contexts, inserts: inputs.iter().take(LARGE_BATCH).map(QueuedInput::uuid).collect(), ..Needs::default() }
}

pub fn enqueue(input: QueuedInput) -> Op<Receipt, impl Rule<Receipt>> {
    let needs = Needs { contexts: vec![input.context.clone()], inserts: vec![input.uuid], ..Needs::default() };
    Op::new(Commit::Durable, move |tx| enqueue::enqueue(tx, &input)).needing(needs)
}

pub fn enqueue_all(inputs: Vec<QueuedInput>) -> Op<Vec<Receipt>, impl Rule<Vec<Receipt>>> {
    let (needs, is_large) = (needs_of(&inputs), inputs.len() > LARGE_BATCH);
    Op::new(Commit::Durable, move |tx| enqueue::enqueue_all(tx, &inputs)).needing(needs).alone_if(is_large)
}

pub fn import(inputs: impl Iterator<Item = Result<QueuedInput>>) -> Op<Imported, impl Rule<Imported>> {
    let mut inputs = Some(inputs);
    Op::new(Commit::Durable, move |tx| enqueue::import(tx, inputs.take().ok_or(Halt::Spent)?))
}

/// Selects a batch and does something to it.
fn take<P: Fn(&QueuedInput) -> bool, T>(
    commit: Commit,
    filter: Filter<P>,
    max_priority: Priority,
    purpose: Purpose,
    change: fn(&mut Tx, Vec<Picked>) -> Step<T>,
) -> Op<T, impl Rule<T>> {
    let (contexts, has_predicate) = (filter.contexts.clone(), filter.predicate.is_some());
    let rule =
        move |tx: &mut Tx| select::select(tx, &filter, max_priority, purpose).and_then(|batch| change(tx, batch));
    Op::new(commit, rule).within(contexts).checking_first().alone_if(has_predicate)
}

pub fn claim<P>(filter: Filter<P>, max_priority: Priority) -> Op<Option<Handed>, impl Rule<Option<Handed>>>
where
    P: Fn(&QueuedInput) -> bool,
{
    let filter = Filter { max_bytes: MAX_CLAIM_BYTES, ..filter };
    take(Commit::Lazy, filter, max_priority, Purpose::Deliver, |tx, batch| select::hand_out(tx, batch, None))
        .undone_by(undo_claim)
}

pub fn drain<P>(filter: Filter<P>, max_priority: Priority) -> Op<Vec<QueuedInput>, impl Rule<Vec<QueuedInput>>>
where
    P: Fn(&QueuedInput) -> bool,
{
    take(Commit::Durable, filter, max_priority, Purpose::Deliver, select::drain)
}

pub fn recall<P: Fn(&QueuedInput) -> bool>(filter: Filter<P>) -> Op<Vec<QueuedInput>, impl Rule<Vec<QueuedInput>>> {
    take(Commit::Durable, filter, Priority::Later, Purpose::Recall, control::recall)
}

pub fn settle(hold: Hold, verdict: Verdict) -> Op<(), impl Rule<()>> {
    let commit = if let Verdict::Release = verdict { Commit::Lazy } else { Commit::Durable };
    let needs = Needs { contexts: hold.contexts.clone(), rows: true, ..Needs::default() };
    let fallback = give_back(hold.clone());
    Op::new(commit, move |tx| hold.settle(tx, &verdict)).needing(needs).or_release([fallback])
}

/// Releases whatever of a claim is still held.
pub fn give_back(hold: Hold) -> Release {
    Release::new(hold.contexts.clone(), move |tx, has_panicked| {
        hold.settle_held(tx, &if has_panicked { Verdict::fail(PANICKED) } else { Verdict::Release }).map(drop)
    })
}

fn undo_claim(handed: &Option<Handed>) -> Option<Release> {
    handed.as_ref().map(|handed| give_back(Hold::new(handed.holder, &handed.inputs)))
}

pub fn remove(uuid: Uuid) -> Op<bool, impl Rule<bool>> {
    Op::new(Commit::Durable, move |tx| control::cancel(tx, uuid)).checking_first()
}

pub fn edit(uuid: Uuid, edit: Edit) -> Op<QueuedInput, impl Rule<QueuedInput>> {
    Op::new(Commit::Durable, move |tx| control::edit(tx, uuid, &edit))
}

pub fn requeue(uuid: Uuid) -> Op<(), impl Rule<()>> {
    Op::new(Commit::Durable, move |tx| control::requeue(tx, uuid))
}

fn on_context<T>(id: ContextId, rule: impl Fn(&mut Tx, &ContextId) -> Step<T>) -> Op<T, impl Rule<T>> {
    let scope = id.clone();
    Op::new(Commit::Durable, move |tx| rule(tx, &id)).within(scope)
}

pub fn clear(context: ContextId) -> Op<u64, impl Rule<u64>> {
    on_context(context, |tx, id| control::clear(tx, id, "cleared"))
}

pub fn pause(context: ContextId) -> Op<(), impl Rule<()>> {
    on_context(context, |tx, id| control::pause(tx, id, "paused on request"))
}

pub fn resume(context: ContextId) -> Op<(), impl Rule<()>> {
    on_context(context, control::resume)
}

pub fn release(context: ContextId) -> Op<Released, impl Rule<Released>> {
    on_context(context, control::release)
}

pub fn interrupt(context: ContextId, stop: Stop) -> Op<bool, impl Rule<bool>> {
    on_context(context, move |tx, id| control::interrupt(tx, id, stop))
}

pub fn update_policy(change: impl FnOnce(&mut Policy)) -> Op<Policy, impl Rule<Policy>> {
    let mut change = Some(change);
    Op::new(Commit::Durable, move |tx| control::update_policy(tx, change.take().ok_or(Halt::Spent)?))
        .needing(Needs { policy: true, ..Needs::default() })
        .alone_if(true)
}

pub fn repair() -> Op<(), impl Rule<()>> {
    Op::new(Commit::Durable, control::repair).alone_if(true)
}

type Submitted = (Receipt, Option<Begun>);

pub fn submit(input: QueuedInput, options: TurnOptions) -> Op<Submitted, impl Rule<Submitted>> {
    let (context, needs) = (input.context.clone(), Needs { inserts: vec![input.uuid], ..Needs::default() });
    let rule =
        move |tx: &mut Tx| Ok((enqueue::enqueue(tx, &input)?, turn::engage(tx, &input.context, &options, false)?));
    Op::new(Commit::Durable, rule).needing(needs).within(context).undone_by(|(_, begun)| begun.as_ref().map(undo_turn))
}

pub fn begin_turn(context: ContextId, options: TurnOptions) -> Op<Option<Begun>, impl Rule<Option<Begun>>> {
    let scope = context.clone();
    Op::new(Commit::Lazy, move |tx| turn::engage(tx, &context, &options, true))
        .within(scope)
        .undone_by(|begun| begun.as_ref().map(undo_turn))
}

pub fn next_turn(contexts: Contexts, options: TurnOptions) -> Op<Attempt<Begun>, impl Rule<Attempt<Begun>>> {
    let scope = contexts.clone();
    Op::new(Commit::Lazy, move |tx| turn::next(tx, &contexts, &options))
        .within(scope)
        .checking_first()
        .undone_by(|attempt| attempt.ready().map(undo_turn))
}

pub fn steer(key: TurnKey, options: TurnOptions) -> Op<Option<Handed>, impl Rule<Option<Handed>>> {
    let scope = key.context.clone();
    Op::new(Commit::Lazy, move |tx| key.steer(tx, &options)).within(scope).checking_first().undone_by(undo_claim)
}

type Finished = Attempt<Option<Begun>>;

pub fn finish(key: TurnKey, serves: Option<Contexts>, options: TurnOptions) -> Op<Finished, impl Rule<Finished>> {
    let (scope, fallback) = (key.context.clone(), end_later(key.clone(), Ending::Finished));
    Op::new(Commit::Lazy, move |tx| key.finish(tx, serves.as_ref(), &options))
        .within(scope)
        .or_release([fallback])
        .undone_by(|attempt| attempt.ready()?.as_ref().map(undo_turn))
}

pub fn end_turn(key: TurnKey, ending: Ending) -> Op<(), impl Rule<()>> {
    let (scope, fallback) = (key.context.clone(), end_later(key.clone(), ending.clone()));
    let rule = move |tx: &mut Tx| {
        if key.end(tx, &Verdict::Release, &ending)? { Ok(()) } else { Err(crate::Error::TurnLost.into()) }
    };
    Op::new(Commit::Lazy, rule).within(scope).or_release([fallback])
}

/// Ends a turn if it is still held.
pub fn end_later(key: TurnKey, ending: Ending) -> Release {
    Release::new(vec![key.context.clone()], move |tx, has_panicked| match ending {
        Ending::Failed(_) if has_panicked => key.end(tx, &Verdict::fail(PANICKED), &Ending::failed(PANICKED)).map(drop),
        _ => key.end(tx, &Verdict::Release, &ending).map(drop),
    })
}

/// Nothing has run in a turn that its caller never had, so things are left as they were.
fn undo_turn(begun: &Begun) -> Release {
    let ending = if begun.is_resumed { Ending::Suspended(Duration::ZERO) } else { Ending::Finished };
    end_later(begun.key.clone(), ending)
}
