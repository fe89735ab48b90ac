//! The `midturn` program. It uses only the library's public API.

mod args;
mod commands;
mod drain;
mod import;
mod json;
mod location;
mod tables;

use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use clap::Parser;

/// Standard output. Whatever stored text goes to a terminal is escaped first.
type Out = BufWriter<io::Stdout>;

fn main() -> ExitCode {
    #[cfg(unix)]
    drain::watchdog::run_if_asked();
    let args = args::Args::parse();
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
    let Err(error) = commands::run(args, &mut out).and_then(|()| Ok(out.flush()?)) else {
        return ExitCode::SUCCESS;
    };
    // As with `midturn list | head`: the reader has all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let _ = out.flush();
    tell(format_args!("midturn: {}", describe(&error)));
    match error.downcast_ref() {
        Some(midturn::Error::QueueFull { .. }) => ExitCode::from(3),
        Some(midturn::Error::ContextBusy(_)) => ExitCode::from(4),
        _ => ExitCode::FAILURE,
    }
}

/// The error and its causes. The library's messages include their own causes, so the chain ends at one.
fn describe(error: &anyhow::Error) -> String {
    let length = error.chain().position(|cause| cause.is::<midturn::Error>()).map_or(usize::MAX, |at| at + 1);
    Vec::from_iter(error.chain().take(length).map(ToString::to_string)).join(": ")
}

/// Writes a line to standard error, which may be closed.
fn tell(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("{}\n", tables::escape(&message.to_string())).as_bytes());
}
