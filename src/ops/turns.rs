//! Beginning, steering and ending turns.

use std::sync::Arc;

use super::inputs::{undo_claim, undo_hand_out};
use crate::engine::{Occasion, Op, Release, Rule};
use crate::error::Error;
use crate::model::{ContextId, Contexts, QueuedInput, Receipt, TurnOptions};
use crate::repository::{Commit, Needs};
use crate::rules::begin::{self, Engaged};
use crate::rules::ending::Ending;
use crate::rules::select::Handed;
use crate::rules::turn::{Begun, TurnKey};
use crate::rules::{Attempt, Halt, Tx};

pub fn submit(input: QueuedInput, options: TurnOptions) -> Op<(Receipt, Engaged), impl Rule<(Receipt, Engaged)>> {
    let (context, needs) = (input.context.clone(), Needs { inserts: vec![input.uuid], ..Needs::default() });
    let rule = move |tx: &mut Tx| begin::submit(tx, &input, &options);
    Op::new(Commit::Durable, rule).needing(needs).within(context).undone_by(|(_, engaged)| undo_engaged(engaged))
}

pub fn begin_turn(context: ContextId, options: TurnOptions) -> Op<Option<Begun>, impl Rule<Option<Begun>>> {
    let scope = context.clone();
    Op::new(Commit::Lazy, move |tx| begin::regardless(tx, &context, &options))
        .within(scope)
        .undone_by(|begun| begun.as_ref().map(undo_turn))
}

pub fn next_turn(contexts: Contexts, options: TurnOptions) -> Op<Attempt<Begun>, impl Rule<Attempt<Begun>>> {
    let scope = contexts.clone();
    Op::new(Commit::Lazy, move |tx| begin::next(tx, &contexts, &options))
        .within(scope)
        .checking_first()
        .skipping_locked_if(true)
        .undone_by(|attempt| attempt.ready().map(undo_turn))
}

/// Stands for the predicate of a steering that has none.
pub const EVERYTHING: Option<fn(&QueuedInput) -> bool> = None;

pub fn steer<P>(
    key: TurnKey,
    options: TurnOptions,
    predicate: Option<P>,
) -> Op<Attempt<Handed>, impl Rule<Attempt<Handed>>>
where
    P: Fn(&QueuedInput) -> bool,
{
    let (scope, has_predicate) = (key.context.clone(), predicate.is_some());
    Op::new(Commit::Lazy, move |tx| key.steer(tx, &options, predicate.as_ref()))
        .within(scope)
        .checking_first()
        .alone_if(has_predicate)
        .undone_by(undo_claim)
}

/// A command for a running turn, or nothing once it is stopped.
pub type Awaited = Attempt<Option<Handed>>;

pub fn take_command(key: TurnKey, names: Arc<[String]>) -> Op<Awaited, impl Rule<Awaited>> {
    let scope = key.context.clone();
    Op::new(Commit::Lazy, move |tx| key.take_command(tx, &names))
        .within(scope)
        .checking_first()
        .undone_by(|awaited| awaited.ready()?.as_ref().map(undo_hand_out))
}

/// What follows a turn: the next one, or nothing, or a debounce that is still to pass.
pub type Sequel = Attempt<Option<Begun>>;

/// How to get from one turn to the next.
#[derive(Clone)]
pub struct Finish {
    pub key: TurnKey,
    /// The contexts that its worker named, if it came from `next_turn`.
    pub serves: Option<Contexts>,
    pub options: TurnOptions,
}

pub fn finish(Finish { key, serves, options }: Finish) -> Op<Sequel, impl Rule<Sequel>> {
    let (scope, fallback) = (key.context.clone(), end_later(key.clone(), Ending::Finished));
    Op::new(Commit::Lazy, move |tx| key.finish(tx, serves.as_ref(), &options))
        .within(scope)
        .or_release([fallback])
        .undone_by(undo_sequel)
}

/// Begins the turn that follows one which a transaction has finished.
pub fn follow(Finish { key, serves, options }: Finish) -> Op<Engaged, impl Rule<Engaged>> {
    let scope = key.context.clone();
    // A worker gets it from `next_turn`, in fair order.
    let rule =
        move |tx: &mut Tx| if serves.is_some() { Ok(Engaged::No) } else { begin::engage(tx, &key.context, &options) };
    Op::new(Commit::Lazy, rule).within(scope).checking_first().undone_by(undo_engaged)
}

pub fn end_turn(key: TurnKey, ending: Ending) -> Op<(), impl Rule<()>> {
    let (scope, fallback) = (key.context.clone(), end_later(key.clone(), ending.clone()));
    Op::new(Commit::Lazy, move |tx| key.end(tx, &ending)).within(scope).or_release([fallback])
}

/// Ends a turn if it is still held.
pub fn end_later(key: TurnKey, ending: Ending) -> Release {
    Release::new(vec![key.context.clone()], move |tx, occasion| {
        let has_panicked = matches!((occasion, &ending), (Occasion::Panic, Ending::Failed(_)));
        match key.end(tx, &if has_panicked { Ending::panicked() } else { ending.clone() }) {
            Err(Halt::Failed(Error::TurnLost)) => Ok(()),
            ended => ended,
        }
    })
}

fn undo_turn(begun: &Begun) -> Release {
    end_later(begun.key.clone(), Ending::Unused { was_resumed: begun.is_resumed })
}

fn undo_sequel(sequel: &Sequel) -> Option<Release> {
    sequel.ready()?.as_ref().map(undo_turn)
}

fn undo_engaged(engaged: &Engaged) -> Option<Release> {
    match engaged {
        Engaged::Turn(begun) => Some(undo_turn(begun)),
        Engaged::Holding(key) => Some(end_later(key.clone(), Ending::Finished)),
        Engaged::No => None,
    }
}
