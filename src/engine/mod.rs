//! Begin, run a rule, commit, wake waiters, call listeners: written once for every call.

mod arrivals;
mod call;
mod chores;
mod listeners;
mod wait;
mod waiters;
mod writer;

use std::panic::resume_unwind;
use std::sync::Arc;

use self::arrivals::Arrivals;
use self::call::{Call, Job, Outcome, Ran, Scene};
pub use self::chores::Chore;
use self::chores::Chores;
pub use self::listeners::ListenerId;
use self::listeners::Listeners;
#[cfg(feature = "tokio")]
pub use self::wait::Next;
pub use self::wait::Wait;
use self::waiters::Waiters;
pub use self::waiters::Want;
use self::writer::Writer;
use crate::error::{Error, Result};
use crate::model::{Clock, Contexts, TurnOptions};
use crate::repository::{Commit, MessageQueueRepository, Millis, WritePlan};
use crate::rules::{Halt, Step, Tx};
use crate::sys::fork::Process;

fn plan(repository: &dyn MessageQueueRepository, commit: Commit) -> WritePlan<'static> {
    WritePlan { commit, deadline: std::time::Instant::now() + repository.limits().timeout, contexts: &[] }
}

pub struct Engine {
    pub repository: Box<dyn MessageQueueRepository>,
    pub listeners: Listeners,
    pub chores: Chores,
    pub arrivals: Arrivals,
    pub turns: TurnOptions,
    pub process: Process,
    clock: Arc<dyn Clock>,
    writer: Writer,
    waiters: Arc<Waiters>,
    subscribed: std::sync::Once,
    #[cfg(feature = "tokio")]
    pub hand_outs: crate::offload::HandOuts,
}

impl Engine {
    pub fn new(repository: Box<dyn MessageQueueRepository>, clock: Arc<dyn Clock>, turns: TurnOptions) -> Self {
        Self {
            repository,
            listeners: Listeners::default(),
            chores: Chores::default(),
            arrivals: Arrivals::default(),
            turns,
            process: Process::current(),
            clock,
            writer: Writer::default(),
            waiters: Arc::default(),
            subscribed: std::sync::Once::new(),
            #[cfg(feature = "tokio")]
            hand_outs: Default::default(),
        }
    }

    /// Fails in a forked child, and inside a rule.
    pub fn check_caller(&self) -> Result<()> {
        if self.process.is_parent() { Err(Error::Forked) } else { call::refuse_reentry() }
    }

    pub fn now(&self) -> Millis {
        self.clock.now().timestamp_millis()
    }

    fn scene(&self) -> Scene<'_> {
        Scene { clock: &*self.clock, listeners: &self.listeners }
    }

    /// Runs a rule that only reads.
    pub fn read<T>(&self, rule: impl FnMut(&mut Tx) -> Step<T>) -> Result<T> {
        self.probe(rule)?.ok_or_else(|| Error::storage("a read tried to write"))
    }

    /// Runs a rule without the write lock. `None` means that it has something to change.
    pub fn probe<T>(&self, mut rule: impl FnMut(&mut Tx) -> Step<T>) -> Result<Option<T>> {
        self.check_caller()?;
        let mut outcome = None;
        self.repository.read(&mut |store| outcome = Some(self.scene().run(&mut Tx::reading(store), &mut rule)))?;
        match outcome {
            Some(Outcome::Halted(Halt::NeedsWriter)) => Ok(None),
            outcome => self.conclude(outcome).map(Some),
        }
    }

    /// Runs a rule in a commit that other callers may share, perhaps on the thread of one of them.
    pub fn write<T, R>(&self, how: Commit, rule: R) -> Result<T>
    where
        T: Send + 'static,
        R: Fn(&mut Tx) -> Step<T> + Send + Sync + 'static,
    {
        self.check_caller()?;
        let call = Arc::new(Call::new(how, rule));
        self.writer.share(call.clone() as Arc<dyn Job>, &*self.repository, self.scene());
        self.conclude(call.take())
    }

    /// As [`Self::write`], but takes no write lock unless the rule finds something to change.
    pub fn write_if_needed<T, R>(&self, how: Commit, rule: R) -> Result<T>
    where
        T: Send + 'static,
        R: Fn(&mut Tx) -> Step<T> + Send + Sync + 'static,
    {
        self.probe(&rule)?.map_or_else(|| self.write(how, rule), Ok)
    }

    /// Runs a rule in a commit of its own, on this thread, as one that calls the user's code must.
    pub fn write_alone<T>(&self, how: Commit, rule: impl FnOnce(&mut Tx) -> Step<T>) -> Result<T> {
        let (mut rule, mut outcome) = (Some(rule), None);
        self.exclusively(|| {
            self.repository.write(&plan(&*self.repository, how), &mut |store| {
                outcome = rule.take().map(|rule| self.scene().run(&mut Tx::writing(store), rule));
                outcome.as_ref().is_some_and(|outcome| outcome.ran() == Ran::Well)
            })
        })?;
        self.conclude(outcome)
    }

    /// Runs `work` while none of this manager's other callers writes.
    pub fn exclusively<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_caller()?;
        self.writer.alone(work)
    }

    fn conclude<T>(&self, outcome: Option<Outcome<T>>) -> Result<T> {
        match outcome {
            Some(Outcome::Done(value, effects)) => {
                self.arrivals.note(&effects.changed);
                effects.stirred.iter().for_each(|context| self.waiters.wake(Some(context)));
                self.listeners.tell(&effects.events);
                Ok(value)
            }
            Some(Outcome::Halted(Halt::Failed(error)) | Outcome::Refused(error)) => Err(error),
            Some(Outcome::Panicked(panic)) => resume_unwind(panic),
            _ => Err(Error::storage("the repository did not run the transaction")),
        }
    }

    /// Starts listening for changes in `contexts`. What changed before now goes unnoticed.
    pub fn watch(&self, contexts: &Contexts, want: Want) -> waiters::Watch {
        self.subscribed.call_once(|| {
            let waiters = self.waiters.clone();
            if let Err(error) = self.repository.subscribe(Arc::new(move |context| waiters.wake(context))) {
                tracing::warn!(%error, "other processes' input will be noticed only once a second");
            }
        });
        self.waiters.watch(contexts, want)
    }
}
