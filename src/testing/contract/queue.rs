//! Order, isolation, dedupe and listeners.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde_json::json;

use super::rig::*;
use crate::{Change, Error, Event, Filter, LoggingMessageQueueListener, Mode, Priority, QueuedInput, Result, State};

pub fn order_is_by_priority_then_arrival(rig: &Rig) -> Result<()> {
    rig.put("a? b c! d e! f?")?;
    assert_eq!(rig.waiting()?, ["c!", "e!", "b", "d", "a?", "f?"]);
    assert_eq!(rig.queue.peek(&rig.filter())?.expect("one waits").text(), "c!");
    assert_eq!(rig.queue.dequeue(&rig.filter())?.expect("one waits").text(), "c!");
    assert_eq!(texts(&rig.queue.drain_for_injection(&rig.filter(), Priority::Next)?), ["e!", "b", "d"]);
    assert_eq!(rig.queue.size()?, 2);
    assert_eq!(texts(&rig.queue.drain_for_injection(&rig.filter(), Priority::Later)?), ["a?", "f?"]);
    assert!(rig.queue.dequeue(&rig.filter())?.is_none());
    Ok(())
}

pub fn the_clock_never_decides_order(rig: &Rig) -> Result<()> {
    for word in ["a", "b", "c"] {
        rig.put(word)?;
        rig.clock.rewind(DAY);
    }
    assert_eq!(acked(rig.claim()?)?, ["a", "b", "c"]);
    Ok(())
}

pub fn a_drain_takes_only_the_matching_context(rig: &Rig) -> Result<()> {
    let metrics = LoggingMessageQueueListener::new();
    rig.queue.add_listener(metrics.clone());
    rig.put("a")?;
    rig.store(say("sub", "b"))?;
    assert_eq!(texts(&rig.queue.drain_for_injection(&rig.filter(), Priority::Next)?), ["a"]);
    assert_eq!((metrics.enqueued_count(), metrics.drained_count()), (2, 1));
    assert_eq!(rig.waiting()?, ["b"]);
    Ok(())
}

pub fn a_prefix_is_literal(rig: &Rig) -> Result<()> {
    for context in ["a%/x", "ab/x", "A%/x", "a%", "a%/\u{10ffff}", "a%0", "a%/"] {
        rig.store(say(context, context))?;
    }
    let claim = rig.queue.claim(&Filter::prefix("a%/")?, Priority::Next)?;
    assert_eq!(acked(claim)?, ["a%/x", "a%/\u{10ffff}", "a%/"]);
    assert_eq!(acked(rig.queue.claim(&Filter::context(&id("a%")), Priority::Next)?)?, ["a%"]);
    Ok(())
}

pub fn many_contexts_merge_in_drain_order(rig: &Rig) -> Result<()> {
    let input = |n: usize| say(&format!("c{}", n * 7 % 11), &n.to_string()).priority(Priority::ALL[n % 3]).build();
    let mut inputs = (0..900).map(input).collect::<Result<Vec<_>>>()?;
    rig.queue.enqueue_all(inputs.clone())?;
    inputs.sort_by_key(QueuedInput::priority);
    let listed = rig.queue.list(&Filter::all()).map(|record| Ok(record?.input)).collect::<Result<Vec<_>>>()?;
    assert_eq!(listed, inputs);
    assert_eq!(rig.queue.claim(&Filter::all().limit(310), Priority::Later)?.inputs(), &inputs[..310]);
    Ok(())
}

pub fn a_list_is_a_copy_up_to_its_priority(rig: &Rig) -> Result<()> {
    rig.put("a? b c!")?;
    let listed = rig.queue.list_by_max_priority(&rig.filter(), Priority::Next)?;
    assert_eq!(rig.queue.depth(&rig.main)?, 3);
    rig.queue.clear(&rig.main)?;
    assert_eq!(texts(&listed), ["c!", "b"]);
    Ok(())
}

