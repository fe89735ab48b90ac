//! Listeners, logs and metrics, and the background reaper.

use std::io::Write;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use midturn::testing::ManualClock;
use midturn::{
    Change, Event, LoggingMessageQueueListener, MessageQueueManager, QueueMetricsInterceptor, QueuedInput, Removal,
    State,
};

use crate::support::*;

/// Everything that `work` logs on this thread.
fn logged(work: impl FnOnce()) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let writer = Arc::new(file.reopen().unwrap());
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).with_writer(writer.clone());
    tracing::subscriber::with_default(subscriber.finish(), work);
    (&*writer).flush().unwrap();
    std::fs::read_to_string(file.path()).unwrap()
}

#[test]
fn listeners_and_the_interceptor_count_and_log_without_the_text() {
    let (place, clock, counts) = (Place::new(), ManualClock::new(), LoggingMessageQueueListener::new());
    let builder = MessageQueueManager::builder().clock(clock.clone()).reap_every(None).listener(counts.clone());
    let queue = builder.listener(|_: &Event| panic!("on purpose")).open(&place.file).unwrap();
    let interceptor = QueueMetricsInterceptor::new(&queue);
    // Another test's thread may be first to reach a log statement, and find nobody interested.
    let _interested = tracing::Dispatch::new(tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE).finish());

    let log = logged(|| {
        put(&queue, "secret secret");
        clock.advance(Duration::from_millis(3421));
        interceptor.intercept(&id("main"), || {
            let uuids = put(&queue, "secret secret");
            queue.remove(uuids[0]).unwrap();
            queue.enqueue(QueuedInput::builder(&id("sub"), "secret").source("helper").build().unwrap()).unwrap();
            claim(&queue).ack().unwrap();
        });
    });
    for expected in [
        "queue-event change=ENQUEUED uuid=",
        "priority=NEXT ctx=main ageMs=3421 source=repl",
        "ctx=sub ageMs=0 source=helper",
        "reason=cancelled",
        "WARN",
        "queue-metrics ctx=main preDepth=2 postDepth=0 enqueuedInTurn=2 drainedInTurn=3 durationMs=",
    ] {
        assert!(log.contains(expected), "{expected} is not in {log}");
    }
    assert!(!log.contains("secret"));
    assert_eq!((counts.enqueued_count(), counts.drained_count(), counts.removed_count()), (5, 3, 1));
}

#[test]
fn a_failed_handler_giving_up_and_an_unreadable_row_are_warnings() {
    let place = Place::new();
    let queue = MessageQueueManager::builder().reap_every(None).open(&place.file).unwrap();
    let _interested = tracing::Dispatch::new(tracing_subscriber::fmt().finish());
    let log = logged(|| {
        put(&queue, "secret");
        let served = midturn::tokio::MessageQueueManager::from(queue.clone()).serve(id("main")).until_idle();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let fail_once = |turn: midturn::tokio::Turn| async move {
            if turn.is_resumed() { Ok(turn.suspend(Some(PATIENCE)).await?) } else { Err("the model is down".into()) }
        };
        runtime.block_on(served.run(fail_once)).unwrap();
        queue.interrupt(id("main"), midturn::Stop::Keep).unwrap();
        put(&queue, "secret");
        place
            .sql()
            .execute("UPDATE midturn_inputs SET short_text = CAST(x'ff' AS TEXT) WHERE state = 'pending'", ())
            .unwrap();
        assert!(claim(&queue).is_empty());
    });
    for expected in ["the model is down", "a turn was given up", "an input was given up", "an input cannot be read"] {
        assert!(log.lines().any(|line| line.contains("WARN") && line.contains(expected)), "{expected} is not in {log}");
    }
    assert!(!log.contains("secret"));
}

#[test]
fn the_interceptor_counts_a_turn_that_panics_and_then_stops_listening() {
    let place = Place::new();
    let queue = place.open();
    let interceptor = QueueMetricsInterceptor::new(&queue);
    let turn = || interceptor.intercept(&id("main"), || assert!(put(&queue, "a").is_empty(), "on purpose"));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(turn)).is_err());
    put(&queue, "b");
    assert_eq!((interceptor.executions_observed(), interceptor.enqueued_during_executions()), (1, 1));
}

#[test]
fn a_listener_may_call_the_queue() {
    let place = Place::new();
    let (queue, (sender, depths)) = (place.open(), mpsc::channel());
    let inner = queue.clone();
    let listener = queue.add_listener(move |event: &Event| {
        if event.input().text() == "ping" {
            sender.send(inner.enqueue(input("pong")).unwrap().depth()).unwrap();
        }
    });
    put(&queue, "ping");
    queue.remove_listener(listener);
    assert_eq!(Vec::from_iter(depths), [2]);
}

#[test]
fn the_background_reaper_reports_once_what_expired_while_nothing_ran() {
    let (place, clock) = (Place::new(), ManualClock::new());
    let builder = || MessageQueueManager::builder().clock(clock.clone());
    let ttl = Duration::from_secs(30 * 60);
    let uuids = put(&builder().policy(move |policy| policy.ttl = Some(ttl)).open(&place.file).unwrap(), "a b");
    clock.advance(ttl);

    // Two reapers race for the same inputs.
    let (sender, events) = mpsc::channel();
    let queues = [sender.clone(), sender].map(|sender| {
        let outside = place.open();
        let listener = move |event: &Event| {
            let state = outside.status(event.input().uuid()).unwrap().unwrap().state;
            sender.send((event.input().uuid(), event.change(), state)).unwrap();
        };
        builder().listener(listener).open(&place.file).unwrap()
    });
    for uuid in uuids {
        assert_eq!(events.recv_timeout(PATIENCE).unwrap(), (uuid, Change::Removed(Removal::Expired), State::Expired));
    }
    assert_eq!(queues[0].policy().unwrap().ttl, Some(ttl), "opening without a policy keeps the stored one");
    drop(queues);
    assert_eq!(Vec::from_iter(events), []);
}

#[test]
fn the_events_of_one_call_hold_a_bounded_amount_of_erased_text() {
    let (place, heard) = (Place::new(), Arc::new(Mutex::new(Vec::new())));
    let (queue, lengths) = (place.open(), heard.clone());
    put(&queue, &vec!["x".repeat(15 << 20); 6].join(" "));
    queue.add_listener(move |event: &Event| lengths.lock().unwrap().push(event.input().text().len() >> 20));
    queue.clear(&id("main")).unwrap();
    assert_eq!(*heard.lock().unwrap(), [15, 15, 15, 15, 0, 0]);
}
