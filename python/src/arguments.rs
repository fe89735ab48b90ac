//! Arguments, checked before a call begins.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use midturn::chrono::{DateTime, Utc};
use midturn::{ContextId, Leftovers, Position, QueuedInput, Uuid};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::error::{Failure, Result};
use crate::input::Input;
use crate::interpreter;

/// An argument that is checked here, so that the error can name it as the caller did.
pub type Any<'a, 'py> = &'a Bound<'py, PyAny>;

pub fn text<'a>(name: &str, value: Any<'a, '_>) -> Result<&'a str> {
    let Ok(text) = value.cast::<PyString>() else {
        return Err(PyTypeError::new_err(format!("{name} must be a str, not {}", value.get_type().name()?)).into());
    };
    text.to_str().map_err(|_| Failure::invalid(format!("{name} has a lone surrogate, so it is not valid Unicode")))
}

pub fn optional_text<'a>(name: &str, value: Option<Any<'a, '_>>) -> Result<Option<&'a str>> {
    value.map(|value| text(name, value)).transpose()
}

pub fn parse<T: FromStr<Err = midturn::Error>>(name: &str, value: Any) -> Result<T> {
    Ok(text(name, value)?.parse()?)
}

/// One of some values that the crate has no names for.
pub fn choice<T: Copy>(name: &str, value: Any, choices: &[(&str, T)]) -> Result<T> {
    let value = text(name, value)?;
    choices.iter().find(|(known, _)| known.eq_ignore_ascii_case(value)).map(|(_, found)| *found).ok_or_else(|| {
        let known: Vec<_> = choices.iter().map(|(known, _)| *known).collect();
        Failure::invalid(format!("unknown {name} {value:.40?}; expected one of {}", known.join(", ")))
    })
}

/// The package has refused what is negative, so only a span without end can fail to convert.
pub fn span(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

pub fn date(millis: i64) -> Result<DateTime<Utc>> {
    DateTime::from_timestamp_millis(millis).ok_or_else(|| Failure::invalid("the time is out of range"))
}

pub fn predicate(function: Arc<Py<PyAny>>) -> impl Fn(&QueuedInput) -> bool + Clone + Send + Sync + 'static {
    move |input| interpreter::enter_or_unwind(|py| function.call1(py, (Input(input.clone()),))?.is_truthy(py))
}

#[pyclass(frozen, module = "midturn._native")]
pub struct Contexts(pub midturn::Contexts);

#[pymethods]
impl Contexts {
    #[new]
    fn new(context: Option<Any>, prefix: Option<Any>) -> Result<Self> {
        Ok(Self(match (context, prefix) {
            (Some(context), _) => parse::<ContextId>("context", context)?.into(),
            (None, Some(prefix)) => midturn::Contexts::prefix(text("prefix", prefix)?)?,
            (None, None) => midturn::Contexts::All,
        }))
    }
}

#[pyclass(frozen, module = "midturn._native")]
#[derive(Clone)]
pub struct Filter {
    pub plain: midturn::Filter,
    pub predicate: Option<Arc<Py<PyAny>>>,
}

#[pymethods]
impl Filter {
    #[new]
    fn new(contexts: &Contexts, predicate: Option<Py<PyAny>>, limit: Option<usize>) -> Self {
        let plain = midturn::Filter::from(contexts.0.clone()).limit(limit.unwrap_or(usize::MAX));
        Self { plain, predicate: predicate.map(Arc::new) }
    }
}

/// Evaluates an expression with the crate's filter, whose type says whether it has a predicate.
macro_rules! filtered {
    ($filter:ident => $work:expr) => {
        match $filter.clone() {
            $crate::arguments::Filter { plain: $filter, predicate: None } => $work,
            $crate::arguments::Filter { plain, predicate: Some(function) } => {
                let $filter = plain.matching($crate::arguments::predicate(function));
                $work
            }
        }
    };
}
pub(crate) use filtered;

#[derive(Clone)]
pub enum Name {
    Uuid(Uuid),
    Key(ContextId, String),
}

/// The input that a call is about.
#[pyclass(frozen, module = "midturn._native")]
pub struct Target(pub Name);

#[pymethods]
impl Target {
    #[new]
    fn new(uuid: Option<u128>, context: Any, key: Any) -> Result<Self> {
        Ok(Self(match uuid {
            Some(uuid) => Name::Uuid(Uuid::from_u128(uuid)),
            None => Name::Key(parse("context", context)?, text("key", key)?.into()),
        }))
    }
}

#[pyclass(frozen, module = "midturn._native")]
pub struct Edit(pub midturn::Edit);

#[pymethods]
impl Edit {
    #[new]
    #[expect(clippy::too_many_arguments)]
    fn new(
        text: Option<Any>,
        priority: Option<Any>,
        mode: Option<Any>,
        due_at: Option<i64>,
        delay: Option<f64>,
        move_to: Option<Any>,
        before: Option<u128>,
        after: Option<u128>,
        hold_for: Option<f64>,
    ) -> Result<Self> {
        let mut edit = midturn::Edit::new();
        if let Some(text) = optional_text("text", text)? {
            edit = edit.text(text);
        }
        if let Some(priority) = priority {
            edit = edit.priority(parse("priority", priority)?);
        }
        if let Some(mode) = mode {
            edit = edit.mode(parse("mode", mode)?);
        }
        if let Some(due_at) = due_at {
            edit = edit.due_at(date(due_at)?);
        }
        if let Some(seconds) = delay {
            edit = edit.delay(span(seconds));
        }
        if let Some(seconds) = hold_for {
            edit = edit.hold_for(span(seconds));
        }
        let end = move_to.map(|end| choice("move_to", end, &[("front", Position::Front), ("back", Position::Back)]));
        let (before, after) = (before.map(Uuid::from_u128), after.map(Uuid::from_u128));
        if let Some(position) = end.transpose()?.or(before.map(Position::Before)).or(after.map(Position::After)) {
            edit = edit.move_to(position);
        }
        Ok(Self(edit))
    }
}

#[pyclass(frozen, module = "midturn._native")]
pub struct TurnOptions(pub midturn::TurnOptions);

#[pymethods]
impl TurnOptions {
    #[new]
    fn new(
        leftovers: Any,
        debounce: Option<(f64, f64)>,
        max_batch_bytes: Option<usize>,
        seed_up_to: Any,
        steer_up_to: Any,
    ) -> Result<Self> {
        let choices = [("batch", Leftovers::Batch), ("sequential", Leftovers::Sequential)];
        let options = midturn::TurnOptions::default()
            .leftovers(choice("leftovers", leftovers, &choices)?)
            .max_batch_bytes(max_batch_bytes.unwrap_or(usize::MAX))
            .seed_up_to(parse("seed_up_to", seed_up_to)?)
            .steer_up_to(parse("steer_up_to", steer_up_to)?);
        Ok(Self(debounce.map_or(options, |(quiet, at_most)| options.debounce(span(quiet), span(at_most)))))
    }
}
