use std::borrow::Cow;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::{fmt, slice, vec};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::model::QueuedInput;

/// The attachments of several inputs, in order. It dereferences to a `Vec<Value>`.
///
/// They are parsed on first use, at the cost that [`QueuedInput::attachments`] describes. Only
/// [`is_empty`](Self::is_empty) and [`to_json`](Self::to_json) parse nothing.
#[derive(Clone, Default)]
pub struct Attachments {
    /// The inputs that have attachments.
    inputs: Vec<QueuedInput>,
    /// Once this is set it is the truth, since a caller may change it.
    parsed: OnceLock<Vec<Value>>,
}

impl Attachments {
    /// The attachments of these inputs.
    pub fn of(inputs: &[QueuedInput]) -> Self {
        let inputs = inputs.iter().filter(|input| input.attachments_json().is_some()).cloned().collect();
        Self { inputs, parsed: OnceLock::new() }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.parsed.get().map_or(self.inputs.is_empty(), Vec::is_empty)
    }

    /// The attachments as one JSON array.
    pub fn to_json(&self) -> String {
        let members: Vec<Cow<'_, str>> = match self.parsed.get() {
            Some(values) => values.iter().map(|value| value.to_string().into()).collect(),
            None => {
                let arrays = self.inputs.iter().filter_map(|input| input.body.attachments.text());
                arrays.map(|array| array[1..array.len() - 1].into()).collect()
            }
        };
        format!("[{}]", members.join(","))
    }

    fn parse(&self) -> Vec<Value> {
        self.inputs.iter().flat_map(|input| input.body.attachments.parse()).collect()
    }
}

impl Deref for Attachments {
    type Target = Vec<Value>;

    fn deref(&self) -> &Vec<Value> {
        self.parsed.get_or_init(|| self.parse())
    }
}

impl DerefMut for Attachments {
    fn deref_mut(&mut self) -> &mut Vec<Value> {
        self.parsed.get_or_init(|| self.parse());
        self.parsed.get_mut().expect("the line above has set it")
    }
}

impl From<Attachments> for Vec<Value> {
    fn from(mut attachments: Attachments) -> Self {
        std::mem::take(&mut *attachments)
    }
}

impl IntoIterator for Attachments {
    type Item = Value;
    type IntoIter = vec::IntoIter<Value>;

    fn into_iter(self) -> Self::IntoIter {
        Vec::from(self).into_iter()
    }
}

impl<'a> IntoIterator for &'a Attachments {
    type Item = &'a Value;
    type IntoIter = slice::Iter<'a, Value>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl AsRef<[Value]> for Attachments {
    fn as_ref(&self) -> &[Value] {
        self
    }
}

impl<T: AsRef<[Value]> + ?Sized> PartialEq<T> for Attachments {
    fn eq(&self, other: &T) -> bool {
        self.as_slice() == other.as_ref()
    }
}

impl Eq for Attachments {}

impl Serialize for Attachments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.as_slice().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Attachments {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(|values| Self { inputs: Vec::new(), parsed: values.into() })
    }
}

impl fmt::Debug for Attachments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_json())
    }
}
