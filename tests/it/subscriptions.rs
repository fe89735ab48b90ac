//! Repositories tell of other owners' changes. Waiters also look by themselves now and then, so a
//! test of waiting would pass without that; these listen to the repository itself.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};

use midturn::repository::Topic;
use midturn::{
    ContextId, InMemoryRepository, MessageQueueManager, MessageQueueRepository, PostgresRepository, QueuedInput,
    SqliteRepository,
};

use crate::support::*;

fn subscribe(repository: &impl MessageQueueRepository) -> Receiver<Option<ContextId>> {
    subscribe_to(Topic::Contexts, repository)
}

fn subscribe_to(topic: Topic, repository: &impl MessageQueueRepository) -> Receiver<Option<ContextId>> {
    let (sender, changes) = channel();
    repository.subscribe(topic, Arc::new(move |context| drop(sender.send(context.cloned())))).unwrap();
    changes
}

fn tells_of_inserts_and_announcements(changes: &Receiver<Option<ContextId>>, other: impl MessageQueueRepository) {
    let queue = MessageQueueManager::new(other).unwrap();
    queue.enqueue(QueuedInput::builder(&id("first"), "a").build().unwrap()).unwrap();
    assert_eq!(changes.recv_timeout(PATIENCE), Ok(Some(id("first"))));
    queue.resume(id("second")).unwrap();
    assert_eq!(changes.recv_timeout(PATIENCE), Ok(Some(id("second"))));
}

/// An ack is of no interest to consumers, so only followers hear of it.
fn tells_followers_of_an_ack<R: MessageQueueRepository>(open: impl Fn() -> R, says_when_it_listens: bool) {
    let (queue, repository) = (MessageQueueManager::builder().reap_every(None).build(open()).unwrap(), open());
    put(&queue, "a");
    let (claim, changes) = (claim(&queue), subscribe_to(Topic::Log, &repository));
    if says_when_it_listens {
        changes.recv_timeout(PATIENCE).unwrap();
    }
    claim.ack().unwrap();
    assert_eq!(changes.recv_timeout(PATIENCE), Ok(None));
}

#[test]
fn in_memory() {
    let repository = InMemoryRepository::new();
    tells_of_inserts_and_announcements(&subscribe(&repository), repository.reopen());
    tells_followers_of_an_ack(|| repository.reopen(), false);
}

#[test]
fn on_sqlite() {
    let place = Place::new();
    let open = || SqliteRepository::open(&place.file).unwrap();
    let repository = open();
    tells_of_inserts_and_announcements(&subscribe(&repository), open());
    tells_followers_of_an_ack(open, false);
}

#[cfg(target_os = "linux")]
#[test]
fn on_sqlite_a_death_is_news_too() {
    let place = Place::new();
    let mut holder = crate::processes::holder(place.location(), &place.open());
    let repository = SqliteRepository::open(&place.file).unwrap();
    let changes = subscribe(&repository);
    holder.kill();
    assert_eq!(changes.recv_timeout(PATIENCE), Ok(None));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres_even_after_a_restart() {
    let server = Server::start();
    let open = || PostgresRepository::connect(&server.url()).unwrap();
    let repository = open();
    let changes = subscribe(&repository);
    for _ in 0..2 {
        assert_eq!(changes.recv_timeout(PATIENCE), Ok(None), "it says when it starts to listen");
        tells_of_inserts_and_announcements(&changes, open());
        server.crash();
        server.up();
    }
    tells_followers_of_an_ack(open, true);
}
