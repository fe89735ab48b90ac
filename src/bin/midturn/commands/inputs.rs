//! The commands that store, find or change one input.

use std::io::{self, Read, Write};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use midturn::{Edit, Error, InputBuilder, MessageQueueManager, Mode, Position, QueuedInput, Record, State};

use crate::args::{self, Enqueue, InputId};
use crate::{Out, json, tables, tell};

/// The input is checked before the queue is opened, so that a bad one creates no file.
pub fn enqueue(
    arguments: Enqueue,
    open: impl FnOnce() -> midturn::Result<MessageQueueManager>,
    out: &mut Out,
) -> Result<()> {
    let (as_json, input) = (arguments.json, input(arguments)?);
    let receipt = open()?.enqueue(input)?;
    if as_json {
        return json::receipt(out, &receipt);
    }
    if receipt.is_duplicate() {
        tell(format_args!("already stored; the first copy is {}", receipt.state()));
    }
    Ok(writeln!(out, "{}", receipt.uuid())?)
}

fn input(arguments: Enqueue) -> Result<QueuedInput> {
    ensure!(!arguments.command || arguments.mode != Mode::Passive, "a passive input cannot be a command");
    let mut input = QueuedInput::builder(&arguments.context.id, text_or_stdin(arguments.text)?);
    input = input.priority(arguments.priority).mode(arguments.mode);
    input = if arguments.detect_command { input.detect_command() } else { input.command(arguments.command) };
    input = if arguments.reject_if_busy { input.reject_if_busy() } else { input };
    input = arguments.uuid.into_iter().fold(input, InputBuilder::uuid);
    input = arguments.key.into_iter().fold(input, InputBuilder::key);
    input = arguments.author.into_iter().fold(input, InputBuilder::author);
    input = arguments.source.into_iter().fold(input, InputBuilder::source);
    input = arguments.at.into_iter().fold(input, InputBuilder::due_at);
    input = arguments.delay.into_iter().fold(input, InputBuilder::delay);
    input = arguments.ttl.into_iter().fold(input, InputBuilder::ttl);
    input = arguments.coalescing_key.into_iter().fold(input, InputBuilder::coalescing_key);
    input = arguments.meta.into_iter().fold(input, |input, (key, value)| input.metadata(key, value));
    Ok(input.build()?)
}

pub fn status(queue: &MessageQueueManager, id: &InputId) -> Result<Record> {
    match id {
        InputId::Uuid(uuid) => Ok(queue.status(*uuid)?.ok_or(Error::NotFound(*uuid))?),
        InputId::Key(context, key) => queue.status_by_key(context, key)?.with_context(|| {
            format!("no input has key {key:.80?} in context {context:?}; it has not arrived, or its retention is over")
        }),
    }
}

pub fn cancel(queue: &MessageQueueManager, id: &InputId, out: &mut Out) -> Result<()> {
    match id {
        InputId::Uuid(uuid) if queue.remove(*uuid)? => Ok(()),
        InputId::Key(context, key) if queue.remove_by_key(context, key)? => {
            // The stored reason says whether the input had arrived.
            let reason = queue.status_by_key(context, key)?.and_then(|record| record.reason);
            Ok(writeln!(out, "{}", tables::escape(reason.as_deref().unwrap_or("cancelled")))?)
        }
        _ => {
            let Record { input, state, .. } = status(queue, id)?;
            let state = if state == State::Pending { State::Expired } else { state };
            bail!(Error::WrongState { action: "cancel", uuid: input.uuid(), state })
        }
    }
}

pub fn edit(queue: &MessageQueueManager, arguments: args::Edit, out: &mut Out) -> Result<()> {
    let position = (arguments.front.then_some(Position::Front))
        .or(arguments.back.then_some(Position::Back))
        .or(arguments.before.map(Position::Before))
        .or(arguments.after.map(Position::After));
    let mut edit = arguments.text.map(text_or_stdin).transpose()?.into_iter().fold(Edit::new(), Edit::text);
    edit = arguments.priority.into_iter().fold(edit, Edit::priority);
    edit = arguments.mode.into_iter().fold(edit, Edit::mode);
    edit = arguments.at.into_iter().fold(edit, Edit::due_at);
    edit = arguments.delay.into_iter().fold(edit, Edit::delay);
    edit = position.into_iter().fold(edit, Edit::move_to);

    let (context, key) = match arguments.target.id() {
        InputId::Uuid(uuid) => return Ok(queue.edit(uuid, edit).map(drop)?),
        InputId::Key(context, key) => (context, key),
    };
    let edited = queue.edit_by_key(&context, &key, edit).map_err(|error| match error {
        Error::NotFound(uuid) if Some(uuid) != arguments.before.or(arguments.after) => anyhow!(
            "no input has key {key:.80?} in context {context:?}; only the text can be changed before an input arrives"
        ),
        // An edit that waits for its input is kept as expired, which only its reason explains.
        Error::WrongState { uuid, state: State::Expired, .. } => {
            let reason = queue.status(uuid).ok().flatten().and_then(|record| record.reason);
            anyhow!("{error}{}", reason.map(|reason| format!(" ({reason})")).unwrap_or_default())
        }
        error => error.into(),
    })?;
    let outcome = if edited.is_some() { "edited" } else { "it has not arrived, and will get this text when it does" };
    Ok(writeln!(out, "{outcome}")?)
}

fn text_or_stdin(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    let (mut bytes, limit) = (Vec::new(), QueuedInput::MAX_BYTES);
    io::stdin().take(limit as u64 + 1).read_to_end(&mut bytes).context("cannot read standard input")?;
    if bytes.len() > limit {
        bail!(Error::TooLarge { what: "input", limit });
    }
    String::from_utf8(bytes).context("standard input is not UTF-8 text")
}
