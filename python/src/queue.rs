//! The calls of a queue.

use std::convert::identity;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use midturn::{Admission, ContextId, EventCursor, Policy, Priority, State, Stop, TurnId, Uuid};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tokio::sync::watch;

use crate::arguments::{Any, Contexts, Edit, Filter, Name, Target, choice, filtered, parse, span, text};
use crate::call::{Call, Output, Step, nothing, offload, twin};
use crate::claim::{Claim, fill};
use crate::error::{Failure, Result};
use crate::input::{Input, unwrap_all, wrap_all};
use crate::listeners::{Listener, Listeners};
use crate::open::{Open, Settings};
use crate::process::Process;
use crate::turn::Turn;
use crate::{events, interpreter, lock, values};

#[pyclass(frozen, module = "midturn._native")]
#[derive(Clone)]
pub struct Queue(Arc<Shared>);

struct Shared {
    settings: Settings,
    listeners: Listeners,
    /// Lets one caller at a time try to open it.
    opening: tokio::sync::Mutex<()>,
    /// The queue, and whether it has the listeners. Events cost something, so it gets them only once there are any.
    open: Mutex<Option<(Open, bool)>>,
    is_closed: watch::Sender<bool>,
}

impl Queue {
    pub fn opened(&self) -> Result<Open> {
        lock(&self.0.open).as_ref().map(|(open, _)| open.clone()).ok_or(Failure::Closed)
    }

    pub fn closed(&self) -> impl Future<Output = ()> + use<> {
        let (this, mut is_closed) = (self.clone(), self.0.is_closed.subscribe());
        async move { drop((is_closed.wait_for(|is_closed| *is_closed).await.is_ok(), this)) }
    }

    /// A wait, which closing the queue ends.
    fn wait<T: Output, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        waiting: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let closed = self.closed();
        async move {
            tokio::select! {
                biased;
                result = waiting => result,
                () = closed => Err(Failure::Closed),
            }
        }
    }

    fn attach_listeners(&self) {
        if let Some((open, has_listeners @ false)) = &mut *lock(&self.0.open)
            && !self.0.listeners.is_empty()
        {
            open.inner().as_sync().add_listener(self.0.listeners.clone());
            *has_listeners = true;
        }
    }
}

/// A call that is the same for both kinds of manager.
macro_rules! call {
    ($self:ident.$name:ident($($argument:expr),*), $finish:expr) => {
        twin!(open = $self.opened()?, |queue| queue.$name($($argument),*), $finish)
    };
}

#[pymethods]
impl Queue {
    #[new]
    fn new(settings: Settings) -> Self {
        let (listeners, opening, open, is_closed) = Default::default();
        Self(Arc::new(Shared { settings, listeners, opening, open, is_closed }))
    }

    fn open(&self) -> Call {
        let this = self.clone();
        Call::future(self.wait(async move {
            let _alone = this.0.opening.lock().await;
            if this.opened().is_err() {
                let listeners = Some(this.0.listeners.clone()).filter(|listeners| !listeners.is_empty());
                let (settings, has_listeners) = (this.0.settings.clone(), listeners.is_some());
                let opened = offload(|| settings.open(listeners)).await?;
                let mut open = lock(&this.0.open);
                *open = Some((opened, has_listeners)).filter(|_| !*this.0.is_closed.borrow());
            }
            this.attach_listeners();
            this.opened().map(drop).map(nothing)
        }))
    }

    fn close(&self) -> Call {
        self.0.is_closed.send_replace(true);
        lock(&self.0.open).take();
        Call::future(async {
            Process::current().settle().await;
            Ok(nothing(()))
        })
    }

    fn set_listeners(&self, listeners: Vec<Listener>) {
        self.0.listeners.set(listeners);
        self.attach_listeners();
    }

    fn enqueue(&self, input: Input) -> Result<Call> {
        call!(self.enqueue(input.0), values::receipt)
    }

    fn enqueue_all(&self, inputs: Vec<Input>) -> Result<Call> {
        call!(self.enqueue_all(unwrap_all(inputs)), values::receipts)
    }

    /// `next` gives each input, and then `None`.
    fn import_all(&self, next: Py<PyAny>) -> Result<Call> {
        let open = self.opened()?;
        let import = move || {
            let next = || interpreter::enter_or_unwind(|py| Ok(next.call0(py)?.extract::<Option<Input>>(py)?));
            let imported = open.inner().as_sync().import(std::iter::from_fn(next).map(|input| Ok(input.0)))?;
            Ok((imported.stored, imported.duplicates))
        };
        Ok(Call::either(
            |may_block| if may_block { import().map(Step::done) } else { Ok(Step::future(offload(import))) },
        ))
    }

