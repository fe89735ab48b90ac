//! Due times, moves and coalescing.

use std::time::Duration;

use chrono::{DateTime, Utc};

use super::rig::*;
use crate::{
    Change, Clock, Contexts, Edit, Error, Filter, Interrupt, Overflow, Position, Priority, Removal, Result, State,
    Stop, TurnOptions,
};

const MILLISECOND: Duration = Duration::from_millis(1);

fn moved(position: Position) -> Edit {
    Edit::new().move_to(position)
}

pub fn nothing_is_delivered_before_it_is_due(rig: &Rig) -> Result<()> {
    let (producer, faults) = rig.other();
    producer.enqueue(say("main", "remind!").delay(10 * MINUTE).build()?)?;
    faults.crash();
    rig.clock.advance(10 * MINUTE - MILLISECOND);
    for filter in [rig.filter(), Filter::all()] {
        assert!(rig.queue.claim(&filter, Priority::Later)?.is_empty());
        assert!(rig.queue.dequeue(&filter)?.is_none() && rig.queue.peek(&filter)?.is_none());
    }
    assert!(rig.next_turn()?.is_none());
    assert_eq!(rig.answer_all()?, NOTHING);
    let turn = engage(&rig.queue, "a")?;
    assert_eq!(turn.signal().check()?, None);
    assert_eq!(run_out(Some(turn))?, ["a"]);
    assert_eq!((rig.waiting()?, rig.queue.depth(&rig.main)?), (vec!["remind!".into()], 1));

    rig.clock.advance(MILLISECOND);
    assert_eq!(rig.answer_all()?, ["remind!"]);
    Ok(())
}

pub fn a_due_input_joins_the_end_of_its_tier(rig: &Rig) -> Result<()> {
    rig.store(say("main", "second").delay(2 * MINUTE))?;
    rig.store(say("main", "first").delay(MINUTE))?;
    rig.store(say("main", "last").delay(DAY))?;
    rig.put("a")?;
    rig.clock.advance(2 * MINUTE);
    // What is claimed keeps its place too.
    let held = rig.queue.claim(&rig.filter().limit(2), Priority::Next)?;
    rig.put("b")?;
    held.release()?;
    assert_eq!(rig.waiting()?, ["a", "first", "second", "b", "last"]);
    assert_eq!(acked(rig.claim()?)?, ["a", "first", "second", "b"]);

    rig.clock.advance(DAY);
    rig.queue.reap()?;
    rig.store(say("other", "c"))?;
    assert_eq!(acked(rig.queue.claim(&Filter::all(), Priority::Next)?)?, ["last", "c"]);
    Ok(())
}

pub fn an_input_that_has_joined_its_tier_stays_due_if_the_clock_steps_back(rig: &Rig) -> Result<()> {
    rig.store(say("main", "a").delay(DAY))?;
    rig.clock.advance(DAY);
    rig.queue.reap()?;
    rig.clock.rewind(DAY);
    assert!(rig.queue.peek(&rig.filter())?.is_some());
    assert_eq!(rig.answer_all()?, ["a"]);
    Ok(())
}

pub fn many_inputs_with_one_due_time_keep_their_order(rig: &Rig) -> Result<()> {
    let texts = Vec::from_iter((0..700).map(|number| number.to_string()));
    let inputs = texts.iter().map(|text| say("main", text).delay(MINUTE).build());
    rig.queue.enqueue_all(inputs.collect::<Result<_>>()?)?;
    assert_eq!(rig.waiting()?, texts);
    assert_eq!(rig.queue.list(&rig.filter()).count(), 700);
    rig.clock.advance(MINUTE);
    rig.put("a")?;
    assert_eq!(acked(rig.claim()?)?, [texts, vec!["a".into()]].concat());
    Ok(())
}

pub fn a_scheduled_input_counts_for_caps_and_its_ttl_starts_when_it_is_due(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| (policy.cap, policy.ttl) = (Some(1), Some(MINUTE)))?;
    let uuid = rig.store(say("main", "a").delay(DAY))?;
    assert!(matches!(rig.put("b"), Err(Error::QueueFull { .. })));
    rig.clock.advance(DAY + MINUTE - MILLISECOND);
    assert_eq!(rig.queue.reap()?.expired, 0);
    rig.clock.advance(MILLISECOND);
    assert_eq!((rig.queue.reap()?.expired, rig.state(uuid)?), (1, Some(State::Expired)));
    Ok(())
}

