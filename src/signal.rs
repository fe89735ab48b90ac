//! Telling a turn that it should stop what it is doing.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::engine::{Wait, Want};
use crate::error::Result;
use crate::handle::Handle;
use crate::model::Interrupt;
use crate::rules::Attempt;
use crate::rules::turn::{Alerts, TurnKey};
use crate::sync::lock;

/// Tells one turn that it should stop what it is doing.
///
/// It is up while a NOW input waits, and from Stop until the turn ends. Once the turn has ended,
/// every call fails with [`Error::TurnLost`](crate::Error::TurnLost).
#[derive(Clone)]
pub struct Signal {
    pub(crate) handle: Handle,
    pub(crate) key: TurnKey,
    /// The NOW inputs that a wait has reported already.
    reported: Arc<Mutex<Vec<u64>>>,
}

impl Signal {
    pub(crate) fn new(handle: &Handle, key: TurnKey) -> Self {
        Self { handle: handle.clone(), key, reported: Arc::default() }
    }

    /// Why the signal is up, if it is.
    pub fn check(&self) -> Result<Option<Interrupt>> {
        Ok(interrupt(&self.handle.read(|tx| self.key.alerts(tx))?, &[]))
    }

    /// Blocks until Stop, or until a NOW input waits that no earlier wait has reported. So a loop
    /// around it sleeps even if that input cannot be taken yet. `None` on time-out.
    pub fn wait(&self, timeout: Duration) -> Result<Option<Interrupt>> {
        self.block(timeout, self.anything_new())
    }

    /// Blocks until Stop, whatever input arrives. False on time-out.
    pub fn wait_for_stop(&self, timeout: Duration) -> Result<bool> {
        Ok(self.block(timeout, only_stop)?.is_some())
    }

    fn block(&self, timeout: Duration, judge: impl Fn(Alerts) -> Attempt<Interrupt>) -> Result<Option<Interrupt>> {
        waiting(&self.key, timeout).block(&self.handle, || self.handle.read(|tx| self.key.alerts(tx)).map(&judge))
    }

    /// Judges alerts by what had been reported when the wait began, so that all who wait together are told.
    pub(crate) fn anything_new(&self) -> impl Fn(Alerts) -> Attempt<Interrupt> {
        let known = lock(&self.reported).clone();
        move |alerts| {
            let found = interrupt(&alerts, &known).inspect(|_| *lock(&self.reported) = alerts.urgent);
            found.map_or(Attempt::NotYet(alerts.next_due), Attempt::Ready)
        }
    }
}

pub(crate) fn interrupt(alerts: &Alerts, known: &[u64]) -> Option<Interrupt> {
    let is_urgent = alerts.urgent.iter().any(|sequence| !known.contains(sequence));
    if alerts.is_stopped { Some(Interrupt::Stopped) } else { is_urgent.then_some(Interrupt::Urgent) }
}

pub(crate) fn only_stop(alerts: Alerts) -> Attempt<Interrupt> {
    alerts.is_stopped.then_some(Interrupt::Stopped).into()
}

/// A wait for something in a turn's own context.
pub(crate) fn waiting(key: &TurnKey, timeout: Duration) -> Wait {
    Wait::new((&key.context).into(), Want::Own, timeout)
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signal").field("context", &self.key.context).finish_non_exhaustive()
    }
}