    fn commit(&self, claims: Vec<PyRef<'_, Claim>>, inputs: Vec<Input>) -> Result<Call> {
        let open = self.opened()?;
        let transaction = fill(open.inner().transaction(), claims, inputs)?;
        Ok(Call::future(async move { Ok((values::receipts(transaction.commit().await?), drop(open)).0) }))
    }

    fn claim(&self, filter: &Filter, max_priority: Any, timeout: f64) -> Result<Call> {
        let (this, open, timeout) = (self.clone(), self.opened()?, span(timeout));
        let max_priority: Priority = parse("max_priority", max_priority)?;
        Ok(filtered!(filter => Call::either(move |may_block| {
            if may_block {
                let claim = open.inner().as_sync().claim(&filter, max_priority)?;
                if !claim.is_empty() || timeout.is_zero() {
                    return Ok(Step::done(Claim::new(claim, &open)));
                }
            }
            Ok(Step::future(this.wait(async move {
                Ok(Claim::new(open.inner().wait_and_claim(&filter, max_priority, timeout).await?, &open))
            })))
        })))
    }

    /// Only for a thread, since a task that is cancelled would lose what it drained.
    fn drain(&self, filter: &Filter, max_priority: Any) -> Result<Call> {
        let (open, max_priority) = (self.opened()?, parse("max_priority", max_priority)?);
        Ok(filtered!(filter => Call::either(move |_| {
            Ok(Step::done(wrap_all(open.inner().as_sync().drain_for_injection(&filter, max_priority)?)))
        })))
    }

    fn submit(&self, input: Input) -> Result<Call> {
        let open = self.opened()?;
        Ok(Call::future(async move {
            Ok(match open.inner().submit(input.0).await? {
                Admission::Engaged(turn) => (Some(Turn::new(turn, &open)), None),
                Admission::Queued(receipt) => (None, Some(values::receipt(receipt))),
            })
        }))
    }

    fn begin_turn(&self, context: Any) -> Result<Call> {
        let (open, context) = (self.opened()?, parse("context", context)?);
        Ok(Call::future(async move { Ok(open.inner().begin_turn(&context).await?.map(|turn| Turn::new(turn, &open))) }))
    }

    fn next_turn(&self, contexts: &Contexts, timeout: f64) -> Result<Call> {
        let (open, contexts) = (self.opened()?, contexts.0.clone());
        Ok(Call::future(self.wait(async move {
            Ok(open.inner().next_turn(contexts, span(timeout)).await?.map(|turn| Turn::new(turn, &open)))
        })))
    }

    fn interrupt(&self, contexts: &Contexts, turn: Option<Any>, waiting: Any) -> Result<Call> {
        let stop =
            choice("waiting", waiting, &[("keep", Stop::Keep), ("pause", Stop::Pause), ("discard", Stop::Discard)])?;
        match (contexts.0.clone(), turn.map(|turn| parse::<TurnId>("turn", turn)).transpose()?) {
            (contexts, None) => call!(self.interrupt(contexts, stop), identity),
            (midturn::Contexts::One(context), Some(turn)) => call!(self.interrupt_turn(&context, turn, stop), identity),
            (_, Some(_)) => Err(Failure::invalid("a turn is in one context, so name that")),
        }
    }

    fn cancel(&self, target: &Target) -> Result<Call> {
        match target.0.clone() {
            Name::Uuid(uuid) => call!(self.remove(uuid), identity),
            Name::Key(context, key) => call!(self.remove_by_key(&context, &key), identity),
        }
    }

    fn edit(&self, target: &Target, edit: &Edit) -> Result<Call> {
        let edit = edit.0.clone();
        match target.0.clone() {
            Name::Uuid(uuid) => call!(self.edit(uuid, edit), Input),
            Name::Key(context, key) => call!(self.edit_by_key(&context, &key, edit), |edited| edited.map(Input)),
        }
    }

    fn recall(&self, filter: &Filter) -> Result<Call> {
        filtered!(filter => call!(self.recall(&filter), wrap_all))
    }

    fn clear(&self, context: Any) -> Result<Call> {
        let context: ContextId = parse("context", context)?;
        call!(self.clear(&context), identity)
    }

    fn requeue(&self, uuid: u128) -> Result<Call> {
        call!(self.requeue(Uuid::from_u128(uuid)), nothing)
    }