pub fn a_scheduled_input_can_be_edited_and_cancelled(rig: &Rig) -> Result<()> {
    let [a, b, c] = ["a", "b", "c"].map(|text| rig.store(say("main", text).delay(DAY)));
    let (a, b, later) = (a?, b?, rig.put("later")?[0]);
    assert!(rig.queue.remove(c?)?);
    assert_eq!(
        rig.queue.edit(later, Edit::new().due_at(rig.clock.now() + MINUTE))?.due_at(),
        Some(rig.clock.now() + MINUTE)
    );
    rig.queue.edit(b, Edit::new().text("now").due_at(DateTime::UNIX_EPOCH))?;
    let refused = rig.queue.edit(a, Edit::new().text("x").due_at(DateTime::<Utc>::MAX_UTC));
    assert!(refused.is_err_and(|error| error.to_string().contains("due time")));
    assert_eq!(rig.answer_all()?, ["now"]);
    rig.clock.advance(MINUTE);
    assert_eq!(rig.answer_all()?, ["later"]);

    rig.put("typed")?;
    rig.queue.interrupt(&rig.main, Stop::Discard)?;
    assert_eq!(rig.waiting()?, ["a"]);
    assert_eq!(rig.queue.clear(&rig.main)?, 1);
    Ok(())
}

pub fn a_worker_finds_due_input_behind_what_it_does_not_take(rig: &Rig) -> Result<()> {
    rig.put("idle?")?;
    rig.store(say("main", "a").delay(MINUTE))?;
    rig.store(say("main", "b?").delay(SECOND))?;
    rig.store(say("other", "c").delay(DAY))?;
    rig.store(say("third", "e?"))?;
    rig.store(say("third", "f").delay(DAY))?;
    rig.store(say("other", "d!").delay(2 * MINUTE))?;
    for expected in [&NOTHING[..], &["a"], &["d!"]] {
        assert_eq!(rig.answer_all()?, expected);
        rig.clock.advance(MINUTE);
    }
    let asking = rig.with_turns(TurnOptions::default().seed_up_to(Priority::Later));
    assert_eq!(run_out(asking.next_turn(Contexts::All, Duration::ZERO)?)?, ["idle?+b?"]);
    assert_eq!(run_out(asking.next_turn(Contexts::All, Duration::ZERO)?)?, ["e?"]);
    Ok(())
}

pub fn due_now_input_raises_the_signal_and_steers(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    turn.take_seed().ack()?;
    rig.store(say("main", "a!").delay(MINUTE))?;
    assert!(turn.steer()?.is_empty());
    rig.clock.advance(MINUTE);
    assert_eq!(turn.signal().wait(PATIENCE)?, Some(Interrupt::Urgent));
    assert_eq!(run_out(Some(turn))?, ["a!"]);
    Ok(())
}

pub fn the_third_input_moves_to_the_front_without_interrupting_the_turn(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    turn.take_seed().ack()?;
    let [a, b, c, d] = rig.put("a b c d")?[..] else { unreachable!() };
    let sequence = rig.queue.status(c)?.map(|record| record.sequence);
    rig.events();
    let new = rig.queue.edit(c, moved(Position::Front))?;
    assert_eq!((new.uuid(), new.sequence(), turn.signal().check()?), (c, sequence, None));
    assert_eq!(rig.events(), [(Change::Updated, "c".into())]);
    assert_eq!(rig.waiting()?, ["c", "a", "b", "d"]);

    rig.queue.edit(d, moved(Position::Before(b)))?;
    rig.queue.edit(a, moved(Position::Back))?;
    rig.put("e")?;
    rig.queue.edit(c, moved(Position::After(a)))?;
    let steering = turn.steer()?;
    assert_eq!(texts(steering.inputs()), ["d", "b", "a", "c", "e"]);
    steering.ack()?;
    let history = rig.queue.history(&rig.main, 0, 10)?;
    assert!(history.len() == 6 && history.is_sorted_by_key(|record| record.sequence));
    Ok(())
}

pub fn any_number_of_moves_into_one_gap_keeps_the_order(rig: &Rig) -> Result<()> {
    let mut order = Vec::new();
    for number in 0..40 {
        order.push(rig.store(say("main", &number.to_string()))?);
        rig.store(say("other", "x"))?;
    }
    for round in 0..200 {
        let last = order.remove(39);
        let (at, position) = match round / 50 {
            0 => (0, Position::Front),
            1 => (1, Position::After(order[0])),
            2 => (round % 39, Position::Before(order[round % 39])),
            _ => (38, Position::Before(order[38])),
        };
        rig.queue.edit(last, moved(position))?;
        order.insert(at, last);
        let filter = if round % 2 == 0 { rig.filter() } else { Filter::prefix("m")? };
        let listed = rig.queue.list(&filter).map(|record| Ok(record?.input.uuid()));
        assert_eq!(listed.collect::<Result<Vec<_>>>()?, order);
        assert_eq!(rig.queue.peek(&filter)?.map(|input| input.uuid()), Some(order[0]));
    }
    Ok(())
}

