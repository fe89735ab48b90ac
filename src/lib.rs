//! A durable queue for what people type while an LLM agent is working.
//!
//! midturn keeps that input in a SQLite file, through kills and power cuts. It runs one [`Turn`] at
//! a time in each chat, and hands new input to that turn between its model calls.
//!
//! ```
//! use midturn::{ContextId, Contexts, MessageQueueManager, QueuedInput};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("agent.db");
//! let queue = MessageQueueManager::open(path)?;
//!
//! // Wherever a message arrives, in this process or another:
//! queue.enqueue(QueuedInput::builder(&ContextId::new("chat/1")?, "use lib.rs instead").build()?)?;
//!
//! queue.serve(Contexts::prefix("chat/")?).until_idle().run(|turn| {
//!     let seed = turn.take_seed();
//!     let message = midturn::prompt::merge(seed.inputs());
//!     println!("{} {:?}", message.text, message.attachments); // save both to your transcript
//!     seed.ack()?;
//!     // Call the model and the tools, and take new input between them with `turn.steer()`.
//!     Ok(())
//! })?;
//! # Ok::<(), midturn::Error>(())
//! ```
//!
//! Start at [`MessageQueueManager::serve`]. An agent that runs its own loop needs only
//! [`MessageQueueManager::claim`].
//!
//! # Promises
//!
//! 1. When `enqueue` returns `Ok`, the input survives a kill and a power cut.
//! 2. With the default [`Policy`] nothing is dropped.
//! 3. Order is by [`Priority`], then by commit, unless you move an input or give it a due time.
//! 4. A consumer sees only the [`Contexts`] that it names.
//! 5. No input is in two consumers' hands at once, across threads and processes.
//! 6. What a dead process held is free at once. What a live one holds stays held.
//! 7. Input that arrives as a turn ends is never stranded.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` (default) | the `midturn` program |
//! | `tokio` | async wrappers, in `midturn::tokio` |
//! | `postgres` | `PostgresRepository` |
//! | `testing` | a manual clock, crash simulation and the contract suite, in `midturn::testing` |

#![deny(unsafe_code)]

mod backend;
mod claim;
mod engine;
mod error;
mod handle;
mod manager;
mod metrics;
mod model;
#[cfg(feature = "tokio")]
mod offload;
mod ops;
pub mod prompt;
mod reaper;
pub mod repository;
mod rules;
mod serve;
mod signal;
mod spin;
mod sync;
mod sys;
#[cfg(feature = "testing")]
pub mod testing;
#[cfg(feature = "tokio")]
pub mod tokio;
mod transaction;
mod turn;

/// The `postgres` that [`PostgresRepository`] uses, for its `Config` and for [`Claim::ack_with`].
#[cfg(feature = "postgres")]
pub use postgres;
/// The `rusqlite` that [`SqliteRepository`] uses, for [`Claim::ack_with`] and your own tables.
pub use rusqlite;
#[doc(no_inline)]
pub use uuid::Uuid;
#[doc(no_inline)]
pub use {chrono, serde_json};

pub use self::backend::memory::InMemoryRepository;
#[cfg(feature = "postgres")]
pub use self::backend::postgres::PostgresRepository;
pub use self::backend::sqlite::{Durability, SqliteOptions, SqliteRepository};
pub use self::claim::Claim;
pub use self::engine::ListenerId;
pub use self::error::{BoxError, Cause, Error, Result};
pub use self::manager::{ManagerBuilder, MessageQueueManager, Records};
pub use self::metrics::{LoggingMessageQueueListener, MetricsGuard, QueueMetricsInterceptor};
pub use self::model::{
    Activity, Change, Clock, ContextId, ContextStats, Contexts, Edit, Event, EventCursor, Filter, Imported,
    InputBuilder, InputEvent, Interrupt, Leftovers, LoggedEvent, MessageQueueListener, Mode, Overflow, PauseEvent,
    Policy, Position, Priority, QueuedInput, Reaped, Receipt, Record, Released, Removal, State, Stats, Stop,
    TurnChange, TurnEvent, TurnId, TurnOptions, WaitReason, on_pause, on_turn,
};
#[doc(no_inline)]
pub use self::repository::MessageQueueRepository;
pub use self::serve::Serve;
pub use self::signal::Signal;
pub use self::transaction::Transaction;
pub use self::turn::{Admission, Turn};

/// Compiles and runs the code in the manual.
#[cfg(all(doctest, feature = "postgres", feature = "testing", feature = "tokio"))]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => { $(#[doc = include_str!($path)] mod $name {})* };
    }

    pages! {
        readme: "../README.md",
        recipes: "../docs/recipes.md",
        embedding: "../docs/embedding.md",
        turns: "../docs/turns.md",
        chats: "../docs/chats.md",
        events: "../docs/events.md",
        policy: "../docs/policy.md",
        metrics: "../docs/metrics.md",
        durability: "../docs/durability.md",
        testing: "../docs/testing.md",
        postgres: "../docs/postgres.md",
        repositories: "../docs/repositories.md",
    }
}
