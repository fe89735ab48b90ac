//! Steering, commands and Stop.

use std::time::Duration;

use super::rig::*;
use crate::{Admission, Change, Contexts, Error, Interrupt, Priority, Removal, Result, Stop, TurnOptions};

pub fn a_command_is_a_turn_of_its_own_and_keeps_its_place(rig: &Rig) -> Result<()> {
    rig.put("A B /clear C")?;
    assert_eq!(run_out(rig.next_turn()?)?, ["A+B", "/clear", "C"]);
    Ok(())
}

pub fn only_now_steering_passes_a_command(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    turn.take_seed().ack()?;
    rig.put("a /clear b c! /urgent! d!")?;
    assert_eq!(acked(turn.steer()?)?, ["c!", "d!"]);
    assert_eq!(run_out(turn.finish()?)?, ["/urgent!", "a", "/clear", "b"]);
    Ok(())
}

pub fn a_queued_restart_runs_once(rig: &Rig) -> Result<()> {
    for _ in 0..6 {
        rig.put("/restart after")?;
        let (agent, faults) = rig.other();
        let turn = agent.next_turn(&rig.main, Duration::ZERO)?.expect("the command waits");
        assert!(turn.is_command());
        assert_eq!(acked(turn.take_seed())?, ["/restart"]);
        faults.crash();
        let next = rig.next_turn()?;
        assert!(next.as_ref().is_some_and(|turn| !turn.is_resumed()));
        assert_eq!(run_out(next)?, ["after"]);
    }
    Ok(())
}

pub fn a_sub_agent_cannot_send_a_command(rig: &Rig) -> Result<()> {
    rig.store(say("main", "/clear").source("sub").detect_command())?;
    let turn = rig.next_turn()?.expect("the report waits");
    assert!(!turn.is_command());
    assert_eq!(run_out(Some(turn))?, ["/clear"]);
    Ok(())
}

pub fn later_input_leaves_only_when_asked_for(rig: &Rig) -> Result<()> {
    assert!(matches!(rig.queue.submit(say("main", "a?").build()?)?, Admission::Queued(_)));
    assert_eq!(run_out(Some(engage(&rig.queue, "b")?))?, ["b"]);
    assert!(rig.queue.next_turn(Contexts::All, Duration::ZERO)?.is_none());
    let asking = rig.with_turns(TurnOptions::default().seed_up_to(Priority::Later));
    assert_eq!(run_out(asking.next_turn(Contexts::All, Duration::ZERO)?)?, ["a?"]);
    Ok(())
}

pub fn the_signal_is_up_while_now_input_waits(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    turn.take_seed().ack()?;
    let signal = turn.signal();
    rig.put("a")?;
    assert_eq!(signal.wait(Duration::from_millis(1))?, None);
    let seen = race(&[rig.queue.clone(), rig.other().0], |number, queue| match number {
        0 => signal.wait(PATIENCE),
        _ => queue.enqueue(say("main", "b!").build()?).map(|_| None),
    })?;
    assert_eq!(seen[0], Some(Interrupt::Urgent));
    assert_eq!(acked(turn.steer()?)?, ["b!", "a"]);
    assert_eq!(signal.check()?, None);
    assert!(turn.finish()?.is_none());
    assert!(matches!(signal.check(), Err(Error::TurnLost)));
    Ok(())
}

/// Presses Stop on a turn with two inputs behind it, and gives the turns that follow.
fn stop_with(rig: &Rig, stop: Stop) -> Result<Vec<String>> {
    let turn = engage(&rig.queue, "first")?;
    turn.take_seed().ack()?;
    rig.put("a b")?;
    assert!(rig.other().0.interrupt(&rig.main, stop)?);
    assert_eq!(turn.signal().wait(PATIENCE)?, Some(Interrupt::Stopped));
    assert!(turn.steer()?.is_empty());
    let next = turn.finish()?;
    assert_eq!(next.as_ref().map(|next| next.signal().check()).transpose()?.flatten(), None);
    run_out(next)
}

pub fn after_stop_with_keep_the_waiting_input_runs(rig: &Rig) -> Result<()> {
    assert!(!rig.queue.interrupt(&rig.main, Stop::Keep)?);
    assert_eq!(stop_with(rig, Stop::Keep)?, ["a+b"]);
    Ok(())
}

pub fn after_stop_with_pause_the_waiting_input_waits(rig: &Rig) -> Result<()> {
    assert_eq!(stop_with(rig, Stop::Pause)?, NOTHING);
    assert!(rig.next_turn()?.is_none());
    rig.queue.resume(&rig.main)?;
    assert_eq!(run_out(rig.next_turn()?)?, ["a+b"]);
    Ok(())
}

