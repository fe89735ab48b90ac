//! Errors, crashes and giving up.

use std::time::Duration;

use uuid::Uuid;

use super::rig::*;
use crate::{
    Change, Clock, Contexts, Edit, Filter, Mode, Priority, Removal, Result, State, Stop, TurnChange, TurnOptions,
    WaitReason,
};

/// Takes every turn that can begin, and fails it. Gives how many there were.
fn fail_all(rig: &Rig) -> Result<usize> {
    let turns = std::iter::from_fn(|| rig.queue.next_turn(Contexts::All, Duration::ZERO).transpose());
    let turns = turns.collect::<Result<Vec<_>>>()?;
    let count = turns.len();
    turns.into_iter().try_for_each(|turn| turn.fail("503")).map(|()| count)
}

pub fn chats_outlast_an_outage_by_themselves(rig: &Rig) -> Result<()> {
    (0..20).try_for_each(|chat| rig.store(say(&chat.to_string(), "question")).map(drop))?;
    for _ in 0..10 {
        assert_eq!((fail_all(rig)?, fail_all(rig)?), (20, 0));
        rig.clock.advance(MINUTE);
    }
    assert_eq!(rig.answer_all()?, ["question"; 20]);
    Ok(())
}

pub fn a_failing_turn_backs_off_and_is_given_up_by_time(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| policy.retry_for = 4 * MINUTE)?;
    let (uuid, start) = (rig.put("question")?[0], rig.clock.now());
    let first = rig.next_turn()?.expect("input waits").id();
    for seconds in [1, 2, 4, 8, 16, 32, 60, 60, 60] {
        let until = rig.clock.now() + seconds * SECOND;
        assert_eq!(rig.queue.stats()?.contexts[0].wait_reason, Some(WaitReason::BackingOff { until }));
        rig.clock.advance(seconds * SECOND - Duration::from_millis(1));
        assert!(rig.next_turn()?.is_none() && rig.turns_that(TurnChange::GivenUp).is_empty());
        rig.clock.advance(Duration::from_millis(1));
        let turn = rig.next_turn()?.expect("the back-off is over");
        assert_eq!((turn.id(), turn.owed_since()), (first, start));
        turn.fail("the model is down")?;
    }
    assert_eq!(rig.turns_that(TurnChange::GivenUp), ["main"]);
    let record = rig.queue.status(uuid)?.expect("it is kept");
    assert_eq!((record.state, record.reason.as_deref()), (State::Dead, Some("the model is down")));
    assert_eq!(run_out(Some(engage(&rig.queue, "next")?))?, ["next"]);
    Ok(())
}

pub fn failed_claims_back_off_in_order_and_only_now_input_passes(rig: &Rig) -> Result<()> {
    let words = Vec::from_iter((0..100).map(|number| number.to_string()));
    rig.put(&words.join(" "))?;
    for _ in 0..20 {
        rig.claim()?.fail("503")?;
        assert!(rig.claim()?.is_empty() && rig.queue.claim(&Filter::all(), Priority::Next)?.is_empty());
        rig.clock.advance(MINUTE);
    }
    rig.claim()?.fail("503")?;
    let receipt = rig.queue.enqueue(say("main", "later").build()?)?;
    assert_eq!(receipt.wait_reason(), Some(WaitReason::BackingOff { until: rig.clock.now() + MINUTE }));
    rig.put("urgent!")?;
    rig.store(say("sub", "elsewhere"))?;
    assert_eq!(acked(rig.queue.claim(&Filter::all(), Priority::Next)?)?, ["urgent!", "elsewhere"]);

    rig.clock.advance(MINUTE);
    let delivered = (0..=100).map(|_| acked(rig.claim()?)).collect::<Result<Vec<_>>>()?.concat();
    assert_eq!(delivered, [words, vec!["later".into()]].concat());
    Ok(())
}

