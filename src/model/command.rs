//! What a command looks like.

use std::sync::Arc;

use super::Mode;
use crate::error::{Error, Result};

/// The name of the command that a text starts with: `clear` for `/clear` and `/clear@my_bot`.
pub fn name(text: &str) -> Option<&str> {
    let word = text.strip_prefix('/')?.split(char::is_whitespace).next()?;
    let (name, bot) = word.split_once('@').unwrap_or((word, "_"));
    let is_plain = |part: &str| part.chars().all(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | ':'));
    (name.starts_with(char::is_alphabetic) && is_plain(name) && !bot.is_empty() && is_plain(bot)).then_some(name)
}

/// Whether an input may be a command. Nothing from a sub-agent, and no passive input, ever is.
pub fn is_allowed(source: Option<&str>, mode: Mode) -> bool {
    source.is_none() && mode != Mode::Passive
}

/// The lower-case names of commands that a caller has written with or without their slash.
pub fn names(commands: &[impl AsRef<str>]) -> Result<Arc<[String]>> {
    if commands.is_empty() {
        return Err(Error::Invalid("no command was named".into()));
    }
    let checked = |command: &str| {
        let bare = command.strip_prefix('/').unwrap_or(command);
        let is_name = name(&format!("/{bare}")) == Some(bare);
        is_name
            .then(|| bare.to_lowercase())
            .ok_or_else(|| Error::Invalid(format!("{command:.40?} is not the name of a command")))
    };
    commands.iter().map(|command| checked(command.as_ref())).collect()
}