pub fn an_edit_can_make_an_input_due_and_first(rig: &Rig) -> Result<()> {
    let a = rig.put("a b")?[0];
    let scheduled = rig.store(say("main", "c").delay(DAY))?;
    let at_once = || moved(Position::Front).due_at(rig.clock.now());
    rig.queue.edit(a, at_once())?;
    assert_eq!(rig.waiting()?, ["a", "b", "c"]);
    rig.queue.edit(scheduled, at_once())?;
    assert_eq!(rig.answer_all()?, ["c+a+b"]);
    Ok(())
}

pub fn a_move_that_cannot_be_made_names_the_cause_and_changes_nothing(rig: &Rig) -> Result<()> {
    let claimed = rig.put("claimed")?[0];
    let claim = rig.claim()?;
    let [a, urgent] = rig.put("a urgent!")?[..] else { unreachable!() };
    let (elsewhere, scheduled) = (rig.store(say("other", "b"))?, rig.store(say("main", "c").delay(DAY))?);
    let before = (rig.waiting()?, rig.events());
    for (uuid, position, cause) in [
        (claimed, Position::Back, "it is claimed"),
        (a, Position::Before(claimed), "it is claimed"),
        (a, Position::After(elsewhere), "another context"),
        (a, Position::Before(urgent), "another priority"),
        (a, Position::After(scheduled), "not due"),
        (scheduled, Position::Front, "not due"),
        (a, Position::After(crate::Uuid::nil()), "no input has"),
    ] {
        let error = rig.queue.edit(uuid, moved(position).text("changed")).expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!((rig.waiting()?, rig.events()), (before.0, Vec::new()));
    rig.queue.edit(a, moved(Position::Before(urgent)).priority(Priority::Now))?;
    claim.release()?;
    assert_eq!(rig.answer_all()?, ["a+urgent!+claimed", "b"]);
    Ok(())
}

pub fn a_page_may_end_between_two_inputs_at_one_position(rig: &Rig) -> Result<()> {
    let [a, b] = rig.put("a b")?[..] else { unreachable!() };
    // The second takes the position of the first, which then returns to it.
    rig.queue.edit(b, moved(Position::Front))?;
    rig.queue.dequeue(&rig.filter().matching(|input| input.uuid() == a))?;
    rig.queue.requeue(a)?;
    for filter in [rig.filter(), Filter::all()] {
        assert!(rig.queue.peek(&filter.matching(|input| input.uuid() == b))?.is_some());
    }
    Ok(())
}

pub fn heartbeats_do_not_pile_up(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| policy.cap = Some(3))?;
    let beat =
        |context, minute: u32| say(context, &format!("beat{minute}")).coalescing_key("beat").key(minute.to_string());
    rig.store(beat("main", 0))?;
    let turn = rig.next_turn()?.expect("the first beat waits");
    rig.store(say("main", "a").coalescing_key("another"))?;
    rig.store(beat("other", 0))?;
    rig.events();
    (1..=60).try_for_each(|minute| rig.store(beat("main", minute)).map(drop))?;
    assert_eq!(rig.heard(Change::Removed(Removal::Cancelled)).len(), 59);
    // A redelivery of an old one replaces nothing.
    assert!(rig.queue.enqueue(beat("main", 7).build()?)?.is_duplicate());
    assert_eq!(run_out(Some(turn))?, ["beat0+a+beat60"]);
    rig.store(beat("main", 61))?;
    assert_eq!(rig.answer_all()?, ["beat0", "beat61"]);
    Ok(())
}

pub fn replacements_cannot_put_a_debounce_off_for_ever(rig: &Rig) -> Result<()> {
    let queue = rig.with_turns(TurnOptions::default().debounce(2 * SECOND, 10 * SECOND));
    for second in 0..10 {
        rig.store(say("main", &second.to_string()).coalescing_key("latest"))?;
        assert!(queue.next_turn(&rig.main, Duration::ZERO)?.is_none());
        rig.clock.advance(SECOND);
    }
    assert_eq!(run_out(queue.next_turn(&rig.main, Duration::ZERO)?)?, ["9"]);
    Ok(())
}

pub fn an_evicted_reminder_is_not_requeued_early(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| (policy.cap, policy.overflow) = (Some(1), Overflow::DropOldest))?;
    let reminder = rig.store(say("main", "a").delay(DAY))?;
    rig.put("b")?;
    assert_eq!(rig.answer_all()?, ["b"]);
    assert_eq!(rig.queue.history(&rig.main, 0, 1)?[0].input.uuid(), reminder);
    rig.queue.requeue(reminder)?;
    assert_eq!(rig.answer_all()?, NOTHING);
    rig.clock.advance(DAY);
    assert_eq!(rig.answer_all()?, ["a"]);
    Ok(())
}
