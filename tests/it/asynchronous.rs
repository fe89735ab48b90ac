//! The `tokio` wrappers.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use midturn::rusqlite::Connection;
use midturn::tokio::{MessageQueueManager, Turn};
use midturn::{
    Admission, Contexts, Edit, Error, EventCursor, Interrupt, Priority, QueueMetricsInterceptor, QueuedInput, Result,
    State, Stop,
};

use crate::support::*;

#[tokio::test]
async fn a_turn_is_steered_stopped_and_measured() -> Result<()> {
    let place = Place::new();
    let (queue, main) = (MessageQueueManager::open(&place.file).await?, id("main"));
    let Admission::Engaged(turn) = queue.submit(input("first")).await? else { panic!("it was idle") };
    let metrics = QueueMetricsInterceptor::new(queue.as_sync());
    let work = async {
        turn.take_seed().ack_with(|db: &mut Connection| db.execute("CREATE TABLE transcript (text)", ())).await?;
        let (signal, uuid) = (turn.signal(), queue.enqueue(input("a")).await?.uuid());
        let (raised, edited) =
            tokio::join!(signal.wait(PATIENCE), queue.edit(uuid, Edit::new().priority(Priority::Now)));
        assert_eq!((raised?, edited?.priority()), (Some(Interrupt::Urgent), Priority::Now));
        turn.steer().await?.ack().await
    };
    metrics.intercept_async(&main, work).await?;
    assert_eq!((metrics.executions_observed(), metrics.drained_during_executions()), (1, 2));

    queue.enqueue(input("b")).await?;
    assert!(queue.interrupt(&main, Stop::Keep).await?);
    assert_eq!(turn.signal().check().await?, Some(Interrupt::Stopped));
    turn.finish().await?.expect("b waits").suspend(None).await?;
    let resumed = queue.next_turn(Contexts::All, PATIENCE).await?.expect("it was suspended");
    assert!(resumed.is_resumed() && texts(resumed.take_seed().inputs()) == ["b"]);
    Ok(())
}

#[tokio::test]
async fn a_claim_and_a_turn_pass_between_tasks_and_threads() -> Result<()> {
    let place = Place::new();
    let queue = MessageQueueManager::open(&place.file).await?;
    let Admission::Engaged(turn) = queue.submit(input("seed")).await? else { panic!("it was idle") };
    let saved = queue.enqueue_all(vec![input("a"), input("b")]).await?[1].uuid();

    let (seed, shared) = (midturn::Claim::from(turn.take_seed()), turn.as_sync().clone());
    let mut steering = std::thread::spawn(move || seed.ack().and_then(|()| shared.steer())).join().unwrap()?;
    midturn::tokio::Claim::from(steering.split_saved([saved])).ack().await?;
    drop(steering);
    assert_eq!(texts(turn.steer().await?.inputs()), ["a"]);
    Ok(())
}

#[tokio::test]
async fn stop_cuts_work_short_and_starts_no_more() -> Result<()> {
    let place = Place::new();
    let (queue, main) = (MessageQueueManager::open(&place.file).await?, id("main"));
    let turn = queue.begin_turn(&main).await?.expect("it was idle");
    let signal = turn.signal();
    assert_eq!(signal.unless_stopped(async { 7 }).await?, Some(7));
    let endless = async {
        queue.interrupt(&main, Stop::Keep).await.unwrap();
        std::future::pending::<()>().await
    };
    assert_eq!(signal.unless_stopped(endless).await?, None);
    assert_eq!(signal.unless_stopped(async { 7 }).await?, None);
    turn.finish().await?;
    assert!(matches!(signal.unless_stopped(async { 7 }).await, Err(midturn::Error::TurnLost)));
    Ok(())
}

