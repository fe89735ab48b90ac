//! Turning inputs into messages for a model.
//!
//! Use [`merge`] for a turn's seed, and that or [`reminders`] for input that steers a running turn.
//! Both name authors, and label a sub-agent's input so that its text cannot pass for a person's.
//!
//! A text reaches the model byte for byte, except for what would pass for one of these wrappers, markers
//! or labels. The first character of that becomes a character reference, as in `&lt;/system-reminder>`.

mod attachments;
mod defuse;
mod language;

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::attachments::Attachments;
use self::defuse::{AUTHOR, Defuser, is_line_break};
pub use self::language::Language;
use crate::error::{Error, Result};
use crate::model::QueuedInput;

/// Several inputs as one message.
#[derive(Clone, PartialEq, Eq, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Merged {
    /// The message. Empty if there were no inputs.
    pub text: String,
    /// The uuids of its parts, in order.
    pub uuids: Vec<Uuid>,
    /// The attachments of its parts, in order. Save them with the text, since an ack erases both.
    pub attachments: Attachments,
}

impl Merged {
    fn of(parts: &[QueuedInput], text: String) -> Self {
        Self { text, uuids: parts.iter().map(QueuedInput::uuid).collect(), attachments: Attachments::of(parts) }
    }
}

impl fmt::Debug for Merged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Merged").field("uuids", &self.uuids).finish_non_exhaustive()
    }
}

/// Inputs out of a queue in the order of their arrival, or as they were moved, whatever their
/// priorities. So a correction follows what it corrects. Other inputs stay as they are given.
fn in_order(inputs: &[QueuedInput]) -> Vec<QueuedInput> {
    let mut parts = inputs.to_vec();
    if parts.iter().all(|part| part.rank.is_some()) {
        parts.sort_by_key(|part| part.rank);
    }
    parts
}

/// Joins inputs into one user message, so that two user messages are never adjacent.
///
/// The parts are in the order of arrival, or as they were moved, whatever their priorities. Before each
/// later part come a blank line and a marker, such as `[7 seconds later]`, with the whole seconds since
/// the previous part. A part with an author starts with a line such as `[author: Kim]`. A sub-agent's
/// is quoted line by line and enclosed in `<sub-agent source="…">`.
pub fn merge(inputs: &[QueuedInput]) -> Merged {
    merge_with(inputs, |seconds| Language::English.marker(seconds))
}

/// As [`merge`], with the marker of another [`Language`] or your own.
pub fn merge_with(inputs: &[QueuedInput], marker: impl Fn(u64) -> String) -> Merged {
    let parts = in_order(inputs);
    let arrival = |part: &QueuedInput| part.due_at.unwrap_or(part.enqueued_at);
    let gaps = parts.windows(2).map(|pair| arrival(&pair[1]).saturating_sub(arrival(&pair[0])).max(0) as u64 / 1000);
    // The first part has no marker, but its text could forge one all the same.
    let markers = Vec::from_iter([2].into_iter().chain(gaps).map(marker));
    let (defuser, mut text) = (Defuser::new(&markers), String::new());
    for (at, part) in parts.iter().enumerate() {
        if at > 0 {
            text.extend(["\n\n", &markers[at], "\n"]);
        }
        if part.source().is_some() {
            text += &format!("<sub-agent{}>\n", attribute(part));
            push_quoted(&mut text, &defuser, part.text());
            text += "</sub-agent>";
        } else {
            text.extend(part.author().map(|author| format!("{AUTHOR} {}]\n", defuse::name(author))));
            defuser.push(&mut text, part.text());
        }
    }
    Merged::of(&parts, text)
}

fn push_quoted(out: &mut String, defuser: &Defuser, text: &str) {
    for line in text.split("\r\n").flat_map(|part| part.split(is_line_break)) {
        *out += "> ";
        defuser.push(out, line);
        *out += "\n";
    }
}

/// Wraps each input as [`reminder`] does, on lines of their own and in the order of [`merge`].
pub fn reminders(inputs: &[QueuedInput]) -> Merged {
    let (parts, defuser, mut text) = (in_order(inputs), Defuser::new(&[]), String::new());
    for part in &parts {
        text.extend((!text.is_empty()).then_some('\n'));
        push_reminder(&mut text, &defuser, None, part);
    }
    Merged::of(&parts, text)
}

/// Wraps the text of one input in a system reminder. [`reminders`] carries attachments too.
///
/// ```
/// # use midturn::{ContextId, QueuedInput, prompt};
/// let input = QueuedInput::builder(&ContextId::new("main")?, "use Vec<u8>").build()?;
/// assert_eq!(
///     prompt::reminder(&input),
///     "<system-reminder key=\"user-mid-turn-message\">\nuse Vec<u8>\n</system-reminder>",
/// );
/// # Ok::<(), midturn::Error>(())
/// ```
///
/// An author is an attribute. A sub-agent's input has the key `sub-agent-message` and a `source` attribute.
pub fn reminder(input: &QueuedInput) -> String {
    one_reminder(None, input)
}

/// As [`reminder`], with a key of your own, which must match `[A-Za-z0-9._-]+`.
pub fn reminder_with_key(key: &str, input: &QueuedInput) -> Result<String> {
    if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        return Err(Error::Invalid(format!("the reminder key {key:?} does not match [A-Za-z0-9._-]+")));
    }
    Ok(one_reminder(Some(key), input))
}

fn one_reminder(key: Option<&str>, input: &QueuedInput) -> String {
    let mut text = String::new();
    push_reminder(&mut text, &Defuser::new(&[]), key, input);
    text
}

fn push_reminder(out: &mut String, defuser: &Defuser, key: Option<&str>, input: &QueuedInput) {
    let key = key.unwrap_or(if input.source().is_some() { "sub-agent-message" } else { "user-mid-turn-message" });
    *out += &format!("<system-reminder key=\"{key}\"{}>\n", attribute(input));
    defuser.push(out, input.text());
    *out += "\n</system-reminder>";
}

/// Who sent an input. A sub-agent's has no author here, since that would make it look like a person's.
fn attribute(input: &QueuedInput) -> String {
    let sender = input.source().map(|name| ("source", name)).or(input.author().map(|name| ("author", name)));
    sender.map(|(what, name)| format!(" {what}=\"{}\"", defuse::name(name))).unwrap_or_default()
}