pub fn remove_is_idempotent(rig: &Rig) -> Result<()> {
    let uuid = rig.put("a")?[0];
    assert!(rig.queue.remove(uuid)?);
    assert!(!rig.queue.remove(uuid)?);
    assert!(!rig.queue.remove(uuid::Uuid::nil())?);
    assert_eq!(rig.state(uuid)?, Some(State::Cancelled));
    Ok(())
}

pub fn every_field_comes_back_unchanged(rig: &Rig) -> Result<()> {
    let text = format!(" nul\0 crlf\r\n 한국어 🦀 \\000 '); --{}\n", "long ".repeat(3000));
    let attachment = json!({"nul": "\0", "float": 0.1 + 0.2, "big": u64::MAX});
    let input = say("방 1", &text).source("sub").metadata("k\0", "v\0").attachment(attachment).ttl(DAY);
    let input = input.author("김 '); --").mode(Mode::FollowUp).coalescing_key("k").detect_command().build()?;
    rig.queue.enqueue(input.clone())?;
    rig.store(say("방 1", "").attachment(json!("picture")))?;
    let stored = rig.other().0.drain_for_injection(&Filter::all(), Priority::Next)?;
    let fields =
        |i: &QueuedInput| (i.uuid(), i.context().clone(), i.source().map(String::from), i.ttl(), i.metadata().clone());
    assert_eq!(fields(&stored[0]), fields(&input));
    assert_eq!((stored[0].author(), stored[0].mode()), (input.author(), Mode::FollowUp));
    assert_eq!((stored[0].coalescing_key(), stored[0].detects_command()), (Some("k"), true));
    assert_eq!((stored[0].text(), stored[0].attachments()), (input.text(), input.attachments()));
    assert_eq!(stored[0].enqueued_at(), crate::Clock::now(&rig.clock));
    assert_eq!((stored[1].text(), stored[1].attachments()), ("", &[json!("picture")][..]));
    Ok(())
}

pub fn the_first_copy_of_a_uuid_wins(rig: &Rig) -> Result<()> {
    let first = rig.queue.enqueue(say("main", "first").key("m1").build()?)?;
    assert_eq!((first.is_duplicate(), first.depth(), first.state()), (false, 1, State::Pending));
    assert_eq!(acked(rig.claim()?)?, ["first"]);
    let second = rig.queue.enqueue(say("main", "second").key("m1").build()?)?;
    assert_eq!((second.is_duplicate(), second.depth(), second.state()), (true, 0, State::Acked));
    assert_eq!(second.sequence(), first.sequence());
    assert!(matches!(rig.store(say("sub", "x").uuid(first.uuid())), Err(Error::UuidInUse { .. })));
    assert_ne!(rig.store(say("sub", "same key").key("m1"))?, first.uuid());
    assert_eq!(rig.heard(Change::Enqueued), ["first", "same key"]);
    Ok(())
}

pub fn a_batch_is_all_or_nothing(rig: &Rig) -> Result<()> {
    let taken = rig.put("a")?[0];
    let batch = vec![say("main", "b").build()?, say("sub", "c").uuid(taken).build()?];
    assert!(rig.queue.enqueue_all(batch).is_err());
    assert_eq!((rig.waiting()?, rig.queue.depth(&rig.main)?), (vec!["a".to_owned()], 1));
    assert_eq!(rig.heard(Change::Enqueued), ["a"]);
    Ok(())
}

pub fn a_failing_caller_does_not_fail_those_it_shares_a_commit_with(rig: &Rig) -> Result<()> {
    let taken = rig.store(say("sub", "taken"))?;
    race(&vec![rig.queue.clone(); 6], |number, queue| {
        for _ in 0..40 {
            let mut batch = vec![say("main", if number % 2 == 0 { "kept" } else { "undone" }).build()?];
            batch.extend((number % 2 == 1).then(|| say("main", "clash").uuid(taken).build()).transpose()?);
            assert_eq!(queue.enqueue_all(batch).is_ok(), number % 2 == 0);
        }
        Ok(())
    })?;
    assert_eq!(acked(rig.claim()?)?, ["kept"; 120]);
    assert_eq!(rig.heard(Change::Enqueued).len(), 121);
    Ok(())
}

