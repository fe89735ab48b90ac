//! Metadata and attachments, kept as JSON text.
//!
//! A tree of small values takes up to a hundred times the memory of its text, so the queue checks
//! the text without building one, and parses it only for a caller who asks.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::OnceLock;

use serde::de::{self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) type Metadata = Json<BTreeMap<String, String>>;
pub(crate) type Attachments = Json<Vec<Value>>;

/// The most levels in a new attachment: comfortably under the 128 at which serde_json stops reading.
pub(crate) const MAX_NESTING: usize = 100;

/// JSON on one line that is known to parse as a `T`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Json<T> {
    /// `None` for an empty array or object.
    raw: Option<Box<RawValue>>,
    parsed: OnceLock<T>,
}

impl Metadata {
    pub fn new(text: String) -> serde_json::Result<Self> {
        let mut reader = serde_json::Deserializer::from_str(&text);
        reader.deserialize_map(Tags).and_then(|()| reader.end())?;
        Self::checked(text)
    }
}

impl Attachments {
    /// Each attachment may nest `levels` deep.
    pub fn new(text: String, levels: usize) -> serde_json::Result<Self> {
        let mut reader = serde_json::Deserializer::from_str(&text);
        reader.deserialize_seq(Nesting(levels + 1)).and_then(|()| reader.end())?;
        Self::checked(text)
    }
}

impl<T: DeserializeOwned + Default> Json<T> {
    fn checked(mut text: String) -> serde_json::Result<Self> {
        minify(&mut text);
        let raw = (text.len() > "[]".len()).then(|| RawValue::from_string(text)).transpose()?;
        Ok(Self { raw, parsed: OnceLock::new() })
    }

    pub fn raw(&self) -> Option<&RawValue> {
        self.raw.as_deref()
    }

    /// The text as it is stored, which is none at all for an empty collection.
    pub fn text(&self) -> Option<&str> {
        self.raw().map(RawValue::get)
    }

    /// Parses the text into a new value. The check in `new` rules out an error.
    pub fn parse(&self) -> T {
        self.text().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// As [`parse`](Self::parse), but the value is kept for the next call.
    pub fn parsed(&self) -> &T {
        self.parsed.get_or_init(|| self.parse())
    }
}

/// Removes the whitespace between tokens, so that the text fits on a line of JSON Lines.
fn minify(json: &mut String) {
    let (mut in_string, mut is_escaped) = (false, false);
    json.retain(|c| {
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        in_string || !c.is_ascii_whitespace()
    });
}

/// Adds the members of `more` to `json`. Both are arrays or both are objects, but `json` may be blank.
pub(crate) fn append(json: &mut String, more: &str) {
    let has_members = |json: &str| json.get(1..).is_some_and(|rest| rest.trim_start().len() > 1);
    if !has_members(json) {
        more.clone_into(json);
    } else if has_members(more) {
        json.pop();
        json.extend([",", &more[1..]]);
    }
}

/// Accepts an object of strings, and keeps none of it.
struct Tags;

impl<'de> Visitor<'de> for Tags {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of strings")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        while map.next_entry::<String, String>()?.is_some() {}
        Ok(())
    }
}

/// Accepts what `Value` does, up to this many levels deep, and keeps none of it. `IgnoredAny` would
/// also pass numbers that are out of range and lone surrogates.
#[derive(Clone, Copy)]
pub(crate) struct Nesting(pub usize);

impl Nesting {
    fn inner<E: de::Error>(self) -> Result<Self, E> {
        let too_deep = || E::custom(format_args!("an attachment nests deeper than {MAX_NESTING} levels"));
        self.0.checked_sub(1).map(Self).ok_or_else(too_deep)
    }
}

impl<'de> DeserializeSeed<'de> for Nesting {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?)),*) => { $(fn $method<E>(self $(, _: $value)?) -> Result<(), E> { Ok(()) })* };
}

impl<'de> Visitor<'de> for Nesting {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));
    accept!(visit_i128(i128), visit_u128(u128));

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<(), S::Error> {
        let inner = self.inner()?;
        while items.next_element_seed(inner)?.is_some() {}
        Ok(())
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        let inner = self.inner()?;
        while let Some(key) = map.next_key::<String>()? {
            // `Value` gives this key a meaning of its own, so it would not read the object back.
            if key == "$serde_json::private::RawValue" {
                return Err(de::Error::custom(format_args!("the key {key} is reserved")));
            }
            map.next_value_seed(inner)?;
        }
        Ok(())
    }
}