pub fn an_input_is_dead_once_it_has_failed_often_and_long(rig: &Rig) -> Result<()> {
    let uuid = rig.put("bad good")?[0];
    for (failures, pause) in [(4, DAY), (1, MINUTE)] {
        assert_eq!(rig.state(uuid)?, Some(State::Pending));
        (0..failures).try_for_each(|_| rig.claim()?.fail("400").map(|()| rig.clock.advance(pause)))?;
    }
    assert_eq!(rig.heard(Change::Removed(Removal::Dead)), ["bad"]);
    assert_eq!(acked(rig.claim()?)?, ["good"]);
    Ok(())
}

pub fn abandoning_gives_up_at_once(rig: &Rig) -> Result<()> {
    rig.put("claimed")?;
    rig.claim()?.abandon("never")?;
    let turn = engage(&rig.queue, "seed")?;
    rig.put("waiting")?;
    turn.abandon("never")?;
    assert_eq!(rig.heard(Change::Removed(Removal::Dead)), ["claimed", "seed"]);
    assert_eq!(rig.answer_all()?, ["waiting"]);
    Ok(())
}

pub fn only_the_chat_that_kills_the_process_is_given_up(rig: &Rig) -> Result<()> {
    for max_failures in [5, 2, 1] {
        rig.queue.update_policy(|policy| policy.max_failures = max_failures)?;
        "a b c poison d e f g".split(' ').try_for_each(|chat| rig.store(say(chat, chat)).map(drop))?;
        let mut answered = Vec::new();
        for _ in 0..20 {
            let (agent, faults) = rig.other();
            let turns = std::iter::from_fn(|| agent.next_turn(Contexts::All, Duration::ZERO).transpose());
            let turns = turns.collect::<Result<Vec<_>>>()?;
            if turns.iter().any(|turn| turn.context().as_str() == "poison") {
                faults.crash();
            }
            turns.into_iter().for_each(|turn| answered.extend(run_out(Some(turn)).into_iter().flatten()));
        }
        answered.sort();
        assert_eq!(
            (answered.concat(), rig.turns_that(TurnChange::GivenUp).concat()),
            ("abcdefg".into(), "poison".into())
        );
        rig.store(say("poison", "next"))?;
        assert_eq!(rig.answer_all()?, ["next"]);
    }
    Ok(())
}

pub fn only_the_claim_that_kills_the_process_dies(rig: &Rig) -> Result<()> {
    let contexts = ["a", "poison", "b"];
    contexts.iter().try_for_each(|context| rig.store(say(context, context)).map(drop))?;
    for _ in 0..10 {
        let (consumer, faults) = rig.other();
        let claims = contexts.map(|context| consumer.claim(&Filter::context(&id(context)), Priority::Next));
        if claims[1].as_ref().is_ok_and(|claim| !claim.is_empty()) {
            faults.crash();
        }
        claims.into_iter().for_each(|claim| drop(claim.and_then(acked)));
    }
    assert_eq!((rig.heard(Change::Removed(Removal::Dead)), rig.waiting()?), (vec!["poison".into()], vec![]));
    Ok(())
}

pub fn a_turn_that_makes_progress_outlives_any_number_of_restarts(rig: &Rig) -> Result<()> {
    for restart in 0..12 {
        rig.put("more")?;
        let (agent, faults) = rig.other();
        let turn = agent.next_turn(&rig.main, Duration::ZERO)?.expect("it is offered at once");
        assert_eq!(turn.is_resumed(), restart > 0);
        assert_eq!([acked(turn.take_seed())?, acked(turn.steer()?)?].concat(), ["more"]);
        faults.crash();
    }
    Ok(())
}

pub fn a_seed_that_is_never_acked_backs_off(rig: &Rig) -> Result<()> {
    assert!(engage(&rig.queue, "ignored")?.finish()?.is_none() && rig.next_turn()?.is_none());
    rig.clock.advance(SECOND);
    assert_eq!(run_out(rig.next_turn()?)?, ["ignored"]);
    Ok(())
}

