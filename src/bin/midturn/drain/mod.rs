//! `midturn drain`: claim, deliver, and only then ack.

#[cfg_attr(windows, path = "group_windows.rs")]
mod group;
mod shutdown;
#[cfg(unix)]
mod terminal;
#[cfg(unix)]
pub mod watchdog;

use std::collections::HashMap;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{slice, thread};

use anyhow::{Context, Result, anyhow, bail};
use midturn::prompt::{self, Attachments};
use midturn::{Claim, Filter, MessageQueueManager, QueuedInput};

use self::group::Group;
use self::shutdown::Shutdown;
use crate::args::Drain;
use crate::{describe, json, tables, tell};

/// How often a wait that no signal can interrupt looks for a shutdown.
const TICK: Duration = Duration::from_millis(200);

/// `EX_DATAERR` of sysexits.h, by which a command says that the batch will never work.
const BAD_INPUT: i32 = 65;

pub fn run(queue: MessageQueueManager, arguments: Drain) -> Result<()> {
    let shutdown = Shutdown::listen()?;
    let result = drain(&queue, &Arc::new(arguments), &shutdown);
    // Dying by a signal runs no destructors, so the queue is closed first.
    drop(queue);
    if shutdown.signal().is_some() {
        let _ = result.as_ref().inspect_err(|error| tell(format_args!("midturn: {}", describe(error))));
        shutdown.exit();
    }
    result
}

/// An early return drops the claim, which releases it without a failure.
fn drain(queue: &MessageQueueManager, arguments: &Arc<Drain>, shutdown: &Shutdown) -> Result<()> {
    let Some(claim) = wait_for_batch(queue, arguments, shutdown)? else { return Ok(()) };
    if (arguments.merge.is_some() || arguments.reminder)
        && !arguments.json
        && let Some(input) = claim.inputs().iter().find(|input| input.attachments_json().is_some())
    {
        bail!("input {} has attachments, which text cannot carry, so the batch stays queued; add --json", input.uuid());
    }
    if arguments.command.is_empty() { print(claim, arguments, shutdown) } else { pipe(claim, arguments, shutdown) }
}

/// `None` on a time-out or a shutdown.
fn wait_for_batch(queue: &MessageQueueManager, arguments: &Drain, shutdown: &Shutdown) -> Result<Option<Claim>> {
    let filter = Filter::context(&arguments.context.id).limit(arguments.limit.unwrap_or(usize::MAX));
    let start = Instant::now();
    loop {
        let left = arguments.wait.unwrap_or_default().saturating_sub(start.elapsed());
        let claim = queue.wait_and_claim(&filter, arguments.max_priority, left.min(TICK))?;
        if shutdown.signal().is_some() {
            return Ok(None);
        } else if !claim.is_empty() {
            return Ok(Some(claim));
        } else if left <= TICK || arguments.limit == Some(0) {
            return Ok(None);
        }
    }
}

fn write(out: impl Write, inputs: &[QueuedInput], arguments: &Drain, is_terminal: bool) -> Result<()> {
    let out = &mut BufWriter::with_capacity(1 << 16, out);
    let mut message = |text: &str, uuids: &[_], attachments: &Attachments| match (arguments.json, is_terminal) {
        (true, _) => json::message(out, text, uuids, attachments),
        (false, true) => Ok(text.lines().try_for_each(|line| writeln!(out, "{}", tables::escape(line)))?),
        (false, false) => Ok(writeln!(out, "{text}")?),
    };
    if let Some(language) = arguments.merge {
        let merged = prompt::merge_with(inputs, |seconds| language.marker(seconds));
        message(&merged.text, &merged.uuids, &merged.attachments)?;
    } else if arguments.reminder {
        let by_uuid = HashMap::<_, _>::from_iter(inputs.iter().map(|input| (input.uuid(), input)));
        let order = prompt::reminders(inputs).uuids;
        for input in order.iter().map(|uuid| by_uuid[uuid]) {
            message(&prompt::reminder(input), &[input.uuid()], &Attachments::of(slice::from_ref(input)))?;
        }
    } else if arguments.json || !arguments.command.is_empty() {
        inputs.iter().try_for_each(|input| json::claimed(out, input))?;
    } else {
        tables::batch(out, inputs)?;
    }
    Ok(out.flush()?)
}

/// Writes from another thread, since a reader that has stalled must not hold up a shutdown.
fn print(claim: Claim, arguments: &Arc<Drain>, shutdown: &Shutdown) -> Result<()> {
    let (inputs, arguments, (sender, outcome)) = (claim.inputs().to_vec(), arguments.clone(), mpsc::channel());
    thread::Builder::new().spawn(move || {
        let written = write_to_stdout(&inputs, &arguments);
        drop(inputs);
        sender.send(written)
    })?;
    while shutdown.signal().is_none() {
        let written = match outcome.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) => continue,
            written => written?,
        };
        // A new error, so that a closed pipe is a failure here.
        written.map_err(|error| anyhow!("cannot write the batch, so it stays queued: {error}"))?;
        return Ok(claim.ack()?);
    }
    Ok(claim.release()?)
}

/// Unless the batch is acked, the command's processes end before anyone else can be given it.
fn pipe(claim: Claim, arguments: &Arc<Drain>, shutdown: &Shutdown) -> Result<()> {
    let name = arguments.command[0].display();
    let mut command = Command::new(&arguments.command[0]);
    let (mut group, stdin) = Group::spawn(command.args(&arguments.command[1..]).stdin(Stdio::piped()), shutdown)
        .with_context(|| format!("cannot run {name}, so the batch stays queued"))?;
    let (inputs, shared) = (claim.inputs().to_vec(), arguments.clone());
    // The only failure is a command that stops reading, and its exit code speaks for that.
    thread::Builder::new().spawn(move || stdin.map(|stdin| write(stdin, &inputs, &shared, false)))?;

    let status = group.wait();
    if status.is_some_and(|status| status.success()) && shutdown.signal().is_none() {
        claim.ack()?;
        group.disown();
        return Ok(());
    }
    group.end(arguments.grace);
    match status.filter(|_| shutdown.signal().is_none()) {
        None => Ok(claim.release()?),
        Some(status) => {
            let reason = format!("{name} failed ({status})");
            match status.code() {
                Some(BAD_INPUT) => claim.abandon(&reason)?,
                Some(_) => claim.fail(&reason)?,
                None => claim.report_crash(&reason)?,
            }
            bail!(
                "{reason}, so the batch {}",
                if status.code() == Some(BAD_INPUT) { "is dead" } else { "was not acked" }
            )
        }
    }
}

/// An ack survives a power cut, so a batch that was redirected to a file must too.
fn write_to_stdout(inputs: &[QueuedInput], arguments: &Drain) -> Result<()> {
    if io::stdout().is_terminal() {
        return write(io::stdout(), inputs, arguments, true);
    }
    // `Stdout` would report success for a descriptor that cannot be written.
    #[cfg(unix)]
    let output = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
    #[cfg(windows)]
    let output = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned()?;
    let output = std::fs::File::from(output);
    write(&output, inputs, arguments, false)?;
    if output.metadata().is_ok_and(|metadata| metadata.is_file()) { Ok(output.sync_data()?) } else { Ok(()) }
}
