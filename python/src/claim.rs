//! A claim, which any thread or task may settle, once.

use std::sync::Mutex;

use midturn::Uuid;
use pyo3::prelude::*;

use crate::arguments::{Any, text};
use crate::call::{Call, Step, nothing};
use crate::error::{Failure, Result};
use crate::input::{Input, wrap_all};
use crate::lock;
use crate::open::Open;

#[pyclass(frozen, module = "midturn._native")]
pub struct Claim(Mutex<Option<(midturn::Claim, Open)>>);

impl Claim {
    pub fn new(claim: impl Into<midturn::Claim>, open: &Open) -> Self {
        Self(Mutex::new(Some((claim.into(), open.clone()))))
    }

    pub fn take(&self) -> Result<(midturn::Claim, Open)> {
        lock(&self.0).take().ok_or(Failure::Settled)
    }
}

macro_rules! settle {
    ($self:ident.$verdict:ident($($reason:ident)?)) => {{
        $(let $reason = text("reason", $reason)?.to_owned();)?
        let (claim, open) = $self.take()?;
        Ok(Call::either(move |may_block| {
            if may_block {
                return Ok(Step::done(nothing(claim.$verdict($($reason)?)?)));
            }
            Ok(Step::future(async move {
                let _open = open;
                Ok(nothing(midturn::tokio::Claim::from(claim).$verdict($($reason)?).await?))
            }))
        }))
    }};
}

#[pymethods]
impl Claim {
    #[getter]
    fn is_settled(&self) -> bool {
        lock(&self.0).is_none()
    }

    fn inputs(&self) -> Vec<Input> {
        lock(&self.0).as_ref().map(|(claim, _)| wrap_all(claim.inputs().into())).unwrap_or_default()
    }

    fn split_off(&self, at: usize) -> Result<Self> {
        lock(&self.0).as_mut().map(|(claim, open)| Self::new(claim.split_off(at), open)).ok_or(Failure::Settled)
    }

    /// The ack of the saved inputs, which have left this claim by the time that it returns.
    fn skip_saved(&self, saved: Vec<u128>) -> Result<Call> {
        let saved = saved.into_iter().map(Uuid::from_u128);
        let part = lock(&self.0).as_mut().map(|(claim, open)| Self::new(claim.split_saved(saved), open));
        part.ok_or(Failure::Settled)?.ack()
    }

    fn ack(&self) -> Result<Call> {
        settle!(self.ack())
    }

    fn release(&self) -> Result<Call> {
        settle!(self.release())
    }

    fn fail(&self, reason: Any) -> Result<Call> {
        settle!(self.fail(reason))
    }

    fn report_crash(&self, reason: Any) -> Result<Call> {
        settle!(self.report_crash(reason))
    }

    fn abandon(&self, reason: Any) -> Result<Call> {
        settle!(self.abandon(reason))
    }
}

/// Adds acks and new inputs to a transaction.
pub fn fill<T>(
    mut transaction: midturn::tokio::Transaction<T>,
    claims: Vec<PyRef<'_, Claim>>,
    inputs: Vec<Input>,
) -> Result<midturn::tokio::Transaction<T>> {
    for claim in claims {
        transaction = transaction.ack(claim.take()?.0.into());
    }
    Ok(inputs.into_iter().fold(transaction, |transaction, input| transaction.enqueue(input.0)))
}