pub fn new_input_ends_a_back_off_and_a_command_gives_the_turn_up(rig: &Rig) -> Result<()> {
    engage(&rig.queue, "refused")?.fail("400")?;
    rig.put("hello?")?;
    assert_eq!(fail_all(rig)?, 0);
    rig.put("again")?;
    assert_eq!(fail_all(rig)?, 1);
    rig.put("/clear")?;
    assert_eq!(rig.heard(Change::Removed(Removal::Dead)), ["refused"]);

    // A command that comes during the attempt gets through too.
    assert_eq!((fail_all(rig)?, rig.heard(Change::Removed(Removal::Dead))), (1, vec!["again".into()]));
    assert_eq!(rig.answer_all()?, ["/clear"]);
    Ok(())
}

pub fn stop_gives_up_a_suspended_turn_and_says_so(rig: &Rig) -> Result<()> {
    engage(&rig.queue, "question")?.suspend(Some(10 * MINUTE))?;
    let reason = Some(WaitReason::Suspended { until: rig.clock.now() + 10 * MINUTE });
    assert_eq!(rig.queue.enqueue(say("main", "next").build()?)?.wait_reason(), reason);
    assert_eq!(rig.queue.stats()?.contexts[0].wait_reason, reason);
    assert!(rig.queue.interrupt(&rig.main, Stop::Keep)? && !rig.queue.interrupt(&rig.main, Stop::Keep)?);
    assert_eq!((rig.turns_that(TurnChange::GivenUp), rig.answer_all()?), (vec!["main".into()], vec!["next".into()]));
    Ok(())
}

pub fn a_turn_that_is_owed_for_longer_than_the_ttl_is_given_up(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| policy.ttl = Some(30 * MINUTE))?;
    for (delay, pause) in [(None, 16 * DAY), (Some(DAY), 31 * MINUTE)] {
        let (agent, faults) = rig.other();
        let turn = engage(&agent, "question")?;
        turn.take_seed().ack()?;
        delay.map_or(Ok(()), |delay| turn.clone().suspend(Some(delay)))?;
        faults.crash();
        rig.clock.advance(pause);
        assert_eq!((rig.answer_all()?, rig.turns_that(TurnChange::GivenUp)), (vec![], vec!["main".into()]));
    }
    Ok(())
}

pub fn a_clock_that_steps_back_lengthens_no_wait(rig: &Rig) -> Result<()> {
    rig.store(say("claimed", "a"))?;
    rig.queue.claim(&Filter::all(), Priority::Next)?.fail("503")?;
    rig.store(say("failed", "b"))?;
    assert_eq!(fail_all(rig)?, 1);
    engage(&rig.queue, "c")?.suspend(Some(MINUTE))?;
    rig.clock.rewind(DAY);
    rig.clock.advance(MINUTE);
    let mut answered = rig.answer_all()?;
    answered.sort();
    assert_eq!(answered, ["a", "b", "c"]);
    Ok(())
}

pub fn a_turn_from_finish_that_was_never_used_counts_no_failure(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "a")?;
    turn.take_seed().ack()?;
    rig.put("b")?;
    assert!(turn.finish()?.is_some());
    let next = rig.next_turn()?;
    assert!(next.as_ref().is_some_and(|turn| !turn.is_resumed()) && rig.turns_that(TurnChange::Failed).is_empty());
    assert_eq!(run_out(next)?, ["b"]);
    Ok(())
}

pub fn a_suspect_command_waits_for_another_suspect(rig: &Rig) -> Result<()> {
    rig.put("/command")?;
    rig.store(say("other", "text"))?;
    for _ in 0..2 {
        let (agent, faults) = rig.other();
        let turns = [agent.next_turn(&rig.main, Duration::ZERO)?, agent.next_turn(id("other"), Duration::ZERO)?];
        // Only the turn counts this crash, since the command is not claimed.
        turns[0].iter().for_each(|turn| drop(turn.take_seed()));
        faults.crash();
    }
    let suspect = rig.queue.next_turn(id("other"), Duration::ZERO)?;
    assert!(suspect.is_some() && rig.queue.next_turn(Contexts::All, Duration::ZERO)?.is_none());
    assert_eq!([run_out(suspect)?, rig.answer_all()?], [["text"], ["/command"]]);
    Ok(())
}

