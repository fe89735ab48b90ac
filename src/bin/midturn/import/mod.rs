//! `midturn import`: check the whole file, and only then take the write lock and read it again to store it.

mod decode;
mod line;
mod numbers;
mod order;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use midturn::{Error, MessageQueueManager, QueuedInput};

use self::decode::Decoded;
use self::line::Line;
use self::order::Survey;
use crate::tables::count;
use crate::{Out, describe};

/// JSON can take six bytes for one, so the largest input fits.
const LONGEST_LINE: usize = 7 * QueuedInput::MAX_BYTES;
const BUFFER: usize = 1 << 16;

pub fn run(path: &Path, open: impl FnOnce() -> midturn::Result<MessageQueueManager>, out: &mut Out) -> Result<()> {
    let mut survey = Survey::default();
    let mut file = check(path, &mut survey)?;
    // Whatever is appended from here on has not been checked, and is left out.
    let length = file.stream_position()?;
    let bar = progress("storing", Some(length * survey.passes().len() as u64))?;
    let file = &file;
    let checked = survey.in_order(move || {
        let pass = Pass { file, position: 0 }.take(length);
        inputs(bar.wrap_read(pass)).map(|next| next.map(|(_, line)| line))
    });
    let checked = checked.map(|next| next.map_err(|error| Error::Invalid(describe(&error))));
    let imported = open()?.import(checked).map_err(|error| match line_of(&error, file) {
        Some(number) => anyhow!(error).context(format!("line {number}")),
        None => anyhow!(error),
    })?;

    write!(out, "imported {}", count(imported.stored))?;
    if imported.duplicates > 0 {
        write!(out, "; {} already stored", imported.duplicates)?;
    }
    Ok(writeln!(out)?)
}

/// Checks every line, and gives a file of them with its cursor at their end.
fn check(path: &Path, survey: &mut Survey) -> Result<File> {
    let mut read_all = |source: &mut dyn Read, length| {
        inputs(progress("checking", length)?.wrap_read(source))
            .try_for_each(|next| next.map(|(_, line)| survey.add(&line)))
    };
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let mut file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            bail!("cannot read {}: it is a folder", path.display());
        } else if metadata.is_file() {
            return read_all(&mut file, Some(metadata.len())).map(|()| file);
        }
        Box::new(file)
    };
    let mut spooled = Spooled { source, copy: tempfile::tempfile().map_err(Spooled::cannot_copy)? };
    read_all(&mut spooled, None).map(|()| spooled.copy)
}

/// A source that can be read only once, such as a pipe, and a copy of what has been read from it.
struct Spooled {
    source: Box<dyn Read>,
    copy: File,
}

impl Spooled {
    fn cannot_copy(error: io::Error) -> io::Error {
        io::Error::other(format!("cannot keep a copy of the input in {}: {error}", std::env::temp_dir().display()))
    }
}

impl Read for Spooled {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        self.copy.write_all(&buffer[..length]).map_err(Self::cannot_copy)?;
        Ok(length)
    }
}

/// A reader of a file with a position of its own, so that several can read it side by side.
struct Pass<'a> {
    file: &'a File,
    position: u64,
}

impl Read for Pass<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.position))?;
        let length = self.file.read(buffer)?;
        self.position += length as u64;
        Ok(length)
    }
}

/// A bar that draws only on a terminal, and is cleared when it is dropped.
fn progress(verb: &str, length: Option<u64>) -> Result<ProgressBar> {
    let template = if length.is_some() { "{wide_bar} {bytes}/{total_bytes}" } else { "{spinner} {bytes}" };
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new).with_finish(ProgressFinish::AndClear);
    Ok(bar.with_style(ProgressStyle::with_template(&format!("{verb} {template}"))?))
}

/// Each input, with the number of its line.
fn inputs(source: impl Read) -> impl Iterator<Item = Result<(u64, Line)>> {
    let mut reader = BufReader::with_capacity(BUFFER, Decoded::new(BufReader::with_capacity(BUFFER, source)));
    let mut next_line = move || {
        let mut line = Vec::new();
        if reader.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line)? > LONGEST_LINE {
            bail!(Error::TooLarge { what: "input", limit: QueuedInput::MAX_BYTES });
        }
        Ok((!line.is_empty()).then_some(String::from_utf8(line)?))
    };
    (1..).zip(std::iter::from_fn(move || next_line().transpose())).filter_map(|(number, text)| {
        let input = text.and_then(|text| line::parse(&text)).with_context(|| format!("line {number}"));
        Some(input.transpose()?.map(|input| (number, input)))
    })
}

/// Finds the line that the queue refused, if the error is about one.
fn line_of(error: &Error, mut file: &File) -> Option<u64> {
    let Error::UuidInUse { uuid, context } = error else { return None };
    file.rewind().ok()?;
    let mut inputs = inputs(file).map_while(Result::ok);
    inputs.find(|(_, Line { input, .. })| input.uuid() == *uuid && input.context() != context).map(|(number, _)| number)
}
