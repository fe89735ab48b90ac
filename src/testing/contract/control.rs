//! Edit, recall, pause, history and the other calls of an operator.

use std::time::Duration;

use super::rig::*;
use crate::{
    Change, Clock, ContextId, Contexts, Edit, Error, Filter, Mode, Priority, Record, Removal, Result, State,
    TurnChange, WaitReason,
};

pub fn an_edit_keeps_uuid_and_sequence(rig: &Rig) -> Result<()> {
    let uuids = rig.put("a? b")?;
    rig.queue.edit(uuids[0], Edit::new().text("edited").priority(Priority::Next))?;
    assert!(matches!(rig.queue.edit(uuids[1], Edit::new().text("")), Err(Error::Invalid(_))));
    assert!(matches!(rig.queue.edit(uuid::Uuid::nil(), Edit::new()), Err(Error::NotFound(_))));
    assert_eq!(rig.heard(Change::Updated), ["edited"]);
    let claim = rig.claim()?;
    assert_eq!(claim.inputs()[0].uuid(), uuids[0]);
    assert_eq!(acked(claim)?, ["edited", "b"]);
    Ok(())
}

pub fn an_edit_may_change_the_length_freely(rig: &Rig) -> Result<()> {
    let uuid = rig.put("a")?[0];
    for text in ["long ".repeat(2000), "short".into(), "longer ".repeat(3000)] {
        rig.queue.edit(uuid, Edit::new().text(&text))?;
        assert_eq!(rig.waiting()?, [text]);
    }
    Ok(())
}

pub fn an_edit_or_cancel_that_races_a_claim_has_one_winner(rig: &Rig) -> Result<()> {
    let (queues, filter) = ([rig.queue.clone(), rig.other().0], rig.filter());
    for round in 0..60 {
        let uuid = rig.put("old")?[0];
        let outcomes = race(&queues, |number, queue| match (number, round % 2) {
            (0, _) => Ok(acked(queue.claim(&filter, Priority::Next)?)?.concat()),
            (_, 0) => Ok(if queue.remove(uuid)? { "" } else { "old" }.into()),
            _ => match queue.edit(uuid, Edit::new().text("new")) {
                Err(Error::WrongState { .. }) => Ok("old".into()),
                edited => edited.map(|input| input.text().into()),
            },
        })?;
        assert_eq!(outcomes[0], outcomes[1], "what was delivered, and what the other side was told");
    }
    Ok(())
}

pub fn a_held_input_keeps_its_place_until_it_is_released_or_its_time_is_up(rig: &Rig) -> Result<()> {
    let hold = |uuid, span| rig.queue.edit(uuid, Edit::new().hold_for(span));
    let held = rig.put("a b c")?[1];
    hold(held, MINUTE)?;
    rig.put("d now!")?;
    assert_eq!(rig.answer_all()?, ["now!+a"]);
    let until = crate::Clock::now(&rig.clock) + MINUTE;
    assert_eq!(rig.queue.status(held)?.and_then(|record| record.held_until), Some(until));
    assert_eq!(rig.queue.context_stats(&rig.main)?.wait_reason, Some(WaitReason::BackingOff { until }));
    rig.queue.edit(held, Edit::new().text("edited").hold_for(Duration::ZERO))?;
    assert_eq!(rig.answer_all()?, ["edited+c+d"]);

    let held = rig.put("e f")?[0];
    for _renewal in 0..2 {
        hold(held, MINUTE)?;
        rig.clock.advance(MINUTE - SECOND);
        assert_eq!(rig.answer_all()?, NOTHING);
    }
    rig.clock.advance(SECOND);
    assert_eq!(rig.queue.status(held)?.map(|record| (record.held_until, record.failures)), Some((None, 0)));
    assert_eq!(rig.answer_all()?, ["e+f"]);

    let held = rig.put("g h")?[0];
    hold(held, MINUTE)?;
    rig.queue.remove(held)?;
    assert_eq!(rig.answer_all()?, ["h"]);

    rig.put("i! j!")?.into_iter().try_for_each(|uuid| hold(uuid, MINUTE).map(drop))?;
    assert_eq!(rig.answer_all()?, NOTHING, "NOW input passes a hold, but not its own");
    Ok(())
}

pub fn a_hold_keeps_an_input_from_a_resumed_turn(rig: &Rig) -> Result<()> {
    let held = rig.put("a b")?[1];
    rig.next_turn()?.expect("input waits").suspend(None)?;
    rig.queue.edit(held, Edit::new().hold_for(MINUTE))?;
    assert_eq!(rig.answer_all()?, ["a"]);
    rig.queue.resume(&rig.main)?;
    assert_eq!(rig.answer_all()?, ["b"]);

    let held = rig.put("c d")?[0];
    rig.next_turn()?.expect("input waits").suspend(None)?;
    rig.queue.edit(held, Edit::new().hold_for(MINUTE))?;
    assert_eq!([rig.answer_all()?, rig.turns_that(TurnChange::GivenUp)], [NOTHING; 2]);
    rig.clock.advance(MINUTE);
    assert_eq!(rig.answer_all()?, ["c+d"]);
    Ok(())
}

