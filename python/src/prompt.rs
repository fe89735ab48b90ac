//! The crate's prompt helpers.

use midturn::prompt::{self, Language, Merged};
use pyo3::prelude::*;

use crate::arguments::{Any, optional_text, parse, text};
use crate::call::Output;
use crate::error::{Result, catching};
use crate::input::{Input, unwrap_all};
use crate::interpreter;

fn fields(merged: Merged) -> impl Output {
    (merged.text, Vec::from_iter(merged.uuids.iter().map(|uuid| uuid.as_u128())), merged.attachments.to_json())
}

#[pyfunction]
pub fn merge(inputs: Vec<Input>, language: Any, marker: Option<Py<PyAny>>) -> Result<impl Output + use<>> {
    let language = parse::<Language>("language", language)?;
    let marker = |seconds| match &marker {
        None => language.marker(seconds),
        Some(marker) => interpreter::enter_or_unwind(|py| {
            Ok(text("the marker's result", marker.call1(py, (seconds,))?.bind(py))?.to_owned())
        }),
    };
    catching(|| Ok(fields(prompt::merge_with(&unwrap_all(inputs), marker))))
}

#[pyfunction]
pub fn reminders(inputs: Vec<Input>) -> impl Output {
    fields(prompt::reminders(&unwrap_all(inputs)))
}

#[pyfunction]
pub fn reminder(input: &Input, key: Option<Any>) -> Result<String> {
    Ok(match optional_text("key", key)? {
        Some(key) => prompt::reminder_with_key(key, &input.0)?,
        None => prompt::reminder(&input.0),
    })
}

#[pyfunction]
pub fn marker(seconds: u64, language: Any) -> Result<String> {
    Ok(parse::<Language>("language", language)?.marker(seconds))
}

#[pyfunction]
pub fn guidance(language: Any) -> Result<&'static str> {
    Ok(parse::<Language>("language", language)?.guidance())
}
