//! Beginning, steering and finishing turns.

use super::ending::{self, Ending};
use super::select::{self, Handed, Picked, Purpose};
use super::settle::{self, Token, Verdict};
use super::walk::Walk;
use super::{Attempt, Step, Tx, line, owners};
use crate::error::Error;
use crate::model::{ContextId, Contexts, Filter, Interrupt, Leftovers, Priority, TurnOptions, random, time};
use crate::repository::{ContextRow, ContextScan, Control, Millis, TurnRow};

/// Identifies one turn.
#[derive(Clone)]
pub struct TurnId {
    pub context: ContextId,
    token: i64,
}

pub struct Begun {
    pub id: TurnId,
    pub is_resumed: bool,
    pub is_command: bool,
    pub seed: Option<Handed>,
}

/// Whether a context can start a turn.
enum Readiness {
    Now,
    At(Millis),
    No,
}

/// Starts a turn on behalf of someone who is here now, and so does not wait out a back-off or a
/// debounce. Unless `even_if_empty`, there must be work.
pub fn engage(tx: &mut Tx, id: &ContextId, options: &TurnOptions, even_if_empty: bool) -> Step<Option<Begun>> {
    let context = owners::recovered(tx, id)?;
    if line::is_closed(&context.control) || context.control.suspended_until.is_some_and(|until| until > tx.now) {
        return Ok(None);
    }
    begin(tx, context, options, even_if_empty)
}

/// Starts a turn in whichever of `contexts` has waited longest.
pub fn next(tx: &mut Tx, contexts: &Contexts, options: &TurnOptions) -> Step<Attempt<Begun>> {
    if !matches!(contexts, Contexts::One(_)) {
        owners::recover(tx)?;
    }
    loop {
        match first_ready(tx, contexts, options)? {
            Attempt::NotYet(until) => return Ok(Attempt::NotYet(until)),
            // Beginning gives nothing only if it buried unreadable rows, so this loop ends.
            Attempt::Ready(context) => {
                if let Some(begun) = begin(tx, context, options, false)? {
                    return Ok(Attempt::Ready(begun));
                }
            }
        }
    }
}

fn first_ready(tx: &mut Tx, contexts: &Contexts, options: &TurnOptions) -> Step<Attempt<ContextRow>> {
    if let Contexts::One(id) = contexts {
        let context = owners::recovered(tx, id)?;
        return Ok(match readiness(tx, &context, options)? {
            Readiness::Now => Attempt::Ready(context),
            Readiness::At(time) => Attempt::NotYet(Some(time)),
            Readiness::No => Attempt::NotYet(None),
        });
    }
    let (mut after, mut limit, mut soonest, now) = (0, 1, None, tx.now);
    loop {
        let scan = ContextScan::Line { contexts, max_priority: options.seed_up_to, after, limit };
        let page = tx.read().contexts(scan, now)?;
        let is_last = page.len() < limit;
        for mut context in page {
            after = context.control.place.map_or(after + 1, |place| place.ticket);
            match readiness(tx, &context, options)? {
                Readiness::Now => return Ok(Attempt::Ready(context)),
                Readiness::At(time) => soonest = Some(time.min(soonest.unwrap_or(time))),
                Readiness::No => {
                    let control = context.control.clone();
                    line::rejoin(tx, &mut context, control)?;
                }
            }
        }
        if is_last {
            return Ok(Attempt::NotYet(soonest));
        }
        limit = (limit * 8).min(1024);
    }
}

fn readiness(tx: &mut Tx, context: &ContextRow, options: &TurnOptions) -> Step<Readiness> {
    let control = &context.control;
    if line::is_closed(control) {
        return Ok(Readiness::No);
    }
    let mut due = control.retry_at.max(control.suspended_until);
    if !control.unfinished {
        if select::first(tx, context, options.seed_up_to)?.is_none() {
            return Ok(Readiness::No);
        }
        due = due.max(debounced_until(tx, context, options)?);
    }
    Ok(due.filter(|&due| due > tx.now).map_or(Readiness::Now, Readiness::At))
}

/// When the person will have paused for long enough, if that is still to come.
fn debounced_until(tx: &mut Tx, context: &ContextRow, options: &TurnOptions) -> Step<Option<Millis>> {
    let Some(debounce) = options.debounce else { return Ok(None) };
    let mut walk = Walk::pending(&context.id, options.seed_up_to).of_at_most(context.pending);
    let (mut quiet_at, mut limit) = (Millis::MIN, Millis::MAX);
    while let Some(row) = walk.next(tx)? {
        quiet_at = quiet_at.max(time::after(row.enqueued_at, debounce.quiet));
        limit = limit.min(time::after(row.enqueued_at, debounce.at_most));
        // Input dated in the future means that the clock stepped back; the wait would be unbounded.
        if row.priority == Priority::Now || row.is_command || row.enqueued_at > tx.now || limit <= tx.now {
            return Ok(None);
        }
    }
    Ok(Some(quiet_at.min(limit)).filter(|&due| due > tx.now))
}