pub fn recall_and_clear_cancel_only_what_waits(rig: &Rig) -> Result<()> {
    rig.put("held")?;
    let claim = rig.claim()?;
    rig.put("a? b")?;
    rig.store(say("main", "report").source("sub"))?;
    rig.store(say("sub", "elsewhere"))?;
    assert_eq!(texts(&rig.queue.recall(&rig.filter().matching(|input| input.source().is_none()))?), ["b", "a?"]);
    assert_eq!(rig.queue.clear(&rig.main)?, 1);
    assert_eq!(rig.heard(Change::Removed(Removal::Cancelled)), ["b", "a?", "report"]);
    assert_eq!(rig.waiting()?, ["elsewhere"]);
    claim.ack()
}

pub fn a_paused_context_accepts_input_and_hands_out_none(rig: &Rig) -> Result<()> {
    rig.other().0.pause(&rig.main)?;
    rig.put("a")?;
    rig.store(say("sub", "b"))?;
    assert!(rig.claim()?.is_empty() && rig.next_turn()?.is_none() && rig.queue.peek(&rig.filter())?.is_none());
    assert_eq!(acked(rig.queue.claim(&Filter::all(), Priority::Next)?)?, ["b"]);
    assert_eq!(rig.waiting()?, ["a"]);
    rig.queue.resume(&rig.main)?;
    assert_eq!(run_out(rig.queue.next_turn(Contexts::All, PATIENCE)?)?, ["a"]);
    Ok(())
}

pub fn a_drained_input_can_be_requeued(rig: &Rig) -> Result<()> {
    let uuid = rig.put("a")?[0];
    rig.queue.drain_for_injection(&rig.filter(), Priority::Next)?;
    rig.put("b")?;
    rig.queue.requeue(uuid)?;
    let claim = rig.claim()?;
    assert!(claim.inputs()[0].is_repeat());
    assert!(matches!(rig.queue.requeue(uuid), Err(Error::WrongState { state: State::Claimed, .. })));
    assert_eq!(acked(claim)?, ["a", "b"]);
    Ok(())
}

pub fn history_pages_by_cursor(rig: &Rig) -> Result<()> {
    let uuids = rig.put("a b? waits? c! d")?;
    rig.queue.remove(rig.store(say("sub", "elsewhere"))?)?;
    rig.queue.remove(uuids[1])?;
    rig.claim()?.ack()?;
    let first = rig.queue.history(&rig.main, 0, 3)?;
    let second = rig.queue.history(&rig.main, first[2].sequence, 3)?;
    let seen: Vec<_> = first.iter().chain(&second).map(|record| record.input.uuid()).collect();
    assert_eq!(seen, [uuids[0], uuids[1], uuids[3], uuids[4]]);
    assert_eq!(rig.queue.history(Contexts::All, 0, usize::MAX)?.len(), 5);
    assert_eq!(rig.queue.history(Contexts::prefix("su")?, 0, 9)?.len(), 1);
    assert_eq!(rig.queue.list_in(State::Cancelled, &Filter::all()).count(), 2);
    assert!(rig.queue.purge(State::Pending).is_err());
    assert_eq!(rig.queue.purge(State::Cancelled)?, 2);
    Ok(())
}

pub fn stats_count_states_and_contexts(rig: &Rig) -> Result<()> {
    let start = crate::Clock::now(&rig.clock);
    rig.put("a? b")?;
    rig.store(say("main", "stale?").ttl(MINUTE))?;
    let _turn = rig.next_turn()?;
    rig.clock.advance(MINUTE);
    rig.put("c!")?;
    rig.queue.pause(id("idle"))?;
    let stats = rig.queue.stats()?;
    assert_eq!(
        [State::Pending, State::Claimed, State::Expired, State::Dead].map(|state| stats.states[&state]),
        [2, 1, 1, 0]
    );
    let [idle, main] = &stats.contexts[..] else { panic!("{stats:?}") };
    assert!(idle.pause_reason.is_some());
    assert_eq!(
        (main.pending, main.claimed, main.oldest_enqueued_at, main.turn_since),
        (2, 1, Some(start), Some(start))
    );
    Ok(())
}

