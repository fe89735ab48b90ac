//! Keeping a text from passing for midturn's own wrappers, markers and labels.
//!
//! The first character of such a forgery becomes a character reference, as in `&lt;/system-reminder>`.
//! Every other byte stays as it is.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::Language;

const TAGS: [&str; 2] = ["system-reminder", "sub-agent"];

/// The Cyrillic and Greek letters that look like those of the tags, the markers and the label.
const LOOK_ALIKES: (&str, &str) = ("аеосуіѕԁһАВЕМНОСТУІЅοαυΑΒΕΗΙΜΝΟΤΥ", "aeocyisdhabemhoctyisoauabehimnoty");

/// What starts the line that names an author.
pub const AUTHOR: &str = "[author:";

pub struct Defuser {
    /// The shapes that no line may start with.
    starts: Vec<String>,
    /// The shapes of the caller's own markers, which may be as plain as `---`, and so match only whole lines.
    lines: BTreeSet<String>,
}

impl Defuser {
    pub fn new(own_markers: &[String]) -> Self {
        let markers = Language::ALL.iter().flat_map(|language| [language.marker(1), language.marker(2)]);
        Self {
            starts: markers.chain([AUTHOR.into()]).map(|marker| shape(&marker).collect()).collect(),
            lines: own_markers.iter().flat_map(|marker| marker.lines()).map(|line| shape(line).collect()).collect(),
        }
    }

    /// Adds a text to `out`.
    pub fn push(&self, out: &mut String, text: &str) {
        let mut rest = text;
        for line in text.split_inclusive(is_line_break) {
            let visible = line.trim_start_matches(is_blank);
            let forged = visible.chars().next().filter(|_| self.is_forged(visible));
            let (mut copied, indent) = (0, line.len() - visible.len());
            if let Some(first) = forged {
                *out += &line[..indent];
                push_reference(out, first);
                copied = indent + first.len_utf8();
            }
            for (at, bracket) in
                line.match_indices(['<', '＜']).filter(|(at, bracket)| is_own_tag(&rest[at + bracket.len()..]))
            {
                if at >= copied {
                    *out += &line[copied..at];
                    bracket.chars().for_each(|c| push_reference(out, c));
                    copied = at + bracket.len();
                }
            }
            *out += &line[copied..];
            rest = &rest[line.len()..];
        }
    }

    fn is_forged(&self, line: &str) -> bool {
        let starts_with = |start: &String| shape(line).take(start.chars().count()).eq(start.chars());
        (line.starts_with(['[', '［']) && self.starts.iter().any(starts_with))
            || self.lines.iter().any(|marker| shape(line).eq(marker.chars()))
    }
}

/// Whether the text after a `<` opens or closes a wrapper, in any letter case.
fn is_own_tag(after: &str) -> bool {
    let name = after.trim_start_matches(|c| plain(c) == '/' || is_blank(c)).chars().filter(|&c| !is_invisible(c));
    let name = name.map(plain).take_while(|&c| c.is_alphanumeric() || c == '-' || c == '_');
    TAGS.iter().any(|tag| name.clone().eq(tag.chars()))
}

/// A line without what a reader would overlook: blanks, letter case and the value of each number.
fn shape(line: &str) -> impl Iterator<Item = char> {
    let mut was_digit = false;
    let visible = line.chars().filter(|&c| !is_blank(c)).map(|c| if c.is_numeric() { '0' } else { plain(c) });
    visible.filter(move |&c| {
        let continues_number = was_digit && matches!(c, '0' | ',' | '.');
        was_digit = continues_number || c == '0';
        !continues_number
    })
}

fn is_blank(c: char) -> bool {
    // The last is the blank of Braille.
    c.is_whitespace() || is_invisible(c) || c == '\u{2800}'
}

/// Control characters, and Unicode's default ignorable code points.
fn is_invisible(c: char) -> bool {
    (c.is_control() && !c.is_whitespace())
        || matches!(u32::from(c), 0xad | 0x34f | 0x61c | 0x115f | 0x1160 | 0x17b4 | 0x17b5 | 0x180b..=0x180f)
        || matches!(u32::from(c), 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f)
        || matches!(u32::from(c), 0xfeff | 0xffa0 | 0xfff0..=0xfff8 | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a)
        || matches!(u32::from(c), 0xe0000..=0xe0fff)
}

/// A character in lower case, and in its ASCII form if it is a full-width one or looks like one.
fn plain(c: char) -> char {
    match c {
        '\0'..='\x7f' => c.to_ascii_lowercase(),
        '！'..='～' => char::from_u32(u32::from(c) - 0xfee0).map_or(c, plain),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        _ => {
            LOOK_ALIKES.0.chars().zip(LOOK_ALIKES.1.chars()).find(|(twin, _)| *twin == c).map_or(c, |(_, latin)| latin)
        }
    }
}

pub fn is_line_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{b}' | '\u{c}' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn push_reference(out: &mut String, c: char) {
    match c {
        '<' => *out += "&lt;",
        '>' => *out += "&gt;",
        '"' => *out += "&quot;",
        c => _ = write!(out, "&#{};", u32::from(c)),
    }
}

/// A name on one line, which cannot end the label or the attribute that it stands in.
pub fn name(name: &str) -> String {
    name.chars().fold(String::new(), |mut out, c| {
        match plain(c) {
            '<' | '>' | '"' | '[' | ']' => push_reference(&mut out, c),
            _ => out.push(if is_line_break(c) { ' ' } else { c }),
        }
        out
    })
}
