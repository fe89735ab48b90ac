//! What each command does.

mod inputs;
mod watch;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Result, bail};
use clap::CommandFactory;
use clap::error::ErrorKind;
use midturn::{Contexts, Event, Filter, MessageQueueManager, SqliteRepository, Stop};

use crate::args::{Args, Command, PolicyChange, Waiting};
use crate::location::Location;
use crate::tables::{self, count};
use crate::{Out, drain, import, json};

pub fn run(Args { db, command }: Args, out: &mut Out) -> Result<()> {
    // Only `reap` runs the reaper, so that looking at a queue never changes it.
    let open = |create| Location::new(required(&db))?.open(MessageQueueManager::builder().reap_every(None), create);
    let queue = || open(false);
    match command {
        Command::Init => open(true).map(drop)?,
        Command::Enqueue(arguments) => {
            required(&db);
            inputs::enqueue(arguments, || open(true), out)?;
        }
        Command::Import { file } => {
            required(&db);
            import::run(&file, || open(true), out)?;
        }
        Command::List { context, state, json } => {
            let filter = context.as_ref().map_or_else(Filter::all, Filter::context);
            let mut records = queue()?.list_in(state, &filter);
            if json {
                records.try_for_each(|record| json::record(out, &record?))?;
            } else {
                tables::list(out, state, records)?;
            }
        }
        Command::Drain(arguments) => drain::run(queue()?, arguments)?,
        Command::Watch(arguments) => watch::run(&queue()?, &arguments, out)?,
        Command::Status { target, json: true } => json::record(out, &inputs::status(&queue()?, &target.id())?)?,
        Command::Status { target, json: false } => tables::status(out, &inputs::status(&queue()?, &target.id())?)?,
        Command::Cancel(target) => inputs::cancel(&queue()?, &target.id(), out)?,
        Command::Edit(arguments) => inputs::edit(&queue()?, arguments, out)?,
        Command::Requeue { uuid } => queue()?.requeue(uuid)?,
        Command::Clear(context) => writeln!(out, "cancelled {}", count(queue()?.clear(&context.id)?))?,
        Command::Pause(scope) => queue()?.pause(scope.contexts())?,
        Command::Resume(scope) => queue()?.resume(scope.contexts())?,
        Command::Interrupt { scope, turn, waiting } => {
            let stop = match waiting {
                Waiting::Keep => Stop::Keep,
                Waiting::Pause => Stop::Pause,
                Waiting::Discard => Stop::Discard,
            };
            let found = match (scope.contexts(), turn) {
                (Contexts::One(id), Some(turn)) => queue()?.interrupt_turn(&id, turn, stop)?,
                (contexts, _) => queue()?.interrupt(contexts, stop)?,
            };
            let missed = if turn.is_some() { "that turn is over" } else { "no turn was running" };
            writeln!(out, "{}", if found { "told the turn to stop" } else { missed })?;
        }
        Command::Release(context) => {
            let released = queue()?.release(&context.id)?;
            writeln!(out, "released {}{}", count(released.inputs), if released.turn { " and the turn" } else { "" })?;
        }
        Command::Policy(change) => policy(&queue()?, &change, out)?,
        Command::Reap { json: true } => reap_as_json(&queue()?)?,
        Command::Reap { json: false } => {
            let midturn::Reaped { expired, evicted, recovered, pruned, .. } = queue()?.reap()?;
            writeln!(out, "expired {expired}, evicted {evicted}, recovered {recovered}, pruned {pruned}")?;
        }
        Command::Purge { state } => writeln!(out, "purged {}", count(queue()?.purge(state)?))?,
        Command::Stats { json: true } => json::stats(out, &queue()?.stats()?)?,
        Command::Stats { json: false } => tables::stats(out, &queue()?.stats()?)?,
        Command::Check { repair } => {
            let queue = queue()?;
            if repair {
                queue.repair()?;
            }
            let problems = queue.check()?;
            if !problems.is_empty() {
                let _ = problems.iter().try_for_each(|problem| writeln!(out, "{}", tables::escape(problem)));
                bail!("the check failed");
            }
            writeln!(out, "ok")?;
        }
        Command::Backup { file } => queue()?.backup(file)?,
        Command::Restore { file } => match Location::new(required(&db))? {
            Location::File(to) => SqliteRepository::restore(file, to)?,
            Location::Postgres(_) => bail!("restore is for SQLite files; use pg_restore or psql for PostgreSQL"),
        },
        Command::Completions { shell } => {
            // Written in memory first, because the generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "midturn", &mut script);
            out.write_all(&script)?;
        }
    }
    Ok(())
}

/// Exits with a usage error if no file was named.
fn required(db: &Option<PathBuf>) -> &Path {
    db.as_deref().unwrap_or_else(|| {
        Args::command()
            .error(ErrorKind::MissingRequiredArgument, "name the queue's file with --db FILE or MIDTURN_DB")
            .exit()
    })
}

fn policy(queue: &MessageQueueManager, change: &PolicyChange, out: &mut Out) -> Result<()> {
    let apply = |policy: &mut midturn::Policy| {
        policy.ttl = change.ttl.unwrap_or(policy.ttl);
        policy.cap = change.cap.unwrap_or(policy.cap);
        policy.total_cap = change.total_cap.unwrap_or(policy.total_cap);
        policy.overflow = change.overflow.unwrap_or(policy.overflow);
        policy.max_failures = change.max_failures.unwrap_or(policy.max_failures);
        policy.retry_for = change.retry_for.unwrap_or(policy.retry_for);
        policy.retention = change.retention.unwrap_or(policy.retention);
    };
    let stored = queue.policy()?;
    let mut wanted = stored;
    apply(&mut wanted);
    tables::policy(out, &if wanted == stored { stored } else { queue.update_policy(apply)? })
}

/// Prints from the listener, so that the reaper waits for a slow reader and memory stays flat.
fn reap_as_json(queue: &MessageQueueManager) -> Result<()> {
    let printer = Arc::new(Mutex::new((BufWriter::new(io::stdout()), Ok(()))));
    let shared = printer.clone();
    queue.add_listener(move |event: &Event| {
        if let (out, printed @ Ok(())) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner) {
            *printed = json::removal(out, event);
        }
    });
    queue.reap()?;
    let (out, printed) = &mut *printer.lock().unwrap_or_else(PoisonError::into_inner);
    std::mem::replace(printed, Ok(()))?;
    Ok(out.flush()?)
}
