//! `serve`. Each case runs blocking and async.

use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use midturn::rusqlite::Connection;
use midturn::testing::{Fault, FaultyRepository, ManualClock, crash_points};
use midturn::{
    Contexts, Error, ManagerBuilder, MessageQueueManager, QueuedInput, Result, SqliteRepository, State, TurnChange,
    TurnEvent, on_turn,
};

use crate::support::*;

const SAVE: &str = "INSERT INTO transcript VALUES (?)";

/// What a handler does between saving its seed and answering.
enum Model {
    Answers,
    Fails,
    Panics,
    /// Until its turn is taken away.
    Hangs,
}

/// How `serve` ends: once it is idle, or at a signal and after a grace period.
type Shutdown = Option<(Receiver<()>, Duration)>;

/// Serves every context, four at a time, with a model that is given the context's name.
type Serve = fn(&MessageQueueManager, Shutdown, Arc<dyn Fn(&str) -> Model + Send + Sync>) -> Result<()>;

const BOTH: [Serve; 2] = [
    |queue, shutdown, model| {
        let serve = queue.serve(Contexts::All).concurrency(4);
        let serve = match shutdown {
            Some((signal, grace)) => serve.grace(grace).until(move || signal.recv()),
            None => serve.until_idle(),
        };
        serve.run(move |turn| {
            let seed = turn.take_seed();
            let save = save(seed.inputs());
            seed.ack_with(save)?;
            match model(turn.context().as_str()) {
                Model::Answers => {}
                Model::Fails => Err("503")?,
                Model::Panics => panic!("on purpose"),
                Model::Hangs => drop(turn.signal().wait_for_stop(Duration::MAX)),
            }
            turn.transaction().finish().commit_with(|db: &mut Connection| db.execute(SAVE, ["answer"]))?;
            Ok(())
        })
    },
    |queue, shutdown, model| {
        let queue = midturn::tokio::MessageQueueManager::from(queue.clone());
        let serve = queue.serve(Contexts::All).concurrency(4);
        let serve = match shutdown {
            Some((signal, grace)) => {
                serve.grace(grace).until(async { tokio::task::spawn_blocking(move || signal.recv()).await })
            }
            None => serve.until_idle(),
        };
        tokio::runtime::Runtime::new().unwrap().block_on(serve.run(async move |turn| {
            let seed = turn.take_seed();
            let save = save(seed.inputs());
            seed.ack_with(save).await?;
            match tokio::task::block_in_place(|| model(turn.context().as_str())) {
                Model::Answers => {}
                Model::Fails => Err("503")?,
                Model::Panics => panic!("on purpose"),
                Model::Hangs => std::future::pending().await,
            }
            turn.transaction().finish().commit_with(|db: &mut Connection| db.execute(SAVE, ["answer"])).await?;
            Ok(())
        }))
    },
];

fn save(inputs: &[QueuedInput]) -> impl FnOnce(&mut Connection) -> midturn::rusqlite::Result<()> + use<> {
    let inputs = inputs.to_vec();
    move |db| inputs.iter().try_for_each(|input| db.execute(SAVE, [input.text()]).map(drop))
}

/// A file with a transcript, and a question in each of some chats.
fn asked(chats: &str) -> Place {
    let place = Place::new();
    let queue = place.open();
    place.sql().execute_batch("CREATE TABLE transcript (text)").unwrap();
    chats.split(' ').for_each(|chat| drop(queue.enqueue(QueuedInput::builder(&id(chat), chat).build().unwrap())));
    place
}

fn answers(place: &Place) -> usize {
    place.column("SELECT text FROM transcript WHERE text = 'answer'").len()
}

fn builder() -> ManagerBuilder {
    MessageQueueManager::builder().reap_every(None)
}

#[test]
fn an_error_backs_off_and_a_panic_is_a_crash_of_that_turn_alone() -> Result<()> {
    for serve in BOTH {
        let (place, clock, heard) =
            (asked("a failing panicking b"), ManualClock::new(), Arc::new(Mutex::new(Vec::new())));
        let events = heard.clone();
        let listener = on_turn(move |event: &TurnEvent| events.lock().unwrap().push(event.clone()));
        let queue = builder().clock(clock.clone()).listener(listener).open(&place.file)?;
        let model = |chat: &str| match chat {
            "failing" => Model::Fails,
            "panicking" => Model::Panics,
            _ => Model::Answers,
        };
        serve(&queue, None, Arc::new(model))?;
        let changes = |chat: &str, change| {
            heard.lock().unwrap().iter().filter(|event| event.context == id(chat) && event.change == change).count()
        };
        assert_eq!((changes("panicking", TurnChange::Begun), changes("panicking", TurnChange::GivenUp)), (5, 1));
        assert_eq!((changes("failing", TurnChange::Failed), answers(&place)), (1, 2));
        assert_eq!(queue.stats()?.contexts[0].last_error.as_deref(), Some("503"));

        clock.advance(Duration::from_secs(1));
        serve(&queue, None, Arc::new(|_| Model::Answers))?;
        assert_eq!((answers(&place), queue.stats()?.contexts.len()), (3, 0));
    }
    Ok(())
}

