//! What people and operators do to waiting input and to contexts.

use uuid::Uuid;

use crate::engine::{Op, Rule};
use crate::model::{ContextId, Contexts, Edit, Policy, QueuedInput, Released, Stop, TurnId};
use crate::repository::{Commit, Needs};
use crate::rules::{Halt, Step, Tx, control, edit};

pub fn remove(uuid: Uuid) -> Op<bool, impl Rule<bool>> {
    Op::new(Commit::Durable, move |tx| edit::cancel(tx, uuid)).checking_first()
}

pub fn edit(uuid: Uuid, edit: Edit) -> Op<QueuedInput, impl Rule<QueuedInput>> {
    Op::new(Commit::Durable, move |tx| edit::edit(tx, uuid, &edit))
}

pub fn remove_by_key(context: ContextId, uuid: Uuid) -> Op<bool, impl Rule<bool>> {
    on(context, move |tx, id| edit::cancel_by_key(tx, id, uuid))
}

pub fn edit_by_key(
    context: ContextId,
    uuid: Uuid,
    edit: Edit,
) -> Op<Option<QueuedInput>, impl Rule<Option<QueuedInput>>> {
    on(context, move |tx, id| edit::edit_by_key(tx, id, uuid, &edit))
}

pub fn requeue(uuid: Uuid) -> Op<(), impl Rule<()>> {
    Op::new(Commit::Durable, move |tx| control::requeue(tx, uuid))
}

fn on<C: Clone + Into<Contexts>, T>(named: C, rule: impl Fn(&mut Tx, &C) -> Step<T>) -> Op<T, impl Rule<T>> {
    let scope: Contexts = named.clone().into();
    let is_wide = !matches!(scope, Contexts::One(_));
    let needs = Needs { policy: is_wide, ..Needs::default() };
    Op::new(Commit::Durable, move |tx| rule(tx, &named)).needing(needs).within(scope).alone_if(is_wide)
}

pub fn clear(context: ContextId) -> Op<u64, impl Rule<u64>> {
    on(context, control::clear)
}

pub fn release(context: ContextId) -> Op<Released, impl Rule<Released>> {
    on(context, control::release)
}

pub fn pause(contexts: Contexts) -> Op<(), impl Rule<()>> {
    on(contexts, |tx, contexts| control::pause(tx, contexts, "paused on request"))
}

pub fn resume(contexts: Contexts) -> Op<(), impl Rule<()>> {
    on(contexts, control::resume)
}

pub fn interrupt(contexts: Contexts, turn: Option<TurnId>, stop: Stop) -> Op<bool, impl Rule<bool>> {
    on(contexts, move |tx, contexts| control::interrupt(tx, contexts, turn, stop))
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
