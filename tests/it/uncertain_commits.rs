//! A hand-out whose commit was made, but reported as failed, comes back by itself.

use std::time::Duration;

use midturn::testing::{Fault, FaultyRepository};
use midturn::{Contexts, InMemoryRepository, MessageQueueManager, MessageQueueRepository, Priority, SqliteRepository};

use crate::support::*;

/// Makes the hand-out with this name, after calling `arm`, and gives the turn that is still running, if any.
macro_rules! hand_out {
    ($queue:ident, $name:ident, $arm:ident $(, $await:tt)?) => {{
        let mut turn = match $name {
            "steer" | "finish" => $queue.begin_turn(&id("main"))$(.$await)?.unwrap(),
            _ => None,
        };
        if $name != "submit" {
            $queue.enqueue(input("a"))$(.$await)?.unwrap();
        }
        $arm();
        let failed = match $name {
            "claim" => $queue.claim(&main_filter(), Priority::Next)$(.$await)?.is_err(),
            "next_turn" => $queue.next_turn(Contexts::All, Duration::ZERO)$(.$await)?.is_err(),
            "submit" => $queue.submit(input("a"))$(.$await)?.is_err(),
            "begin_turn" => $queue.begin_turn(&id("main"))$(.$await)?.is_err(),
            "steer" => turn.as_mut().unwrap().steer()$(.$await)?.is_err(),
            _ => turn.take().unwrap().finish()$(.$await)?.is_err(),
        };
        assert!(failed, "{}", $name);
        turn
    }};
}

fn every_hand_out_comes_back<R: MessageQueueRepository>(open: impl Fn() -> R) {
    let builder = || MessageQueueManager::builder().reap_every(None);
    // Each round has a queue of its own, so that no late release of an earlier one can use up its fault.
    let faulty = || {
        let (repository, faults) = FaultyRepository::new(open());
        (builder().build(repository).unwrap(), move || faults.after_commit(1, Fault::Error))
    };
    let (other, runtime) = (builder().build(open()).unwrap(), tokio::runtime::Runtime::new().unwrap());

    for name in ["claim", "next_turn", "submit", "begin_turn", "steer", "finish"] {
        for (is_async, takes_its_own) in [(false, true), (false, false), (true, true), (true, false)] {
            let (queue, arm) = faulty();
            let (tasks, taker) =
                (midturn::tokio::MessageQueueManager::from(queue.clone()), if takes_its_own { &queue } else { &other });
            let running = match is_async {
                false => (hand_out!(queue, name, arm), None),
                true => (None, runtime.block_on(async { hand_out!(tasks, name, arm, await) })),
            };
            let claim = taker.wait_and_claim(&main_filter(), Priority::Next, PATIENCE).unwrap();
            assert_eq!(texts(claim.inputs()), ["a"], "{name}");
            assert_eq!(taker.status(claim.inputs()[0].uuid()).unwrap().unwrap().failures, 0, "{name}");
            claim.ack().unwrap();
            running.0.into_iter().for_each(|turn| assert!(turn.finish().unwrap().is_none()));
            running.1.into_iter().for_each(|turn| assert!(runtime.block_on(turn.finish()).unwrap().is_none()));

            // No turn is left running or owed.
            let turn = taker.begin_turn(&id("main")).unwrap().expect(name);
            assert!(!turn.is_resumed() && turn.finish().unwrap().is_none(), "{name}");
        }
    }

    let (queue, arm) = faulty();
    put(&queue, "a b");
    arm();
    assert!(queue.drain_for_injection(&main_filter(), Priority::Next).is_err());
    assert_eq!(texts(&other.drain_for_injection(&main_filter(), Priority::Next).unwrap()), ["a", "b"]);
}

#[test]
fn in_memory() {
    let store = InMemoryRepository::new();
    every_hand_out_comes_back(|| store.reopen());
}

#[test]
fn on_sqlite() {
    let place = Place::new();
    every_hand_out_comes_back(|| SqliteRepository::open(&place.file).unwrap());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgresql() {
    let server = Server::start();
    every_hand_out_comes_back(|| server.repository());
}