#[test]
fn it_runs_as_many_turns_at_once_as_it_may_and_no_more() -> Result<()> {
    for serve in BOTH {
        let (place, four) = (asked("a b c d e f g h"), Barrier::new(4));
        let (queue, watcher) = (place.open(), place.open());
        let model = move |_: &str| {
            four.wait();
            let running = watcher.stats().unwrap().contexts.iter().filter(|chat| chat.turn_since.is_some()).count();
            four.wait();
            if running == 4 { Model::Answers } else { Model::Fails }
        };
        serve(&queue, None, Arc::new(model))?;
        assert_eq!(answers(&place), 8);
        assert!(matches!(queue.serve(Contexts::All).concurrency(0).run(|_| Ok(())), Err(Error::Invalid(_))));
    }
    Ok(())
}

#[test]
fn a_shutdown_suspends_what_outlasts_the_grace_and_counts_no_failure() -> Result<()> {
    for serve in BOTH {
        let place = asked("long");
        let queue = place.open();
        for _ in 0..8 {
            let (shut_down, signal) = channel();
            serve(&queue, Some((signal, Duration::ZERO)), Arc::new(move |_| (shut_down.send(()), Model::Hangs).1))?;
            assert_eq!(
                place.column("SELECT in_turn + failed_turns FROM midturn_contexts WHERE turn_id NOTNULL"),
                ["0"]
            );
        }
        serve(&queue, None, Arc::new(|_| Model::Answers))?;
        assert_eq!(place.column("SELECT text FROM transcript"), ["long", "answer"]);
    }
    Ok(())
}

#[test]
fn a_turn_that_begins_just_at_a_shutdown_is_given_back_before_serve_returns() -> Result<()> {
    for serve in BOTH {
        let (place, (shut_down, signal), (returned, has_returned)) = (asked("main"), channel(), channel::<()>());
        let has_returned = Mutex::new(has_returned);
        // This keeps the worker between the turn's beginning and its handler, for longer than a `serve` that did
        // not wait for it would need to return.
        let linger = on_turn(move |_: &TurnEvent| {
            if shut_down.send(()).is_ok() {
                let _ = has_returned.lock().unwrap().recv_timeout(Duration::from_millis(300));
            }
        });
        let queue = builder().listener(linger).open(&place.file)?;
        serve(&queue, Some((signal, Duration::ZERO)), Arc::new(|_| Model::Hangs))?;
        assert_eq!(place.column("SELECT in_turn + failed_turns FROM midturn_contexts"), ["0"]);
        drop(returned);
    }
    Ok(())
}

#[test]
fn a_turn_that_is_running_at_a_shutdown_has_the_grace_to_finish() -> Result<()> {
    for serve in BOTH {
        let (place, (shut_down, signal)) = (asked("main"), channel());
        // The signal's receiver is dropped once the shutdown has been seen.
        let model = move |_: &str| eventually(|| shut_down.send(()).is_err().then_some(Model::Answers));
        serve(&place.open(), Some((signal, PATIENCE)), Arc::new(model))?;
        assert_eq!(answers(&place), 1);
    }
    Ok(())
}

#[test]
fn it_outlives_an_error_at_any_commit_but_not_the_loss_of_its_file() -> Result<()> {
    for serve in BOTH {
        for (commit, is_stored) in (1..=3).flat_map(|commit| [(commit, false), (commit, true)]) {
            let (place, clock) = (asked("main"), ManualClock::new());
            let (repository, faults) = FaultyRepository::new(SqliteRepository::open(&place.file)?);
            let queue = builder().clock(clock.clone()).build(repository)?;
            if is_stored {
                faults.after_commit(commit, Fault::Error)
            } else {
                faults.before_commit(commit, Fault::Error)
            }
            for _ in 0..2 {
                serve(&queue, None, Arc::new(|_| Model::Answers))?;
                clock.advance(Duration::from_secs(1));
            }
            assert_eq!(place.column("SELECT text FROM transcript"), ["main", "answer"], "commit {commit}");
        }
        let place = asked("main");
        let queue = place.open();
        std::fs::remove_file(&place.file).unwrap();
        assert!(matches!(serve(&queue, None, Arc::new(|_| Model::Answers)), Err(Error::FileMoved(_))));
    }
    Ok(())
}

#[test]
fn after_a_crash_at_any_commit_each_question_has_one_answer() -> Result<()> {
    for serve in BOTH {
        let mut crashes = 0;
        for point in crash_points() {
            let place = asked("a b");
            let doomed = builder().build(point.arm(SqliteRepository::open(&place.file)?))?;
            crashes +=
                usize::from(matches!(serve(&doomed, None, Arc::new(|_| Model::Answers)), Err(Error::SimulatedCrash)));

            let restarted = place.open();
            serve(&restarted, None, Arc::new(|_| Model::Answers))?;
            assert_eq!(
                place.column("SELECT text FROM transcript ORDER BY text"),
                ["a", "answer", "answer", "b"],
                "{point}"
            );
            assert_eq!(restarted.stats()?.states[&State::Acked], 2);
        }
        assert!(crashes >= 8, "only {crashes} commits were crashed at");
    }
    Ok(())
}

#[test]
fn until_idle_still_serves_what_a_running_turn_waits_for() -> Result<()> {
    for serve in BOTH {
        let place = asked("parent");
        let (queue, file) = (place.open(), place.file.clone());
        let model = move |chat: &str| {
            if chat == "parent" {
                // By now the other workers have found nothing.
                std::thread::sleep(Duration::from_millis(100));
                let queue = MessageQueueManager::open(&file).unwrap();
                let task = queue.enqueue(input("task")).unwrap().uuid();
                eventually(|| queue.status(task).unwrap().filter(|task| task.state == State::Acked));
            }
            Model::Answers
        };
        serve(&queue, None, Arc::new(model))?;
        assert_eq!(answers(&place), 2);
    }
    Ok(())
}