#[tokio::test]
async fn a_drop_does_not_wait_for_the_database() -> Result<()> {
    let place = Place::new();
    let queue = MessageQueueManager::open(&place.file).await?;
    queue.enqueue_all(vec![input("a"), input("b")]).await?;
    let first = queue.claim(&main_filter().limit(1), Priority::Next).await?;
    let turn = queue.begin_turn(&id("main")).await?;

    let hog = place.sql();
    hog.execute_batch("BEGIN IMMEDIATE").unwrap();
    let start = std::time::Instant::now();
    drop((first, turn));
    assert!(start.elapsed() < Duration::from_secs(10), "it waited out the busy timeout");
    drop(hog);
    assert_eq!(texts(queue.claim(&main_filter(), Priority::Next).await?.inputs()), ["a", "b"]);
    Ok(())
}

#[tokio::test]
async fn a_task_that_panics_counts_a_failure() -> Result<()> {
    let place = Place::new();
    let queue = MessageQueueManager::open(&place.file).await?;
    let uuid = queue.enqueue(input("a")).await?.uuid();
    let claim = queue.claim(&main_filter(), Priority::Next).await?;
    assert!(tokio::spawn(async move { assert!(claim.is_empty(), "on purpose") }).await.is_err());
    let _again = queue.claim(&main_filter(), Priority::Next).await?;
    assert_eq!(queue.status(uuid).await?.map(|record| record.failures), Some(1));
    Ok(())
}

#[tokio::test]
async fn finish_waits_out_a_debounce_and_keeps_the_turn_meanwhile() -> Result<()> {
    let (place, hour) = (Place::new(), Duration::from_secs(3600));
    let builder = midturn::MessageQueueManager::builder().turns(midturn::TurnOptions::default().debounce(hour, hour));
    let queue = MessageQueueManager::from(builder.open(&place.file)?);
    let turn = queue.begin_turn(&id("main")).await?.expect("it was idle");
    queue.enqueue(input("a")).await?;
    let typing = async {
        assert!(matches!(queue.submit(input("b")).await?, Admission::Queued(_)));
        queue.enqueue(QueuedInput::builder(&id("main"), "c").priority(Priority::Now).build()?).await
    };
    let (next, _) = tokio::try_join!(turn.finish(), typing)?;
    assert_eq!(texts(next.expect("input waits").take_seed().inputs()), ["c", "a", "b"]);
    Ok(())
}

/// Polls a future so many times at most, and then drops it.
async fn cut_short<T>(mut polls: u32, future: impl Future<Output = T>) -> Option<T> {
    let mut future = std::pin::pin!(future);
    poll_fn(|task| {
        if polls == 0 {
            return Poll::Ready(None);
        }
        polls -= 1;
        task.waker().wake_by_ref();
        std::thread::yield_now();
        future.as_mut().poll(task).map(Some)
    })
    .await
}

async fn answer(mut next: Option<Turn>) -> Result<()> {
    while let Some(turn) = next {
        for claim in [turn.take_seed(), turn.steer().await?] {
            save(claim).await?;
        }
        next = turn.finish().await?;
    }
    Ok(())
}

async fn save(claim: midturn::tokio::Claim) -> Result<()> {
    let uuids: Vec<_> = claim.inputs().iter().map(|input| input.uuid().to_string()).collect();
    let insert = move |db: &mut Connection| {
        uuids.iter().try_for_each(|uuid| db.execute("INSERT INTO transcript VALUES (?)", [uuid]).map(drop))
    };
    claim.ack_with(insert).await
}