pub fn steering_that_was_given_back_is_not_given_up_with_its_turn(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "seed")?;
    rig.put("later")?;
    turn.take_seed().release()?;
    turn.steer()?.split_off(1).release()?;
    turn.abandon("never")?;
    assert_eq!(
        (rig.heard(Change::Removed(Removal::Dead)), rig.answer_all()?),
        (vec!["seed".into()], vec!["later".into()])
    );
    Ok(())
}

pub fn released_steering_is_spared_even_beside_the_seed(rig: &Rig) -> Result<()> {
    let seed = rig.put("seed")?[0];
    let turn = rig.queue.begin_turn(&rig.main)?.expect("the context is idle");
    turn.take_seed().release()?;
    let steering = rig.put("steering")?[0];
    turn.steer()?.release()?;
    turn.abandon("no")?;
    let state = |uuid| rig.queue.status(uuid).map(|record| record.map(|record| record.state));
    assert_eq!((state(seed)?, state(steering)?), (Some(State::Dead), Some(State::Pending)));
    Ok(())
}

pub fn a_turn_is_not_resumed_once_all_that_it_was_to_answer_is_gone(rig: &Rig) -> Result<()> {
    let ways: [fn(&Rig, Uuid) -> Result<()>; 4] = [
        |rig, uuid| rig.queue.remove(uuid).map(drop),
        |rig, uuid| rig.queue.edit(uuid, Edit::new().priority(Priority::Later)).map(drop),
        |rig, _| {
            let turn = rig.queue.begin_turn(&rig.main)?.expect("it is owed");
            turn.take_seed().abandon("never").and(turn.suspend(None))
        },
        |rig, _| {
            rig.clock.advance(DAY);
            Ok(())
        },
    ];
    for lose in ways {
        let uuid = rig.store(say("main", "question").ttl(MINUTE))?;
        assert_eq!(fail_all(rig)?, 1);
        lose(rig, uuid)?;
        rig.clock.advance(SECOND);
        assert_eq!((rig.answer_all()?, rig.turns_that(TurnChange::GivenUp)), (vec![], vec!["main".into()]));
    }
    Ok(())
}

pub fn a_turn_that_has_acked_or_began_without_input_is_resumed_without_any(rig: &Rig) -> Result<()> {
    let unacked = rig.put("a b")?[1];
    for _ in 0..2 {
        let turn = rig.queue.begin_turn(&rig.main)?.expect("the context is idle");
        let mut seed = turn.take_seed();
        drop(seed.split_off(seed.len().min(1)));
        seed.ack()?;
        turn.suspend(None)?;
        rig.queue.remove(unacked)?;
        assert_eq!(rig.answer_all()?, [""]);
    }
    Ok(())
}

/// Has a process die twice in a turn of each of these chats.
fn make_suspects(rig: &Rig, chats: [&str; 2]) -> Result<()> {
    chats.iter().try_for_each(|chat| rig.store(say(chat, chat)).map(drop))?;
    for _ in 0..2 {
        let (agent, faults) = rig.other();
        let _turns = [agent.next_turn(Contexts::All, Duration::ZERO)?, agent.next_turn(Contexts::All, Duration::ZERO)?];
        faults.crash();
    }
    Ok(())
}

pub fn a_suspect_that_waits_for_another_lets_it_begin_after_a_minute(rig: &Rig) -> Result<()> {
    make_suspects(rig, ["parent", "helper"])?;
    let parent = rig.queue.next_turn(id("parent"), Duration::ZERO)?;
    rig.clock.advance(MINUTE - SECOND);
    assert_eq!(rig.answer_all()?, NOTHING);
    rig.clock.advance(SECOND);
    assert_eq!([rig.answer_all()?, run_out(parent)?], [["helper"], ["parent"]]);
    Ok(())
}