pub fn after_stop_with_discard_each_input_is_removed(rig: &Rig) -> Result<()> {
    assert_eq!(stop_with(rig, Stop::Discard)?, NOTHING);
    assert_eq!(rig.heard(Change::Removed(Removal::Cancelled)), ["a", "b"]);
    Ok(())
}

pub fn a_stopped_turn_is_not_resumed(rig: &Rig) -> Result<()> {
    for stops_first in [true, false] {
        let (agent, faults) = rig.other();
        let turn = engage(&agent, "first")?;
        turn.take_seed().ack()?;
        if !stops_first {
            faults.crash();
        }
        rig.queue.interrupt(&rig.main, Stop::Keep)?;
        faults.crash();
        rig.clock.advance(DAY);
        assert!(rig.next_turn()?.is_none());
    }
    Ok(())
}

pub fn discard_also_takes_what_the_stopped_turn_gives_back(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "saved")?;
    rig.put("unsaved")?;
    let steering = turn.steer()?;
    rig.queue.interrupt(&rig.main, Stop::Discard)?;
    rig.put("afterwards")?;
    turn.take_seed().ack()?;
    drop(steering);
    assert_eq!(run_out(turn.finish()?)?, ["afterwards"]);
    assert_eq!(rig.heard(Change::Removed(Removal::Cancelled)), ["unsaved"]);
    Ok(())
}

pub fn stopping_a_failed_turn_ends_its_back_off(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    turn.take_seed().ack()?;
    turn.fail("on purpose")?;
    rig.queue.interrupt(&rig.main, Stop::Keep)?;
    rig.put("second")?;
    assert_eq!(run_out(rig.next_turn()?)?, ["second"]);
    Ok(())
}

pub fn a_resumed_turn_never_becomes_a_command(rig: &Rig) -> Result<()> {
    engage(&rig.queue, "/clear")?.suspend(None)?;
    let turn = engage(&rig.queue, "question!")?;
    assert_eq!(acked(turn.take_seed())?, ["question!"]);
    turn.suspend(None)?;
    assert_eq!(run_out(rig.next_turn()?)?, ["", "/clear"]);
    Ok(())
}

pub fn a_stop_that_names_its_turn_spares_the_next(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    turn.take_seed().ack()?;
    let named = rig.queue.enqueue(say("main", "second").build()?)?.turn().expect("a turn is running");
    assert!(named == turn.id() && rig.queue.interrupt_turn(&rig.main, named.to_string().parse()?, Stop::Keep)?);
    let next = turn.finish()?.expect("input waits");
    rig.put("third")?;
    assert!(!rig.queue.interrupt_turn(&rig.main, named, Stop::Discard)?);
    assert_eq!((next.signal().check()?, run_out(Some(next))?), (None, vec!["second+third".into()]));
    Ok(())
}

pub fn stop_pause_and_resume_take_a_prefix(rig: &Rig) -> Result<()> {
    let (family, turn) = (Contexts::prefix("ma")?, engage(&rig.queue, "first")?);
    turn.take_seed().ack()?;
    rig.store(say("main/helper", "waiting"))?;
    assert!(rig.queue.interrupt(&family, Stop::Pause)? && turn.signal().wait_for_stop(Duration::ZERO)?);
    assert!(turn.finish()?.is_none());
    ["main/new", "main/early", "other"].iter().try_for_each(|context| rig.store(say(context, context)).map(drop))?;
    assert!(rig.other().0.begin_turn(&id("main/idle"))?.is_none());
    rig.queue.resume(id("main/early"))?;
    assert_eq!(rig.answer_all()?, ["other", "main/early"]);
    rig.queue.resume(&family)?;
    rig.store(say("main/last", "last"))?;
    assert_eq!(rig.answer_all()?, ["waiting", "main/new", "last"]);
    Ok(())
}

pub fn a_wait_reports_now_input_once_and_a_wait_for_stop_never(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    for text in ["/urgent!", "now!"] {
        rig.put(text)?;
        assert!(!turn.signal().wait_for_stop(Duration::ZERO)?);
        assert_eq!(
            [turn.signal().wait(Duration::ZERO)?, turn.signal().wait(Duration::ZERO)?],
            [Some(Interrupt::Urgent), None]
        );
        assert_eq!(turn.signal().check()?, Some(Interrupt::Urgent));
    }
    Ok(())
}