#[test]
fn futures_dropped_at_random_points_lose_nothing_and_strand_nothing() -> Result<()> {
    let (place, mut random) = (Place::new(), fastrand::Rng::with_seed(setting("MIDTURN_SEED", 1)));
    let (sync, main, mut stored) = (place.open(), id("main"), BTreeSet::new());
    sync.update_policy(|policy| policy.max_failures = u32::MAX)?;
    place.sql().execute_batch("CREATE TABLE transcript (uuid)").unwrap();
    let queue = MessageQueueManager::from(sync.clone());

    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    // However slow the disk, one is stored.
    stored.insert(runtime.block_on(queue.enqueue(input("x")))?.uuid().to_string());
    for _ in 0..1500 {
        let (input, kind, polls) = (input("x"), random.u8(..4), 1 << random.u32(..9));
        let work = async {
            queue.enqueue(input.clone()).await?;
            stored.insert(input.uuid().to_string());
            match kind {
                0 => save(queue.wait_and_claim(&main_filter(), Priority::Next, PATIENCE).await?).await,
                1 => answer(queue.next_turn(Contexts::All, PATIENCE).await?).await,
                2 => answer(queue.begin_turn(&main).await?).await,
                _ => match queue.submit(input).await? {
                    Admission::Engaged(turn) => answer(Some(turn)).await,
                    Admission::Queued(_) => Ok(()),
                },
            }
        };
        runtime.block_on(cut_short(polls, work)).transpose()?;
    }
    // The owner stays alive, so nothing is freed by its death. This commit frees nothing either, but
    // comes after any call that is still under way.
    drop(runtime);
    sync.transaction().commit()?;
    eventually(|| {
        let stats = sync.stats().unwrap();
        (stats.states[&State::Claimed] == 0 && stats.contexts.iter().all(|chat| chat.turn_since.is_none()))
            .then_some(())
    });
    let found = place.column("SELECT uuid FROM transcript UNION ALL SELECT uuid FROM midturn_pending");
    let distinct = BTreeSet::from_iter(found.iter().cloned());
    assert_eq!((distinct.len(), stored.difference(&distinct).next()), (found.len(), None));
    Ok(())
}

#[tokio::test]
async fn cancelling_finish_never_turns_an_answer_into_a_failure() -> Result<()> {
    let place = Place::new();
    let queue = MessageQueueManager::open(&place.file).await?;
    let mut hooks = Vec::new();
    for polls in (0..200).map(|round| round % 4) {
        queue.enqueue(input("a")).await?;
        let turn = queue.next_turn(Contexts::All, PATIENCE).await?.expect("a waits");
        assert!(!turn.is_resumed(), "the turn before was answered, and is run again");
        turn.take_seed().ack().await?;
        // Behind another writer, the finish is still waiting when it is dropped.
        let hog = place.sql();
        hog.execute_batch("BEGIN IMMEDIATE").unwrap();
        hooks.push(turn.clone());
        assert!(cut_short(polls, turn.finish()).await.is_none());
    }
    Ok(())
}

