//! `midturn watch`: follow the log of events.
//!
//! It holds nothing in the queue, so a signal needs no handler and simply ends it.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use midturn::MessageQueueManager;

use crate::args::Watch;
use crate::{Out, json, tables};

pub fn run(queue: &MessageQueueManager, arguments: &Watch, out: &mut Out) -> Result<()> {
    let (contexts, present) = (arguments.contexts(), queue.event_cursor()?);
    let mut cursor = arguments.from.unwrap_or(present);
    let timeout = if arguments.no_wait { Duration::ZERO } else { Duration::MAX };
    #[cfg(unix)]
    if !arguments.no_wait {
        std::thread::Builder::new().spawn(exit_when_the_reader_leaves)?;
    }
    loop {
        let events = queue.follow(&contexts, &mut cursor, timeout)?;
        for event in &events {
            if arguments.json { json::event(out, event)? } else { tables::event(out, event)? }
        }
        out.flush()?;
        // The log of a busy queue has no end, so the events that were there at the start are the limit.
        if arguments.no_wait && (events.is_empty() || cursor >= present) {
            return Ok(());
        }
    }
}

/// Without this, `midturn watch | head -1` would stay until another event came.
#[cfg(unix)]
fn exit_when_the_reader_leaves() {
    let mut output = libc::pollfd { fd: libc::STDOUT_FILENO, events: 0, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`, which outlives the call.
    unsafe { libc::poll(&mut output, 1, -1) };
    if output.revents & (libc::POLLERR | libc::POLLHUP) != 0 {
        std::process::exit(0);
    }
}