pub fn a_slow_poison_is_told_from_a_suspect_that_only_waits(rig: &Rig) -> Result<()> {
    make_suspects(rig, ["innocent", "poison"])?;
    let (mut given_up, start) = (Vec::new(), rig.clock.now());
    while given_up.is_empty() {
        let ((agent, faults), mut turns, mut minutes_of_poison) = (rig.other(), Vec::new(), 0);
        while given_up.is_empty() && minutes_of_poison < 3 {
            turns.extend(agent.next_turn(Contexts::All, Duration::ZERO)?);
            given_up = rig.turns_that(TurnChange::GivenUp);
            minutes_of_poison += usize::from(turns.iter().any(|turn| turn.context().as_str() == "poison"));
            rig.clock.advance(MINUTE);
            assert!(rig.clock.now() < start + 60 * MINUTE, "nothing is given up");
        }
        if given_up.is_empty() {
            faults.crash();
        }
    }
    assert_eq!((given_up, rig.answer_all()?), (vec!["poison".into()], vec!["innocent".into()]));
    Ok(())
}

pub fn a_context_says_that_it_backs_off_until_no_input_does(rig: &Rig) -> Result<()> {
    let [a, b, c] = rig.put("a b c")?[..] else { unreachable!() };
    rig.claim()?.fail("503")?;
    let reason = || rig.queue.context_stats(&rig.main).map(|stats| stats.wait_reason);
    rig.queue.remove(c)?;
    rig.queue.edit(b, Edit::new().hold_for(Duration::ZERO))?;
    assert_eq!(reason()?, Some(WaitReason::BackingOff { until: rig.clock.now() + SECOND }));
    rig.queue.remove(a)?;
    assert_eq!(reason()?, None);
    Ok(())
}

pub fn a_turn_that_will_not_go_on_ends_with_an_event(rig: &Rig) -> Result<()> {
    engage(&rig.queue, "/command")?.fail("503")?;
    let urgent = engage(&rig.queue, "urgent!")?;
    assert_eq!(rig.turns_that(TurnChange::Finished), ["main"], "the command's turn has made way");
    urgent.take_seed().ack()?;
    assert!(urgent.finish()?.is_some());
    assert_eq!(rig.turns_that(TurnChange::Finished), ["main"; 2], "the next turn was dropped unused");
    Ok(())
}

pub fn passive_input_that_has_been_through_crashes_makes_no_new_turn_a_suspect(rig: &Rig) -> Result<()> {
    rig.store(say("main", "chatter").mode(Mode::Passive))?;
    make_suspects(rig, ["main", "other"])?;
    let queue = rig.with_turns(TurnOptions::default().max_batch_bytes(1));
    let _suspect = queue.next_turn(id("other"), Duration::ZERO)?;
    rig.queue.recall(&rig.filter().matching(|input| input.mode() != Mode::Passive))?;
    assert!(rig.next_turn()?.is_none());
    rig.put("mention")?;
    assert_eq!(run_out(queue.next_turn(&rig.main, Duration::ZERO)?)?, ["chatter+mention"]);
    Ok(())
}

pub fn a_turn_that_outlasts_the_ttl_takes_no_newer_input_with_it(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| policy.ttl = Some(30 * MINUTE))?;
    let turn = engage(&rig.queue, "long")?;
    turn.take_seed().ack()?;
    rig.clock.advance(31 * MINUTE);
    rig.put("fresh")?;
    let _unacked = turn.steer()?;
    turn.suspend(None)?;
    assert_eq!((rig.answer_all()?, rig.turns_that(TurnChange::GivenUp)), (vec!["fresh".into()], vec!["main".into()]));

    // Its seed does go with it, or one that always fails would begin turn after turn.
    let seed = rig.store(say("main", "seed").ttl(DAY))?;
    assert_eq!(fail_all(rig)?, 1);
    rig.clock.advance(31 * MINUTE);
    assert_eq!((rig.answer_all()?, rig.state(seed)?), (vec![], Some(State::Dead)));
    Ok(())
}