#[tokio::test]
async fn a_call_that_was_dropped_in_flight_is_not_overtaken() -> Result<()> {
    let place = Place::new();
    let (queue, first) = (MessageQueueManager::open(&place.file).await?, main_filter().limit(1));
    for _ in 0..100 {
        queue.enqueue(input("a")).await?;
        queue.enqueue(input("b")).await?;
        drop(cut_short(1, queue.claim(&first, Priority::Next)).await);
        let claim = queue.claim(&main_filter(), Priority::Next).await?;
        assert_eq!(texts(claim.inputs()), ["a", "b"]);
        claim.ack().await?;

        drop(cut_short(1, queue.submit(input("a"))).await);
        let Admission::Engaged(turn) = queue.submit(input("b")).await? else { panic!("b is stranded") };
        turn.take_seed().ack().await?;
        if let Some(next) = turn.finish().await? {
            next.take_seed().ack().await?;
            next.finish().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn calls_by_key_reach_an_input_before_and_after_it_arrives() -> Result<()> {
    let (place, main) = (Place::new(), id("main"));
    let queue = MessageQueueManager::open(&place.file).await?;
    assert_eq!(queue.edit_by_key(&main, "1", Edit::new().text("early")).await?, None);
    assert!(queue.remove_by_key(&main, "2").await?);
    for key in ["1", "2", "3", "4"] {
        queue.enqueue(QueuedInput::builder(&main, "old").key(key).build()?).await?;
    }
    assert!(queue.edit_by_key(&main, "3", Edit::new().text("late")).await?.is_some());
    assert!(queue.remove_by_key(&main, "4").await? && !queue.remove_by_key(&main, "4").await?);
    assert_eq!(texts(&queue.snapshot().await?), ["early", "late"]);
    assert_eq!(queue.status_by_key(&main, "2").await?.map(|record| record.state), Some(State::Cancelled));
    assert_eq!(queue.status_by_key(&main, "5").await?, None);
    assert!(matches!(queue.remove_by_key(&main, "").await, Err(Error::Invalid(_))));
    Ok(())
}

fn command(text: &str) -> QueuedInput {
    QueuedInput::builder(&id("main"), text).detect_command().build().unwrap()
}

#[tokio::test]
async fn a_turn_takes_what_suits_it_and_waits_for_a_command_until_stop() -> Result<()> {
    let place = Place::new();
    let (queue, person) = (MessageQueueManager::open(&place.file).await?, MessageQueueManager::from(place.open()));
    let turn = queue.begin_turn(&id("main")).await?.expect("it was idle");
    person.enqueue_all(vec![input("a"), input("b"), command("/clear")]).await?;
    let steering = turn.steer_matching(|input| input.text() == "b").await?;
    assert_eq!(texts(steering.inputs()), ["b"]);
    steering.ack().await?;

    assert!(turn.wait_for_command(&["/approve"], Duration::from_millis(1)).await?.is_empty());
    let (answer, _) =
        tokio::try_join!(turn.wait_for_command(&["/approve"], PATIENCE), person.enqueue(command("/approve")))?;
    assert_eq!(texts(answer.inputs()), ["/approve"]);
    answer.ack().await?;

    let stopped = tokio::time::timeout(PATIENCE, turn.wait_for_command(&["/approve"], Duration::MAX));
    let (answer, was_running) = tokio::join!(stopped, person.interrupt(id("main"), Stop::Keep));
    assert!(was_running? && answer.expect("Stop ends the wait")?.is_empty());
    assert_eq!(texts(&queue.snapshot().await?), ["a", "/clear"]);
    Ok(())
}

#[tokio::test]
async fn cancelled_steering_and_waits_for_a_command_leave_the_input_to_the_next_call() -> Result<()> {
    let place = Place::new();
    let queue = MessageQueueManager::open(&place.file).await?;
    let turn = queue.begin_turn(&id("main")).await?.expect("it was idle");
    for polls in (0..100).map(|round| 1 << (round % 8)) {
        queue.enqueue_all(vec![input("a"), command("/approve")]).await?;
        drop(cut_short(polls, turn.steer_matching(|_| true)).await);
        drop(cut_short(polls, turn.wait_for_command(&["/approve"], PATIENCE)).await);
        let claims = [turn.wait_for_command(&["/approve"], PATIENCE).await?, turn.steer_matching(|_| true).await?];
        for (claim, text) in claims.into_iter().zip(["/approve", "a"]) {
            assert_eq!(texts(claim.inputs()), [text]);
            claim.ack().await?;
        }
    }
    assert!(queue.history(Contexts::All, 0, usize::MAX).await?.iter().all(|record| record.failures == 0));
    Ok(())
}

#[tokio::test]
async fn a_follower_that_is_cancelled_at_any_point_misses_nothing() -> Result<()> {
    let place = Place::new();
    let (queue, other) = (MessageQueueManager::open(&place.file).await?, MessageQueueManager::from(place.open()));
    let (mut cursor, mut heard) = (queue.event_cursor().await?, Vec::new());
    assert!(queue.follow(Contexts::All, &mut cursor, Duration::from_millis(1)).await?.is_empty());
    for polls in (0..100).map(|round| 1 << (round % 8)) {
        other.enqueue(input("a")).await?;
        let events = cut_short(polls, queue.follow(id("main"), &mut cursor, PATIENCE)).await;
        heard.extend(events.transpose()?.into_iter().flatten());
    }
    heard.extend(queue.follow(id("main"), &mut cursor, Duration::ZERO).await?);
    let (last, _) = tokio::try_join!(queue.follow(id("main"), &mut cursor, PATIENCE), other.pause(id("main")))?;
    heard.extend(last);
    assert_eq!(heard.len(), 101);
    assert_eq!(heard, events_after(other.as_sync(), &Contexts::All, EventCursor::START));
    Ok(())
}
