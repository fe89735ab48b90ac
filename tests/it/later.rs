//! On the real clock and with no reaper, a call that is blocked gets an input that becomes due.

use std::time::Duration;

use chrono::Utc;
use midturn::{Contexts, Filter, InMemoryRepository, MessageQueueManager, Priority, QueuedInput, Result};

use crate::support::*;

/// Runs `wait` while another owner schedules an input, which it must give, and not early.
fn gets_it(producer: &MessageQueueManager, wait: impl FnOnce() -> Result<Vec<QueuedInput>>) -> Result<()> {
    let reminder = QueuedInput::builder(&id("main"), "remind").delay(Duration::from_millis(100)).build()?;
    let inputs = std::thread::scope(|scope| {
        scope.spawn(|| producer.enqueue(reminder.clone()).unwrap());
        wait()
    })?;
    let [input] = &inputs[..] else { panic!("it gave {inputs:?}") };
    assert!(input.uuid() == reminder.uuid() && input.due_at().is_some_and(|due_at| due_at <= Utc::now()));
    Ok(())
}

fn acked(claim: midturn::Claim) -> Result<Vec<QueuedInput>> {
    let inputs = claim.inputs().to_vec();
    claim.ack().map(|()| inputs)
}

async fn acked_async(claim: midturn::tokio::Claim) -> Result<Vec<QueuedInput>> {
    let inputs = claim.inputs().to_vec();
    claim.ack().await.map(|()| inputs)
}

fn every_wait_gets_it(open: impl Fn() -> MessageQueueManager) -> Result<()> {
    let (queue, producer) = (open(), open());
    let twin = midturn::tokio::MessageQueueManager::from(queue.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    producer.enqueue(QueuedInput::builder(&id("main"), "much later").delay(1000 * PATIENCE).build()?)?;
    for contexts in [id("main").into(), Contexts::prefix("m")?] {
        let filter = Filter::from(contexts.clone());
        gets_it(&producer, || acked(queue.wait_and_claim(&filter, Priority::Next, PATIENCE)?))?;
        gets_it(&producer, || {
            let turn = queue.next_turn(&contexts, PATIENCE)?.expect("it is due");
            acked(turn.take_seed()).and_then(|seed| turn.finish().map(|_| seed))
        })?;

        let claiming = async { acked_async(twin.wait_and_claim(&filter, Priority::Next, PATIENCE).await?).await };
        gets_it(&producer, || runtime.block_on(claiming))?;
        let answering = async {
            let turn = twin.next_turn(&contexts, PATIENCE).await?.expect("it is due");
            let seed = acked_async(turn.take_seed()).await?;
            turn.finish().await.map(|_| seed)
        };
        gets_it(&producer, || runtime.block_on(answering))?;
    }
    assert_eq!(texts(&queue.snapshot()?), ["much later"]);
    Ok(())
}

#[test]
fn in_memory() -> Result<()> {
    let store = InMemoryRepository::new();
    every_wait_gets_it(|| MessageQueueManager::builder().reap_every(None).build(store.reopen()).unwrap())
}

#[test]
fn on_sqlite() -> Result<()> {
    let place = Place::new();
    every_wait_gets_it(|| place.open())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() -> Result<()> {
    let server = Server::start();
    every_wait_gets_it(|| server.open())
}
