//! A turn and its signal.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use midturn::Interrupt;
use pyo3::prelude::*;

use crate::arguments::{self, Any, span, text};
use crate::call::{Call, nothing, twin};
use crate::claim::{Claim, fill};
use crate::error::Result;
use crate::input::Input;
use crate::open::Open;
use crate::values;

#[pyclass(frozen, module = "midturn._native")]
#[derive(Clone)]
pub struct Turn(Arc<Shared>);

struct Shared {
    turn: midturn::tokio::Turn,
    open: Open,
    /// Whether Python has ended it, so that a `with` block need not.
    is_ended: AtomicBool,
}

impl Turn {
    pub fn new(turn: midturn::tokio::Turn, open: &Open) -> Self {
        Self(Arc::new(Shared { turn, open: open.clone(), is_ended: AtomicBool::new(false) }))
    }

    fn inner(&self) -> &midturn::tokio::Turn {
        &self.0.turn
    }

    fn claim(&self, claim: impl Into<midturn::Claim>) -> Claim {
        Claim::new(claim, &self.0.open)
    }

    fn ending(&self) -> midturn::tokio::Turn {
        self.0.is_ended.store(true, Ordering::Relaxed);
        self.inner().clone()
    }

    fn end(&self, ending: impl Future<Output = midturn::Result<()>> + Send + 'static) -> Call {
        let this = self.clone();
        Call::future(async move { Ok((nothing(ending.await?), drop(this)).0) })
    }
}

fn name(interrupt: Option<Interrupt>) -> Option<&'static str> {
    interrupt.map(|interrupt| if interrupt == Interrupt::Stopped { "stopped" } else { "urgent" })
}

#[pymethods]
impl Turn {
    #[getter]
    pub fn context(&self) -> &str {
        self.inner().context().as_str()
    }

    #[getter]
    fn id(&self) -> String {
        self.inner().id().to_string()
    }

    #[getter]
    fn owed_since(&self) -> i64 {
        self.inner().owed_since().timestamp_millis()
    }

    #[getter]
    fn is_resumed(&self) -> bool {
        self.inner().is_resumed()
    }

    #[getter]
    fn is_command(&self) -> bool {
        self.inner().is_command()
    }

    #[getter]
    fn is_ended(&self) -> bool {
        self.0.is_ended.load(Ordering::Relaxed)
    }

    fn take_seed(&self) -> Claim {
        self.claim(self.inner().take_seed())
    }

    fn steer(&self, predicate: Option<Py<PyAny>>) -> Result<Call> {
        match predicate.map(|function| arguments::predicate(function.into())) {
            None => twin!(this = self.clone(), |turn| turn.steer(), |claim| this.claim(claim)),
            Some(accepts) => twin!(this = self.clone(), |turn| turn.steer_matching(accepts), |claim| this.claim(claim)),
        }
    }

    fn wait_for_command(&self, names: Vec<Bound<'_, PyAny>>, timeout: f64) -> Result<Call> {
        let names = names.iter().map(|name| Ok(text("each name", name)?.to_owned())).collect::<Result<Vec<_>>>()?;
        let this = self.clone();
        Ok(Call::future(async move { Ok(this.claim(this.inner().wait_for_command(&names, span(timeout)).await?)) }))
    }

    fn check_signal(&self) -> Result<Call> {
        twin!(this = self.clone(), |turn| turn.signal().check(), name)
    }

    fn wait_for_signal(&self, timeout: f64) -> Call {
        let this = self.clone();
        Call::future(async move { Ok(name(this.inner().signal().wait(span(timeout)).await?)) })
    }

    fn wait_for_stop(&self, timeout: f64) -> Call {
        let this = self.clone();
        Call::future(async move { Ok(this.inner().signal().wait_for_stop(span(timeout)).await?) })
    }

    /// `ending` says whether the turn is suspended rather than finished, and for how long.
    fn commit(
        &self,
        claims: Vec<PyRef<'_, Claim>>,
        inputs: Vec<Input>,
        ending: Option<(bool, Option<f64>)>,
    ) -> Result<Call> {
        let (this, transaction) = (self.clone(), fill(self.inner().transaction(), claims, inputs)?);
        let transaction = match ending {
            None => transaction,
            Some((false, _)) => transaction.finish(),
            Some((true, delay)) => transaction.suspend(delay.map(span)),
        };
        Ok(Call::future(async move {
            let receipts = transaction.commit().await?;
            this.0.is_ended.fetch_or(ending.is_some(), Ordering::Relaxed);
            Ok(values::receipts(receipts))
        }))
    }

    fn finish(&self) -> Call {
        let (this, finishing) = (self.clone(), self.ending().finish());
        Call::future(async move { Ok(finishing.await?.map(|next| Self::new(next, &this.0.open))) })
    }

    fn suspend(&self, delay: Option<f64>) -> Call {
        self.end(self.ending().suspend(delay.map(span)))
    }

    fn fail(&self, reason: Any) -> Result<Call> {
        let reason = text("reason", reason)?.to_owned();
        Ok(self.end(self.ending().fail(reason)))
    }

    fn abandon(&self, reason: Any) -> Result<Call> {
        let reason = text("reason", reason)?.to_owned();
        Ok(self.end(self.ending().abandon(reason)))
    }
}
