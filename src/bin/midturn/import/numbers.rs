//! Numbers where the queue keeps text. They are never parsed, so no digit is lost.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail};
use serde::de::{self, Deserializer, MapAccess};
use serde_json::value::RawValue;

fn is_number(json: &str) -> bool {
    json.starts_with(|c: char| c == '-' || c.is_ascii_digit())
}

/// A string, or the digits of an integer. An id such as `1.0` or `1e3` has been through floating point, which may
/// have changed it, and it would not match `1` or `1000`.
pub fn id(name: &str, value: Option<&RawValue>) -> Result<Option<String>> {
    let text = |json: &str| match json {
        _ if json.starts_with('"') => serde_json::from_str(json).with_context(|| format!("bad {name}")),
        _ if !is_number(json) => bail!("{name} must be a string or an integer, not {json:.40}"),
        _ if json.contains(['.', 'e', 'E']) => {
            bail!("{name} {json:.40} is in floating point, which can round an id; write it as an integer or a string")
        }
        _ => Ok(json.into()),
    };
    value.map(|value| text(value.get())).transpose()
}

/// Turns each number among an object's values into a string, just as it is written.
pub fn quote_values(metadata: &RawValue) -> Result<Cow<'_, RawValue>> {
    // The builder refuses anything else, without quoting it.
    if !metadata.get().starts_with('{') {
        return Ok(Cow::Borrowed(metadata));
    }
    let quoted = serde_json::Deserializer::from_str(metadata.get()).deserialize_map(Quoter)??;
    Ok(Cow::Owned(RawValue::from_string(quoted)?))
}

/// Copies an object a member at a time, since a map of many small tags takes far more memory than its text.
struct Quoter;

impl<'de> de::Visitor<'de> for Quoter {
    type Value = Result<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let (mut object, mut refusal) = (String::from("{"), None);
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let (key, value) = (key.get(), value.get());
            if !is_number(value) && !value.starts_with('"') {
                refusal
                    .get_or_insert_with(|| anyhow!("metadata {key:.40} must be a string or a number, not {value:.40}"));
            }
            let (comma, quote) = (if object.len() > 1 { "," } else { "" }, if is_number(value) { "\"" } else { "" });
            object.extend([comma, key, ":", quote, value, quote]);
        }
        Ok(refusal.map_or(Ok(object + "}"), Err))
    }
}