fn begin(tx: &mut Tx, mut context: ContextRow, options: &TurnOptions, even_if_empty: bool) -> Step<Option<Begun>> {
    let is_resumed = context.control.unfinished;
    let limit = match options.leftovers {
        Leftovers::Batch => usize::MAX,
        Leftovers::Sequential => 1,
    };
    let purpose = if is_resumed { Purpose::Reseed } else { Purpose::Seed };
    let seed = select::select(tx, &Filter::context(&context.id).limit(limit), options.seed_up_to, purpose)?;
    if seed.is_empty() && !is_resumed && !even_if_empty {
        return Ok(None);
    }

    let command = seed.first().filter(|first| first.row.is_command).map(|Picked { row, .. }| row.sequence);
    let token = random::number()?;
    let turn = TurnRow { owner: owners::enlist(tx)?, token, since: tx.now, command, stopped: None };
    let control = Control {
        turn: Some(turn),
        unfinished: true,
        retry_at: None,
        suspended_until: None,
        place: None,
        ..context.control.clone()
    };
    tx.set_control(&mut context, control)?;
    let id = TurnId { context: context.id, token };
    Ok(Some(Begun { id, is_resumed, is_command: command.is_some(), seed: select::hand_out(tx, seed)? }))
}

/// The context of a turn that is still held, and the turn.
fn held(tx: &mut Tx, id: &TurnId) -> Step<Option<(ContextRow, TurnRow)>> {
    let context = tx.context(&id.context)?;
    match context.control.turn {
        Some(turn) if turn.token == id.token && tx.is_alive(turn.owner)? => Ok(Some((context, turn))),
        _ => Ok(None),
    }
}

pub fn steer(tx: &mut Tx, id: &TurnId, options: &TurnOptions) -> Step<Option<Handed>> {
    let (context, turn) = held(tx, id)?.ok_or(Error::TurnLost)?;
    // A stopped turn would swallow the input without answering it.
    if turn.stopped.is_some() || context.pending == 0 {
        return Ok(None);
    }
    let max_priority = if turn.command.is_some() { Priority::Now } else { options.steer_up_to };
    let batch = select::select(tx, &Filter::context(&id.context), max_priority, Purpose::Steer)?;
    select::hand_out(tx, batch)
}

pub fn signal(tx: &mut Tx, id: &TurnId) -> Step<Option<Interrupt>> {
    let (context, turn) = held(tx, id)?.ok_or(Error::TurnLost)?;
    if turn.stopped.is_some() {
        return Ok(Some(Interrupt::Stopped));
    }
    let is_urgent = context.control.paused.is_none() && select::first(tx, &context, Priority::Now)?.is_some();
    Ok(is_urgent.then_some(Interrupt::Urgent))
}

/// Ends a turn and begins the next in one step, so that no input can arrive between the two.
///
/// A worker, which names the contexts that it `serves`, gives way if another of them is ready.
/// Anyone else keeps the turn through a debounce, since nobody would come back for the context.
pub fn finish(
    tx: &mut Tx,
    id: &TurnId,
    claims: &[Token],
    serves: Option<&Contexts>,
    options: &TurnOptions,
) -> Step<Attempt<Option<Begun>>> {
    let (mut context, _) = held(tx, id)?.ok_or(Error::TurnLost)?;
    if context.claimed > 0 {
        settle::settle_held(tx, claims, &Verdict::Release)?;
        context = owners::recovered(tx, &id.context)?;
    }
    if serves.is_none()
        && context.control.paused.is_none()
        && let Some(until) = debounced_until(tx, &context, options)?
    {
        let control = Control { unfinished: false, ..context.control.clone() };
        tx.set_control(&mut context, control)?;
        return Ok(Attempt::NotYet(Some(until)));
    }

    let context = ending::end_turn(tx, context, &Ending::Finished)?;
    let goes_on = context.control.place.is_some()
        && match serves {
            None => true,
            Some(contexts) => {
                matches!(first_ready(tx, contexts, options)?, Attempt::Ready(first) if first.id == context.id)
            }
        };
    Ok(Attempt::Ready(if goes_on { begin(tx, context, options, false)? } else { None }))
}

/// Ends a turn without beginning another. False if it was no longer held.
pub fn end(tx: &mut Tx, id: &TurnId, claims: &[Token], verdict: &Verdict, ending: &Ending) -> Step<bool> {
    if held(tx, id)?.is_none() {
        return Ok(false);
    }
    settle::settle_held(tx, claims, verdict)?;
    let context = tx.context(&id.context)?;
    ending::end_turn(tx, context, ending)?;
    Ok(true)
}