pub fn a_sequence_is_never_reused(rig: &Rig) -> Result<()> {
    let first = rig.queue.enqueue(say("main", "a").build()?)?;
    rig.claim()?.ack()?;
    assert_eq!(rig.queue.purge(State::Acked)?, 1);
    assert!(rig.other().0.enqueue(say("main", "b").build()?)?.sequence() > first.sequence());
    Ok(())
}

pub fn a_predicate_sees_only_its_context_and_priority(rig: &Rig) -> Result<()> {
    rig.put("a b later? c d")?;
    rig.store(say("sub", "elsewhere"))?;
    let (unwanted, calls) = (String::from("b"), Cell::new(0));
    let filter = rig.filter().limit(2).matching(|input| {
        calls.set(calls.get() + 1);
        assert_eq!(input.text().len(), 1);
        input.text() != unwanted
    });
    assert_eq!(texts(&rig.queue.drain_for_injection(&filter, Priority::Next)?), ["a", "c"]);
    assert_eq!(texts(&rig.queue.drain_for_injection(&filter, Priority::Next)?), ["d"]);
    assert!(calls.get() >= 5);
    Ok(())
}

pub fn a_predicate_that_panics_changes_nothing(rig: &Rig) -> Result<()> {
    rig.put("a b")?;
    for fatal in ["a", "b"] {
        panics(|panic| {
            drop(rig.queue.claim(&rig.filter().matching(|input| input.text() != fatal || panic()), Priority::Next))
        });
    }
    assert_eq!(rig.claim()?.inputs().iter().map(QueuedInput::deliveries).collect::<Vec<_>>(), [1, 1]);
    Ok(())
}

pub fn a_predicate_that_calls_the_queue_gets_an_error(rig: &Rig) -> Result<()> {
    rig.put("a")?;
    let is_refused =
        |_: &QueuedInput| matches!((rig.put("b"), rig.queue.size()), (Err(Error::Reentrant), Err(Error::Reentrant)));
    assert_eq!(texts(&rig.queue.drain_for_injection(&rig.filter().matching(is_refused), Priority::Next)?), ["a"]);
    Ok(())
}

pub fn racing_consumers_never_share_an_input(rig: &Rig) -> Result<()> {
    let (other, _) = rig.other();
    let taken = race(&[rig.queue.clone(), rig.queue.clone(), other.clone(), other], |number, queue| {
        let (mut taken, filter) = (Vec::new(), Filter::context(&id("main")));
        for round in 0..50 {
            queue.enqueue(say("main", &format!("{number}-{round}")).build()?)?;
            match number % 2 {
                0 => taken.extend(texts(queue.dequeue(&filter.clone().matching(|_| true))?.as_slice())),
                _ => taken.extend(acked(queue.claim(&filter.clone().limit(2), Priority::Next)?)?),
            }
        }
        Ok(taken)
    })?;
    let taken = [taken.concat(), rig.waiting()?].concat();
    assert_eq!((taken.len(), BTreeSet::from_iter(&taken).len()), (200, 200));
    Ok(())
}

pub fn listeners_hear_after_the_commit_in_drain_order(rig: &Rig) -> Result<()> {
    let other = rig.other().0;
    let (sender, seen) = std::sync::mpsc::channel();
    rig.queue.add_listener(|_: &Event| std::panic::resume_unwind(Box::new("on purpose")));
    let listener = rig.queue.add_listener(move |event: &Event| {
        let state = other.status(event.input().uuid()).ok().flatten().map(|record| record.state);
        let _ = sender.send((event.change(), event.input().text().to_owned(), state));
    });
    rig.put("a b!")?;
    rig.claim()?.ack()?;
    assert!(rig.queue.remove_listener(listener) && !rig.queue.remove_listener(listener));
    rig.put("unheard")?;
    let expected = [
        (Change::Enqueued, "a", State::Pending),
        (Change::Enqueued, "b!", State::Pending),
        (Change::Drained, "b!", State::Acked),
        (Change::Drained, "a", State::Acked),
    ];
    assert_eq!(Vec::from_iter(seen), expected.map(|(change, text, state)| (change, text.to_owned(), Some(state))));
    Ok(())
}
