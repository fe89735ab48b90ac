//! Opening a database, and closing it where that blocks nobody.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use midturn::tokio::MessageQueueManager;
use midturn::{Durability, InMemoryRepository, PostgresRepository, SqliteOptions, SqliteRepository};
use pyo3::prelude::*;

use crate::arguments::{Any, TurnOptions, choice, span, text};
use crate::call::{Call, nothing};
use crate::clock::ManualClock;
use crate::error::{Failure, Result};
use crate::listeners::Listeners;
use crate::process::Process;

#[derive(Clone)]
enum Location {
    File(PathBuf, SqliteOptions),
    Postgres { url: String, create: bool },
    Memory,
}

#[pyclass(frozen, from_py_object, module = "midturn._native")]
#[derive(Clone)]
pub struct Settings {
    location: Location,
    turns: midturn::TurnOptions,
    reap_every: Option<Duration>,
    clock: Option<midturn::testing::ManualClock>,
}

#[pymethods]
impl Settings {
    #[new]
    #[expect(clippy::too_many_arguments)]
    fn new(
        location: Any,
        is_file: bool,
        turns: Option<&TurnOptions>,
        create: bool,
        durability: Option<Any>,
        busy_timeout: Option<f64>,
        reap_every: Option<f64>,
        clock: Option<&ManualClock>,
    ) -> Result<Self> {
        let location = if is_file {
            let mut options = SqliteRepository::options().create(create);
            if let Some(durability) = durability {
                let choices = [("power-safe", Durability::PowerSafe), ("relaxed", Durability::Relaxed)];
                options = options.durability(choice("durability", durability, &choices)?);
            }
            Location::File(location.extract()?, busy_timeout.map_or(options, |limit| options.busy_timeout(span(limit))))
        } else if durability.is_some() || busy_timeout.is_some() {
            return Err(Failure::invalid("durability and busy_timeout are only for a SQLite file"));
        } else {
            match text("location", location)? {
                ":memory:" => Location::Memory,
                url if url.starts_with("postgresql://") || url.starts_with("postgres://") => {
                    Location::Postgres { url: url.into(), create }
                }
                _ => {
                    return Err(Failure::invalid(
                        "the location must be a path, or a URL that begins with postgresql://",
                    ));
                }
            }
        };
        let (turns, clock) = (turns.map(|turns| turns.0).unwrap_or_default(), clock.map(|clock| clock.0.clone()));
        Ok(Self { location, turns, reap_every: reap_every.map(span), clock })
    }
}

impl Settings {
    pub fn open(self, listeners: Option<Listeners>) -> Result<Open> {
        let builder = midturn::MessageQueueManager::builder().turns(self.turns).reap_every(self.reap_every);
        let builder = self.clock.into_iter().fold(builder, |builder, clock| builder.clock(clock));
        let builder = listeners.into_iter().fold(builder, |builder, listeners| builder.listener(listeners));
        let manager = match self.location {
            Location::File(path, options) => builder.build(options.open(path)?),
            Location::Postgres { url, create: true } => builder.build(PostgresRepository::connect(&url)?),
            Location::Postgres { url, create: false } => builder.build(PostgresRepository::connect_existing(&url)?),
            Location::Memory => builder.build(InMemoryRepository::new()),
        }?;
        Ok(Open(Arc::new(Shared { manager: Some(manager.into()), process: Process::current() })))
    }
}

/// An open queue. Whatever has a handle of the crate's has one of these too, and drops it last.
///
/// So no claim or turn that Python frees is the one to close the database. That waits for the reaper,
/// which may be in a listener that waits for the GIL.
#[derive(Clone)]
pub struct Open(Arc<Shared>);

struct Shared {
    /// `None` only while it is dropped.
    manager: Option<MessageQueueManager>,
    process: &'static Process,
}

impl Open {
    pub fn inner(&self) -> &MessageQueueManager {
        self.0.manager.as_ref().expect("present until dropped")
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A child has nothing to close. During finalisation no listener runs, and nobody would wait for a thread.
        if self.process.is_current() && self.process.finaliser.get().is_none() {
            let closing = (self.manager.take(), self.process.closing.subscribe());
            let _ = thread::Builder::new().name("midturn-close".into()).spawn(move || drop(closing));
        }
    }
}

#[pyfunction]
pub fn restore(backup: PathBuf, to: PathBuf) -> Call {
    Call::offloaded(move || Ok(nothing(SqliteRepository::restore(backup, to)?)))
}