pub fn one_context_has_stats_even_if_it_is_idle(rig: &Rig) -> Result<()> {
    let (other, _) = rig.other();
    let idle = other.context_stats(&rig.main)?;
    assert_eq!((idle.pending, idle.turn, idle.wait_reason), (0, None, None));
    rig.put("a")?;
    let turn = rig.next_turn()?;
    rig.put("b")?;
    let busy = other.context_stats(&rig.main)?;
    assert_eq!((busy.turn, busy.wait_reason), (turn.as_ref().map(|turn| turn.id()), Some(WaitReason::Running)));
    assert_eq!(other.stats()?.contexts, [busy]);
    rig.queue.pause(Contexts::prefix("chat/")?)?;
    assert_eq!(other.context_stats(&id("chat/new"))?.wait_reason, Some(WaitReason::Paused));
    Ok(())
}

/// A repository may search differently once history is long.
pub fn history_is_found_behind_any_backlog(rig: &Rig) -> Result<()> {
    let store =
        |context, count| rig.queue.enqueue_all((0..count).map(|_| say(context, "a").build()).collect::<Result<_>>()?);
    let mut expected = Vec::new();
    for more_history in [0, 10_000] {
        let after = store("waits", 100)?[0].sequence();
        rig.queue.remove(rig.store(say("other", "cancelled"))?)?;
        expected.extend(rig.put("dead")?);
        rig.claim()?.abandon("no")?;
        store("waits", 100)?;
        expected.extend(rig.put("acked")?);
        rig.claim()?.ack()?;
        store("past", more_history)?;
        rig.queue.clear(&ContextId::new("past")?)?;

        let uuids = |records: Vec<Record>| Vec::from_iter(records.iter().map(|record| record.input.uuid()));
        assert_eq!(uuids(rig.queue.history(Contexts::All, after, 3)?)[1..], expected[expected.len() - 2..]);
        assert_eq!(uuids(rig.queue.history(Contexts::prefix("ma")?, 0, 5)?), expected);
    }
    Ok(())
}

pub fn input_that_is_edited_out_of_a_failing_turn_waits_for_no_back_off(rig: &Rig) -> Result<()> {
    let uuid = rig.put("refused")?[0];
    rig.next_turn()?.expect("input waits").fail("400")?;
    rig.queue.edit(uuid, Edit::new().hold_for(MINUTE))?;
    rig.queue.edit(uuid, Edit::new().text("mended").hold_for(Duration::ZERO))?;
    assert_eq!(rig.answer_all()?, ["mended"]);
    Ok(())
}

pub fn every_hold_is_reported_and_resume_lifts_it(rig: &Rig) -> Result<()> {
    let hold = |uuid, span| rig.queue.edit(uuid, Edit::new().hold_for(span));
    let inputs = rig.queue.enqueue_all(vec![say("main", "a").build()?, say("main", "b").build()?])?;
    rig.queue.enqueue_all((0..70).map(|_| say("main", "c").build()).collect::<Result<_>>()?)?;
    let (last, until) = (rig.store(say("main", "d").delay(SECOND))?, rig.clock.now() + DAY);
    for (uuid, span) in [(last, DAY), (inputs[0].uuid(), DAY), (inputs[1].uuid(), SECOND)] {
        hold(uuid, span)?;
    }
    hold(rig.store(say("main", "beat").coalescing_key("beat"))?, SECOND)?;
    rig.store(say("main", "beat").coalescing_key("beat"))?;
    assert_eq!(rig.queue.context_stats(&rig.main)?.wait_reason, Some(WaitReason::BackingOff { until }));
    rig.queue.resume(&rig.main)?;
    rig.clock.advance(SECOND);
    assert_eq!(rig.claim()?.len(), 74);
    Ok(())
}

pub fn an_edit_neither_moves_due_input_by_making_it_due_nor_unmakes_a_command(rig: &Rig) -> Result<()> {
    let [first, command] = rig.put("a /b")?[..] else { unreachable!() };
    rig.queue.edit(first, Edit::new().delay(Duration::ZERO))?;
    assert!(matches!(rig.queue.edit(command, Edit::new().mode(Mode::Passive)), Err(Error::Invalid(_))));
    assert_eq!(rig.answer_all()?, ["a", "/b"]);
    Ok(())
}

pub fn an_edit_that_came_before_its_input_cannot_be_requeued_in_its_place(rig: &Rig) -> Result<()> {
    rig.queue.edit_by_key(&rig.main, "1", Edit::new().text("edited"))?;
    let stand_in = rig.queue.status_by_key(&rig.main, "1")?.expect("it is in history").input.uuid();
    assert!(matches!(rig.queue.requeue(stand_in), Err(Error::Invalid(_))));
    assert!(!rig.queue.enqueue(say("main", "first").key("1").build()?)?.is_duplicate());
    Ok(())
}
