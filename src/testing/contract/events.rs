//! Events, for listeners and for followers in any process.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use super::rig::*;
use crate::sync::lock;
use crate::testing::Fault;
use crate::{
    Activity, Change, Contexts, Edit, Error, Event, EventCursor, LoggedEvent, MessageQueueManager, PauseEvent,
    QueueMetricsInterceptor, Result, Stop,
};

fn read(queue: &MessageQueueManager, contexts: &Contexts, cursor: &mut EventCursor) -> Result<Vec<LoggedEvent>> {
    let mut all = Vec::new();
    while let events @ [_, ..] = &queue.follow(contexts, cursor, Duration::ZERO)?[..] {
        all.extend_from_slice(events);
    }
    Ok(all)
}

fn names(events: &[LoggedEvent]) -> String {
    Vec::from_iter(events.iter().map(|event| event.activity.name())).join(" ")
}

pub fn another_owner_follows_every_kind_of_event(rig: &Rig) -> Result<()> {
    let (page, _) = rig.other();
    let mut cursor = page.event_cursor()?;
    let [edited, cancelled] = rig.put("a b")?[..] else { unreachable!() };
    rig.queue.edit(edited, Edit::new().text("secret"))?;
    rig.queue.remove(cancelled)?;
    rig.answer_all()?;
    engage(&rig.queue, "c")?.suspend(None)?;
    rig.next_turn()?.expect("it is owed").fail("503")?;
    rig.queue.interrupt(&rig.main, Stop::Pause)?;
    rig.queue.resume(&rig.main)?;
    let expired = rig.store(say("main", "d").ttl(SECOND))?;
    rig.clock.advance(SECOND);
    // The process whose reaper removes it dies before it can tell anyone.
    let (reaper, faults) = rig.other();
    faults.after_commit(1, Fault::Crash);
    assert!(reaper.reap().is_err());

    let events = read(&page, &(&rig.main).into(), &mut cursor)?;
    let expected = "enqueued enqueued updated cancelled begun drained finished enqueued begun suspended begun failed \
                    paused stopped dead given-up resumed enqueued expired";
    assert_eq!(names(&events), expected);
    assert!(!format!("{events:?}").contains("secret"));
    assert!(matches!(&events[11].activity, Activity::Turn(turn) if turn.reason.as_deref() == Some("503")));
    assert!(matches!(&events[18].activity, Activity::Input(input) if input.uuid == expired && input.reason.is_some()));
    assert_eq!((events[18].at, events[18].cursor), (crate::Clock::now(&rig.clock), cursor));
    for (at, event) in events.iter().enumerate() {
        assert_eq!(read(&page, &Contexts::All, &mut event.cursor.to_string().parse()?)?, events[at + 1..]);
    }
    Ok(())
}

pub fn a_follower_hears_only_of_its_contexts_and_the_pauses_that_cover_them(rig: &Rig) -> Result<()> {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let pauses = heard.clone();
    rig.queue.add_listener(crate::on_pause(move |event: &PauseEvent| lock(&pauses).push(event.is_paused)));
    (0..300).try_for_each(|_| rig.store(say("other", "x")).map(drop))?;
    ["chat/\"1\"", "chat/\"1\"/sub"].into_iter().try_for_each(|id| rig.store(say(id, "a")).map(drop))?;
    for _ in 0..2 {
        rig.queue.pause(Contexts::prefix("ch")?)?;
        rig.queue.resume(id("other"))?;
    }
    rig.queue.resume(Contexts::All)?;
    let story =
        |contexts: Contexts| read(&rig.queue, &contexts, &mut { EventCursor::START }).map(|events| names(&events));
    assert_eq!(story(id("chat/\"1\"").into())?, "enqueued paused resumed");
    assert_eq!(story(Contexts::prefix("chat/")?)?, "enqueued enqueued paused resumed");
    assert_eq!(story(id("main").into())?, "resumed");
    assert_eq!(*lock(&heard), [true, false]);
    Ok(())
}

pub fn a_follower_misses_nothing_beside_racing_writers(rig: &Rig) -> Result<()> {
    const EACH: usize = 40;
    let queues = [rig.other().0, rig.other().0, rig.other().0, rig.other().0];
    let mut heard = race(&queues, |number, queue| {
        let (mut cursor, mut heard) = (EventCursor::START, Vec::new());
        for round in (0..EACH).filter(|_| number > 0) {
            let context = ["a", "b"][(number + round) % 2];
            queue.enqueue(say(context, "x").build()?)?;
        }
        while number == 0 && heard.len() < 3 * EACH {
            let events = queue.follow(Contexts::All, &mut cursor, PATIENCE)?;
            assert!(!events.is_empty(), "only {} were heard", heard.len());
            heard.extend(events);
        }
        Ok(heard)
    })?;
    let heard = heard.swap_remove(0).into_iter().map(|event| match event.activity {
        Activity::Input(input) => (input.context, input.uuid),
        other => panic!("{other:?}"),
    });
    let stored = rig.queue.snapshot()?.into_iter().map(|input| (input.context().clone(), input.uuid()));
    let [mut heard, mut stored] = [Vec::from_iter(heard), Vec::from_iter(stored)];
    [&mut heard, &mut stored].into_iter().for_each(|inputs| inputs.sort_by_key(|(context, _)| context.clone()));
    assert_eq!(heard, stored);
    Ok(())
}