    fn pause(&self, contexts: &Contexts) -> Result<Call> {
        let contexts = contexts.0.clone();
        call!(self.pause(contexts), nothing)
    }

    fn resume(&self, contexts: &Contexts) -> Result<Call> {
        let contexts = contexts.0.clone();
        call!(self.resume(contexts), nothing)
    }

    fn release(&self, context: Any) -> Result<Call> {
        let context: ContextId = parse("context", context)?;
        call!(self.release(&context), |released| (released.inputs, released.turn))
    }

    fn status(&self, target: &Target) -> Result<Call> {
        match target.0.clone() {
            Name::Uuid(uuid) => call!(self.status(uuid), |record| record.map(values::record)),
            Name::Key(context, key) => call!(self.status_by_key(&context, &key), |record| record.map(values::record)),
        }
    }

    fn peek(&self, filter: &Filter) -> Result<Call> {
        filtered!(filter => call!(self.peek(&filter), |input| input.map(Input)))
    }

    fn snapshot(&self, filter: &Filter, max_priority: Any) -> Result<Call> {
        let max_priority: Priority = parse("max_priority", max_priority)?;
        filtered!(filter => call!(self.list_by_max_priority(&filter, max_priority), wrap_all))
    }

    fn history(&self, contexts: &Contexts, after: u64, limit: usize) -> Result<Call> {
        let contexts = contexts.0.clone();
        call!(self.history(contexts, after, limit), values::records)
    }

    fn depth(&self, context: Any) -> Result<Call> {
        let context: ContextId = parse("context", context)?;
        call!(self.depth(&context), identity)
    }

    fn size(&self) -> Result<Call> {
        call!(self.size(), identity)
    }

    fn stats(&self) -> Result<Call> {
        call!(self.stats(), values::stats)
    }

    fn context_stats(&self, context: Any) -> Result<Call> {
        let context: ContextId = parse("context", context)?;
        call!(self.context_stats(&context), values::context_stats)
    }

    fn event_cursor(&self) -> Result<Call> {
        call!(self.event_cursor(), |cursor| cursor.to_string())
    }

    /// The next events, and the cursor after them.
    fn follow(&self, contexts: &Contexts, after: Any, timeout: f64) -> Result<Call> {
        let (open, contexts) = (self.opened()?, contexts.0.clone());
        let mut cursor = if text("after", after)? == "start" { EventCursor::START } else { parse("after", after)? };
        Ok(Call::future(self.wait(async move {
            let events = open.inner().follow(contexts, &mut cursor, span(timeout)).await?;
            Ok((Vec::from_iter(events.into_iter().map(events::logged)), cursor.to_string()))
        })))
    }

    fn policy(&self) -> Result<Call> {
        call!(self.policy(), values::policy)
    }

    fn update_policy(&self, changes: &Bound<'_, PyDict>) -> Result<Call> {
        let change = policy_change(changes)?;
        call!(self.update_policy(change), values::policy)
    }

    fn reap(&self) -> Result<Call> {
        call!(self.reap(), |reaped| (reaped.expired, reaped.evicted, reaped.recovered, reaped.pruned))
    }

    fn purge(&self, state: Any) -> Result<Call> {
        let state: State = parse("state", state)?;
        call!(self.purge(state), identity)
    }

    fn check(&self) -> Result<Call> {
        call!(self.check(), identity)
    }

    fn repair(&self) -> Result<Call> {
        call!(self.repair(), nothing)
    }

    fn backup(&self, to: PathBuf) -> Result<Call> {
        call!(self.backup(to), nothing)
    }
}

fn policy_change(changes: &Bound<'_, PyDict>) -> Result<impl FnOnce(&mut Policy) + Send + use<>> {
    macro_rules! change {
        ($($field:ident: |$value:ident| $convert:expr,)*) => {{
            $(let $field = match changes.get_item(stringify!($field))? {
                Some($value) => Some($convert),
                None => None,
            };)*
            move |policy: &mut Policy| { $(policy.$field = $field.unwrap_or(policy.$field);)* }
        }};
    }
    Ok(change! {
        ttl: |value| value.extract::<Option<f64>>()?.map(span),
        cap: |value| value.extract()?,
        total_cap: |value| value.extract()?,
        overflow: |value| parse("overflow", &value)?,
        max_failures: |value| value.extract()?,
        retention: |value| span(value.extract()?),
        retry_for: |value| span(value.extract()?),
    })
}
