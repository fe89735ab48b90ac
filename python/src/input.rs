//! An input, which Python builds and reads.

use midturn::serde_json::value::RawValue;
use midturn::{QueuedInput, Uuid, serde_json};
use pyo3::prelude::*;

use crate::arguments::{self, Any, date, optional_text, parse, span};
use crate::error::{Failure, Result};

#[pyclass(frozen, from_py_object, module = "midturn._native")]
#[derive(Clone)]
pub struct Input(pub QueuedInput);

pub fn wrap_all(inputs: Vec<QueuedInput>) -> Vec<Input> {
    inputs.into_iter().map(Input).collect()
}

pub fn unwrap_all(inputs: Vec<Input>) -> Vec<QueuedInput> {
    inputs.into_iter().map(|input| input.0).collect()
}

fn json(name: &str, value: Any) -> Result<Box<RawValue>> {
    RawValue::from_string(arguments::text(name, value)?.into())
        .map_err(|error| Failure::invalid(format!("{name}: {error}")))
}

#[pymethods]
impl Input {
    #[new]
    #[expect(clippy::too_many_arguments)]
    fn new(
        context: Any,
        text: Any,
        priority: Any,
        key: Option<Any>,
        uuid: Option<u128>,
        author: Option<Any>,
        source: Option<Any>,
        mode: Any,
        is_command: Option<bool>,
        metadata: Option<Any>,
        attachments: Option<Any>,
        ttl: Option<f64>,
        due_at: Option<i64>,
        delay: Option<f64>,
        coalescing_key: Option<Any>,
        reject_if_busy: bool,
        enqueued_at: Option<i64>,
    ) -> Result<Self> {
        let mut builder = QueuedInput::builder(&parse("context", context)?, arguments::text("text", text)?)
            .priority(parse("priority", priority)?)
            .mode(parse("mode", mode)?);
        macro_rules! set {
            ($($setter:ident: $value:expr,)*) => {$(
                if let Some(value) = $value {
                    builder = builder.$setter(value);
                }
            )*};
        }
        set! {
            key: optional_text("key", key)?,
            uuid: uuid.map(Uuid::from_u128),
            source: optional_text("source", source)?,
            command: is_command,
            metadata_json: metadata.map(|tags| json("metadata", tags)).transpose()?.as_deref(),
            attachments_json: attachments.map(|values| json("attachments", values)).transpose()?.as_deref(),
            ttl: ttl.map(span),
            enqueued_at: enqueued_at.map(date).transpose()?,
            author: optional_text("author", author)?,
            due_at: due_at.map(date).transpose()?,
            delay: delay.map(span),
            coalescing_key: optional_text("coalescing_key", coalescing_key)?,
        }
        if is_command.is_none() {
            builder = builder.detect_command();
        }
        if reject_if_busy {
            builder = builder.reject_if_busy();
        }
        Ok(Self(builder.build()?))
    }

    #[staticmethod]
    fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json).map(Self).map_err(|error| Failure::invalid(error.to_string()))
    }

    fn to_json(&self) -> Result<String> {
        serde_json::to_string(&self.0).map_err(|error| Failure::invalid(error.to_string()))
    }

    #[getter]
    fn uuid(&self) -> u128 {
        self.0.uuid().as_u128()
    }

    #[getter]
    fn context(&self) -> &str {
        self.0.context().as_str()
    }

    #[getter]
    fn text(&self) -> &str {
        self.0.text()
    }

    #[getter]
    fn priority(&self) -> &str {
        self.0.priority().name()
    }

    #[getter]
    fn author(&self) -> Option<&str> {
        self.0.author()
    }

    #[getter]
    fn source(&self) -> Option<&str> {
        self.0.source()
    }

    #[getter]
    fn mode(&self) -> &str {
        self.0.mode().name()
    }

    #[getter]
    fn is_command(&self) -> bool {
        self.0.is_command()
    }

    #[getter]
    fn command_name(&self) -> Option<&str> {
        self.0.command_name()
    }

    #[getter]
    fn metadata(&self) -> &str {
        self.0.metadata_json().map_or("{}", RawValue::get)
    }

    #[getter]
    fn attachments(&self) -> &str {
        self.0.attachments_json().map_or("[]", RawValue::get)
    }

    #[getter]
    fn ttl(&self) -> Option<f64> {
        self.0.ttl().map(|ttl| ttl.as_secs_f64())
    }

    #[getter]
    fn due_at(&self) -> Option<i64> {
        self.0.due_at().map(|time| time.timestamp_millis())
    }

    #[getter]
    fn coalescing_key(&self) -> Option<&str> {
        self.0.coalescing_key()
    }

    #[getter]
    fn enqueued_at(&self) -> i64 {
        self.0.enqueued_at().timestamp_millis()
    }

    #[getter]
    fn sequence(&self) -> Option<u64> {
        self.0.sequence()
    }

    #[getter]
    fn deliveries(&self) -> u32 {
        self.0.deliveries()
    }

    #[getter]
    fn is_repeat(&self) -> bool {
        self.0.is_repeat()
    }
}
