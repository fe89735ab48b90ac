//! Parsers for the values of options.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use midturn::prompt::Language;
use midturn::{EventCursor, Mode, Priority, State};

/// Named, because clap gives `Option<Option<T>>` a meaning of its own.
pub type OrOff<T> = Option<T>;

const LANGUAGE_CODES: [(&str, Language); 2] = [("en", Language::English), ("ko", Language::Korean)];

pub fn or_off<T, E>(text: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<OrOff<T>, E> {
    if text.eq_ignore_ascii_case("off") { Ok(None) } else { parse(text).map(Some) }
}

/// Elsewhere `-` is standard input, so here it would be a surprising name for a file.
pub fn file() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| if path.as_os_str() == "-" { Err("it must be a file") } else { Ok(path) })
}

pub fn tag(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

/// Lists the names in help and completions, and parses with the library.
pub fn one_of<T>(names: impl Into<PossibleValuesParser>) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err = midturn::Error> + Clone + Send + Sync + 'static,
{
    names.into().try_map(|name| name.parse())
}

pub fn priorities() -> impl TypedValueParser<Value = Priority> {
    one_of(Priority::ALL.map(Priority::name))
}

pub fn states() -> impl TypedValueParser<Value = State> {
    one_of(State::ALL.iter().map(|state| state.name()))
}

pub fn modes() -> impl TypedValueParser<Value = Mode> {
    one_of(Mode::ALL.iter().map(|mode| mode.name()))
}

/// Takes a language's name or its ISO 639-1 code.
pub fn languages() -> impl TypedValueParser<Value = Language> {
    let names = Language::ALL.iter().map(|language| language.name()).chain(LANGUAGE_CODES.map(|(code, _)| code));
    PossibleValuesParser::new(names).try_map(|name| {
        let by_code = LANGUAGE_CODES.into_iter().find(|(code, _)| code.eq_ignore_ascii_case(&name));
        by_code.map_or_else(|| name.parse(), |(_, language)| Ok(language))
    })
}

/// A time without an offset is refused, since a guess at its zone could be hours out.
pub fn time(text: &str) -> Result<DateTime<Utc>, &'static str> {
    text.parse()
        .map_err(|_| "expected an RFC 3339 time, with seconds and with Z or an offset, such as 2030-01-31T09:00:00Z")
}

pub fn cursor(text: &str) -> midturn::Result<EventCursor> {
    if text.eq_ignore_ascii_case("start") { Ok(EventCursor::START) } else { text.parse() }
}