pub fn a_large_commit_is_logged_whole_and_a_failed_one_not_at_all(rig: &Rig) -> Result<()> {
    let batch = || (0..1000).map(|_| say("main", "x").build()).collect::<Result<Vec<_>>>();
    let taken = rig.queue.enqueue_all(batch()?)?[0].uuid();
    assert!(rig.queue.enqueue_all([batch()?, vec![say("other", "x").uuid(taken).build()?]].concat()).is_err());
    assert_eq!(read(&rig.queue, &Contexts::All, &mut { EventCursor::START })?.len(), 1000);
    Ok(())
}

pub fn a_cursor_that_is_too_old_is_told_so(rig: &Rig) -> Result<()> {
    let old = rig.queue.event_cursor()?;
    rig.put("a")?;
    let (mut idle, all) = (rig.queue.event_cursor()?, Contexts::All);
    rig.clock.advance(7 * DAY - SECOND);
    rig.queue.reap()?;
    assert_eq!(names(&read(&rig.queue, &all, &mut { old })?), "enqueued");
    rig.clock.advance(SECOND);
    rig.queue.reap()?;

    let mut cursor = old;
    assert!(matches!(read(&rig.queue, &all, &mut cursor), Err(Error::CursorTooOld)) && cursor == old);
    assert!(matches!(read(&rig.queue, &all, &mut format!("{}-0", i64::MAX).parse()?), Err(Error::Invalid(_))));
    rig.queue.clear(&rig.main)?;
    assert_eq!(names(&read(&rig.queue, &all, &mut idle)?), "cancelled");
    assert_eq!(names(&read(&rig.queue, &all, &mut { EventCursor::START })?), "cancelled");
    Ok(())
}

pub fn a_slow_listener_cannot_put_drained_before_enqueued(rig: &Rig) -> Result<()> {
    let ((arrive, has_arrived), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel::<()>());
    let (heard, may_go_on) = (Arc::new(Mutex::new(Vec::new())), Mutex::new(may_go_on));
    let changes = heard.clone();
    rig.queue.add_listener(move |event: &Event| {
        if event.change() == Change::Enqueued && event.input().text() == "slow" {
            let _ = (arrive.send(()), lock(&may_go_on).recv());
        }
        lock(&changes).push(format!("{} {}", event.change().name(), event.input().text()));
    });
    let queue = &rig.queue;
    std::thread::scope(|scope| {
        scope.spawn(|| queue.enqueue(say("main", "slow").build()?));
        let _go_on = (has_arrived.recv(), go_on);
        rig.put("quick")?;
        rig.claim()?.ack()
    })?;
    assert_eq!(*lock(&heard), ["ENQUEUED quick", "DRAINED quick", "ENQUEUED slow", "DRAINED slow"]);
    Ok(())
}

pub fn what_a_listener_does_is_heard_after_its_cause(rig: &Rig) -> Result<()> {
    let (queue, heard) = (rig.queue.clone(), Arc::new(Mutex::new(Vec::new())));
    let censor = rig.queue.add_listener(move |event: &Event| drop(queue.remove(event.input().uuid())));
    let events = heard.clone();
    rig.queue.add_listener(move |event: &Event| lock(&events).push(event.clone()));
    rig.put("a")?;
    rig.queue.remove_listener(censor);
    let [first, second] = &lock(&heard)[..] else { panic!("two things happened") };
    assert!(first.change() == Change::Enqueued && second.reason() == Some("cancelled") && first != second);
    Ok(())
}

pub fn the_interceptor_counts_what_other_owners_did(rig: &Rig) -> Result<()> {
    let (metrics, (other, _)) = (QueueMetricsInterceptor::new(&rig.queue), rig.other());
    rig.put("before")?;
    metrics.intercept(&rig.main, || {
        other.enqueue_all(vec![say("main", "a").build()?, say("elsewhere", "b").build()?])?;
        metrics.intercept(&id("elsewhere"), || other.enqueue(say("elsewhere", "d").build()?))?;
        rig.put("c")?;
        rig.claim()?.ack()
    })?;
    assert_eq!((metrics.enqueued_during_executions(), metrics.drained_during_executions()), (3, 3));
    Ok(())
}
