//! `midturn drain`: claim, deliver, and only then ack.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use midturn::{Claim, Filter, MessageQueueManager, QueuedInput, prompt};

use crate::args::Drain;
use crate::{Out, json, tables};

pub fn run(queue: &MessageQueueManager, arguments: &Drain, out: &mut Out) -> Result<()> {
    let filter = Filter::context(&arguments.context.id).limit(arguments.limit.unwrap_or(usize::MAX));
    let claim = queue.wait_and_claim(&filter, arguments.max_priority, arguments.wait.unwrap_or_default())?;
    if claim.is_empty() {
        return Ok(());
    }
    if !arguments.command.is_empty() {
        return pipe(claim, arguments);
    }
    write(out, claim.inputs(), arguments, io::stdout().is_terminal())
        .and_then(|()| Ok(out.flush().and_then(|()| sync_if_file())?))
        // A new error, so that a closed pipe is a failure here.
        .map_err(|error| anyhow!("cannot write the batch, so it stays queued: {error}"))?;
    Ok(claim.ack()?)
}

fn write(out: &mut impl Write, inputs: &[QueuedInput], arguments: &Drain, is_terminal: bool) -> Result<()> {
    let mut message = |text: String| match is_terminal {
        true => text.lines().try_for_each(|line| writeln!(out, "{}", tables::escape(line))),
        false => writeln!(out, "{text}"),
    };
    if arguments.merge {
        Ok(message(prompt::merge(inputs).text)?)
    } else if arguments.reminder {
        Ok(inputs.iter().map(prompt::reminder).try_for_each(message)?)
    } else if arguments.json || !arguments.command.is_empty() {
        inputs.iter().try_for_each(|input| json::claimed(out, input))
    } else {
        tables::batch(out, inputs)
    }
}

fn pipe(claim: Claim, arguments: &Drain) -> Result<()> {
    let name = arguments.command[0].display();
    let mut command = Command::new(&arguments.command[0]);
    #[cfg(target_os = "linux")]
    end_with_this_process(&mut command);
    let mut child = (command.args(&arguments.command[1..]).stdin(Stdio::piped()).spawn())
        .with_context(|| format!("cannot run {name}, so the batch stays queued"))?;
    if let Some(stdin) = child.stdin.take() {
        // The only failure is a command that stops reading, and its exit code speaks for that.
        let _ = write(&mut BufWriter::new(stdin), claim.inputs(), arguments, false);
    }
    let status = child.wait()?;
    if !status.success() {
        let reason = format!("{name} failed ({status})");
        claim.fail(&reason)?;
        bail!("{reason}, so the batch was not acked");
    }
    Ok(claim.ack()?)
}

/// The claim is free the moment this process dies, so the command must not go on working on it.
#[cfg(target_os = "linux")]
fn end_with_this_process(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    use rustix::process::{Signal, set_parent_process_death_signal};

    // SAFETY: between fork and exec this makes one system call, and neither locks nor allocates.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
}

/// An ack survives a power cut, so a batch that was redirected to a file must too.
fn sync_if_file() -> io::Result<()> {
    #[cfg(unix)]
    let output = std::os::fd::AsFd::as_fd(&io::stdout()).try_clone_to_owned()?;
    #[cfg(windows)]
    let output = std::os::windows::io::AsHandle::as_handle(&io::stdout()).try_clone_to_owned()?;
    let output = std::fs::File::from(output);
    if output.metadata().is_ok_and(|metadata| metadata.is_file()) { output.sync_data() } else { Ok(()) }
}
