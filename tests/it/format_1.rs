//! What 0.1 stored must open, whole, in every later release. Never change a fixture.

use std::time::Duration;

use chrono::{DateTime, Utc};
use midturn::{Clock, Contexts, MessageQueueManager, Overflow, Priority, QueuedInput, State};
use serde_json::json;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Ten minutes after the fixture's first input.
struct Then;

impl Clock for Then {
    fn now(&self) -> DateTime<Utc> {
        "2027-01-01T00:10:00Z".parse().unwrap()
    }
}

pub fn open_then(repository: impl midturn::MessageQueueRepository) -> MessageQueueManager {
    MessageQueueManager::builder().clock(Then).reap_every(None).build(repository).unwrap()
}

pub fn format_1_file() -> Place {
    let place = Place::new();
    std::fs::write(&place.file, include_bytes!("../fixtures/format-1.db")).unwrap();
    place
}

pub fn format_1_server() -> Server {
    let server = Server::start();
    server.client().batch_execute(include_str!("../fixtures/format-1.sql")).unwrap();
    server
}

#[test]
fn format_1_opens_with_everything_in_it() -> midturn::Result<()> {
    let place = format_1_file();
    let queue = open_then(midturn::SqliteRepository::open(&place.file)?);
    assert_eq!(place.column("SELECT text FROM transcript"), ["acked"]);
    holds_the_fixture(&queue)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn format_1_opens_with_everything_in_it_on_postgresql() -> midturn::Result<()> {
    let server = format_1_server();
    let queue = open_then(server.repository());
    assert_eq!(server.column("SELECT text FROM transcript"), ["acked"]);
    holds_the_fixture(&queue)
}

/// Both fixtures hold the same.
pub fn holds_the_fixture(queue: &MessageQueueManager) -> midturn::Result<()> {
    assert_eq!(queue.check()?, [""; 0]);

    let policy = queue.policy()?;
    assert_eq!((policy.ttl, policy.cap, policy.total_cap), (Some(24 * HOUR), Some(50), Some(500)));
    assert_eq!((policy.overflow, policy.max_failures, policy.retention), (Overflow::DropOldest, 3, 48 * HOUR));

    // One input in each state has that state's name as its key, and as its text.
    let record = |state: State| queue.status(QueuedInput::builder(&id("main"), "x").key(state.name()).build()?.uuid());
    for &state in State::ALL {
        let record = record(state)?.unwrap();
        assert_eq!((record.state, record.input.text()), (state, if state.keeps_content() { state.name() } else { "" }));
    }
    let dead = record(State::Dead)?.unwrap();
    assert_eq!((dead.failures, dead.input.deliveries(), dead.reason.as_deref()), (3, 3, Some("it cannot be parsed")));

    let [rich, command] = &queue.list_by_max_priority(&midturn::Filter::context(&id("paused")), Priority::Later)?[..]
    else {
        panic!()
    };
    assert_eq!(
        (rich.text(), rich.priority(), rich.source(), rich.ttl()),
        ("한국어\0\r\n🦀", Priority::Now, Some("helper"), Some(HOUR))
    );
    assert_eq!((&*rich.metadata()["origin"], rich.attachments()), ("repl", &[json!({"image": "a.png"})][..]));
    assert_eq!(rich.enqueued_at(), Then.now() - HOUR / 6);
    assert!(command.is_command() && command.priority() == Priority::Later);

    // Its writer died in a turn of `main`, and had suspended one of `resting` for an hour.
    let turn = queue.next_turn(Contexts::All, Duration::ZERO)?.unwrap();
    assert!(turn.is_resumed() && texts(turn.take_seed().inputs()) == ["claimed"]);
    assert!(queue.next_turn(Contexts::All, Duration::ZERO)?.is_none());
    queue.resume(id("resting"))?;
    assert!(queue.next_turn(Contexts::All, Duration::ZERO)?.unwrap().is_resumed());

    // Sequence 11 was used and then deleted.
    assert_eq!(queue.enqueue(input("new"))?.sequence(), 12);
    Ok(())
}
