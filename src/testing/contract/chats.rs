//! Modes, the caller's keys, and what a running turn asks for.

use std::time::Duration;

use super::rig::*;
use crate::{
    Admission, Contexts, Edit, Error, Filter, InputBuilder, Leftovers, Mode, Position, Priority, Result, State, Stop,
    TurnOptions,
};

fn chatter(text: &str) -> InputBuilder {
    say("main", text).mode(Mode::Passive)
}

pub fn a_follow_up_is_never_injected_and_runs_after_the_turn(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    rig.store(say("main", "also").mode(Mode::FollowUp))?;
    let changed = rig.put("a b")?[1];
    rig.queue.edit(changed, Edit::new().mode(Mode::FollowUp))?;
    assert_eq!(run_out(Some(turn))?, ["first+a", "also+b"]);
    Ok(())
}

pub fn passive_input_starts_nothing_and_goes_along_in_order(rig: &Rig) -> Result<()> {
    assert!(matches!(rig.queue.submit(chatter("a").build()?)?, Admission::Queued(_)));
    rig.store(chatter("/b").detect_command())?;
    assert!(rig.next_turn()?.is_none());
    assert_eq!(rig.answer_all()?, NOTHING);
    rig.put("@bot")?;
    rig.store(chatter("c"))?;
    let turn = rig.next_turn()?.expect("the mention waits");
    assert_eq!(acked(turn.take_seed())?, ["a", "/b", "@bot"]);

    rig.store(chatter("d!"))?;
    assert!(turn.steer()?.is_empty() && turn.signal().check()?.is_none());
    rig.put("again")?;
    rig.store(chatter("e"))?;
    assert_eq!(run_out(Some(turn))?, ["d!+c+again"]);
    assert_eq!(rig.answer_all()?, NOTHING);
    assert_eq!(acked(rig.claim()?)?, ["e"], "a plain claim ignores modes");
    Ok(())
}

pub fn passive_input_goes_with_one_input_of_any_priority_but_no_command(rig: &Rig) -> Result<()> {
    let queue = rig.with_turns(TurnOptions::default().leftovers(Leftovers::Sequential).steer_up_to(Priority::Now));
    let next = || queue.next_turn(&rig.main, Duration::ZERO);
    rig.store(chatter("a"))?;
    rig.put("/help b")?;
    rig.store(chatter("c"))?;
    rig.put("d")?;
    assert_eq!(run_out(next()?)?, ["/help", "a+b", "c+d"]);
    rig.store(chatter("e"))?;
    rig.put("f!")?;
    // All of the seed is still its turn's when that is resumed.
    next()?.expect("f waits").suspend(None)?;
    let turn = next()?.expect("it is owed");
    turn.take_seed().fail("503")?;
    turn.suspend(None)?;
    assert_eq!(run_out(next()?)?, ["f!+e"]);
    Ok(())
}

pub fn passive_input_passes_a_command_only_if_it_is_now_input(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    rig.put("/clear!")?;
    ["a", "b!"].into_iter().try_for_each(|text| rig.store(chatter(text)).map(drop))?;
    rig.put("c!")?;
    assert_eq!(acked(turn.steer()?)?, ["b!", "c!"]);
    Ok(())
}

pub fn passive_input_keeps_behind_input_that_backs_off(rig: &Rig) -> Result<()> {
    rig.put("failed!")?;
    rig.claim()?.fail("503")?;
    rig.store(chatter("a"))?;
    rig.put("b!")?;
    assert_eq!(rig.answer_all()?, ["b!"]);
    Ok(())
}

pub fn a_resumed_turn_gets_its_own_passive_input_and_no_other(rig: &Rig) -> Result<()> {
    rig.store(chatter("a"))?;
    let turn = engage(&rig.queue, "b")?;
    turn.take_seed().fail("503")?;
    turn.suspend(None)?;
    let newer = rig.store(chatter("c"))?;
    rig.queue.edit(newer, Edit::new().move_to(Position::Front))?;
    assert_eq!(rig.answer_all()?, ["a+b"]);
    Ok(())
}

pub fn passive_input_that_does_not_fit_follows_in_order(rig: &Rig) -> Result<()> {
    let queue = rig.with_turns(TurnOptions::default().max_batch_bytes(2));
    ["a", "b", "c"].into_iter().try_for_each(|text| rig.store(chatter(text)).map(drop))?;
    rig.put("d")?;
    let turn = queue.next_turn(&rig.main, Duration::ZERO)?.expect("d waits");
    assert_eq!([acked(turn.take_seed())?, acked(turn.steer()?)?], [["a", "b"], ["c", "d"]]);
    Ok(())
}

pub fn passive_input_neither_ends_a_back_off_nor_lengthens_a_debounce(rig: &Rig) -> Result<()> {
    engage(&rig.queue, "first")?.fail("503")?;
    rig.store(chatter("a"))?;
    rig.store(say("main", "reminder").delay(DAY))?;
    assert!(rig.next_turn()?.is_none());
    rig.clock.advance(SECOND);
    assert_eq!(rig.answer_all()?, ["first"]);

    let queue = rig.with_turns(TurnOptions::default().debounce(SECOND, MINUTE));
    rig.put("b")?;
    rig.clock.advance(SECOND);
    rig.store(chatter("c"))?;
    assert_eq!(run_out(queue.next_turn(&rig.main, Duration::ZERO)?)?, ["a+b"]);
    Ok(())
}

pub fn a_platform_edits_and_deletes_by_its_own_id(rig: &Rig) -> Result<()> {
    let state = |key| Ok::<_, Error>(rig.queue.status_by_key(&rig.main, key)?.map(|record| record.state));
    ["1", "2"].into_iter().try_for_each(|key| rig.store(say("main", "old").key(key)).map(drop))?;
    rig.store(say("other", "theirs").key("1"))?;
    assert!(rig.queue.edit_by_key(&rig.main, "1", Edit::new().text("new"))?.is_some());
    assert!(rig.queue.remove_by_key(&rig.main, "2")?);
    assert_eq!([state("1")?, state("2")?, state("3")?], [Some(State::Pending), Some(State::Cancelled), None]);
    assert_eq!(rig.answer_all()?, ["new", "theirs"]);
    assert!(!rig.queue.remove_by_key(&rig.main, "1")?);
    assert!(matches!(rig.queue.edit_by_key(&rig.main, "1", Edit::new().text("x")), Err(Error::WrongState { .. })));
    assert!(matches!(rig.queue.remove_by_key(&rig.main, ""), Err(Error::Invalid(_))));
    Ok(())
}

pub fn an_edit_or_a_delete_may_come_before_its_message(rig: &Rig) -> Result<()> {
    let edit = |key, text: &str| rig.queue.edit_by_key(&rig.main, key, Edit::new().text(text));
    assert!(rig.queue.remove_by_key(&rig.main, "deleted")? && rig.queue.remove_by_key(&rig.main, "forgotten")?);
    assert_eq!([edit("edited", "second")?, edit("edited", "/third")?, edit("both", "x")?], [None, None, None]);
    assert!(rig.queue.remove_by_key(&rig.main, "both")?);
    assert!(matches!(
        rig.queue.edit_by_key(&rig.main, "other", Edit::new().mode(Mode::Passive)),
        Err(Error::NotFound(_))
    ));
    assert_eq!((rig.waiting()?, rig.events()), (Vec::new(), Vec::new()));

    rig.clock.advance(6 * DAY);
    rig.queue.reap()?;
    let arrives = |key| rig.queue.enqueue(say("main", "first").key(key).author("Kim").detect_command().build()?);
    assert_eq!([arrives("deleted")?.state(), arrives("both")?.state()], [State::Cancelled; 2]);
    assert_eq!([arrives("edited")?.is_duplicate(), arrives("edited")?.is_duplicate()], [false, true]);
    let [input] = &rig.queue.snapshot()?[..] else { panic!("only the edited one waits") };
    assert_eq!((input.text(), input.author(), input.command_name()), ("/third", Some("Kim"), Some("third")));

    rig.clock.advance(DAY);
    rig.queue.reap()?;
    assert!(!arrives("forgotten")?.is_duplicate());
    Ok(())
}

pub fn an_edit_decides_again_whether_a_detected_command_is_one(rig: &Rig) -> Result<()> {
    let typo = rig.store(say("main", "clear").detect_command())?;
    let slip = rig.store(say("main", "/clear@my_bot").detect_command())?;
    let marked = rig.store(say("main", "reset").command(true))?;
    let is_command = |uuid, text: &str| rig.queue.edit(uuid, Edit::new().text(text)).map(|input| input.is_command());
    assert_eq!([is_command(typo, "/clear")?, is_command(slip, "a")?, is_command(marked, "b")?], [true, false, true]);

    // Its failed turn ends with the command.
    rig.queue.remove(marked)?;
    rig.next_turn()?.expect("/clear waits").fail("no")?;
    assert!(!is_command(typo, "text")?);
    assert_eq!(rig.answer_all()?, ["text+a"]);
    Ok(())
}

pub fn approve_reaches_the_turn_that_waits_for_it(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    turn.take_seed().ack()?;
    rig.put("a /clear")?;
    rig.store(say("main", "/approve").source("sub"))?;
    assert!(turn.wait_for_command(&["/approve"], Duration::ZERO)?.is_empty());
    assert!(matches!(turn.wait_for_command(&["two words"], Duration::ZERO), Err(Error::Invalid(_))));
    let (person, _) = rig.other();
    let answer = std::thread::scope(|scope| {
        scope.spawn(|| person.enqueue(say("main", "/Approve@bot once").build()?));
        turn.wait_for_command(&["/approve", "deny"], PATIENCE)
    })?;
    assert_eq!(answer.inputs()[0].command_name(), Some("Approve"));
    answer.ack()?;
    rig.queue.interrupt(&rig.main, Stop::Keep)?;
    assert!(turn.wait_for_command(&["/approve"], PATIENCE)?.is_empty());
    assert_eq!(rig.waiting()?, ["a", "/clear", "/approve"]);
    Ok(())
}

pub fn a_command_that_a_crashed_turn_took_is_offered_to_it_again(rig: &Rig) -> Result<()> {
    let (agent, faults) = rig.other();
    let turn = engage(&agent, "first")?;
    turn.take_seed().ack()?;
    rig.put("/approve")?;
    let unacked = turn.wait_for_command(&["approve"], Duration::ZERO)?;
    assert_eq!(unacked.len(), 1);
    faults.crash();
    let resumed = rig.next_turn()?.expect("it is owed");
    assert!(resumed.id() == turn.id() && !resumed.is_command() && resumed.take_seed().is_empty());
    assert_eq!(acked(resumed.wait_for_command(&["approve"], Duration::ZERO)?)?, ["/approve"]);
    Ok(())
}

pub fn a_prompt_for_another_mode_does_not_steer_this_turn(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    for (text, mode) in [("a", "plan"), ("b", "edit"), ("/c", "edit")] {
        rig.store(say("main", text).metadata("mode", mode))?;
    }
    assert_eq!(acked(turn.steer_matching(|input| input.metadata()["mode"] == "edit")?)?, ["b"]);
    turn.take_seed().ack()?;
    assert_eq!(run_out(turn.finish()?)?, ["a", "/c"]);
    Ok(())
}

pub fn a_busy_context_can_refuse_input(rig: &Rig) -> Result<()> {
    let polite = |text: &str| say("main", text).key(text).reject_if_busy().build();
    let is_refused = || Ok::<_, Error>(matches!(rig.queue.enqueue(polite("x")?), Err(Error::ContextBusy(_))));
    rig.store(chatter("a"))?;
    rig.queue.enqueue(polite("b")?)?;
    assert!(is_refused()?, "b waits");
    let turn = rig.next_turn()?.expect("b waits");
    turn.take_seed().ack()?;
    assert!(is_refused()? && rig.queue.enqueue(polite("b")?)?.is_duplicate());
    assert!(matches!(rig.queue.submit(polite("x")?), Err(Error::ContextBusy(_))));
    turn.suspend(None)?;
    assert!(is_refused()?, "a turn is owed");
    rig.answer_all()?;
    rig.queue.pause(Contexts::All)?;
    assert!(is_refused()?);
    rig.queue.resume(Contexts::All)?;
    assert_eq!(rig.queue.list(&Filter::all()).count(), 0);
    assert!(matches!(rig.queue.submit(polite("x")?)?, Admission::Engaged(_)));
    Ok(())
}

pub fn input_that_backs_off_makes_a_context_busy_only_if_it_waits_for_a_turn(rig: &Rig) -> Result<()> {
    let is_refused = || matches!(rig.store(say("main", "x?").reject_if_busy()), Err(Error::ContextBusy(_)));
    let [a, b] = rig.put("a b")?[..] else { unreachable!() };
    rig.claim()?.fail("503")?;
    rig.queue.remove(b)?;
    assert!(is_refused(), "a waits");
    rig.queue.remove(a)?;
    rig.store(chatter("c"))?;
    rig.claim()?.fail("503")?;
    assert!(!is_refused(), "c starts no turn");
    Ok(())
}

pub fn refusing_when_busy_keeps_nobody_from_a_turn_that_nobody_runs(rig: &Rig) -> Result<()> {
    let polite = |text| say("main", text).reject_if_busy();
    let (agent, faults) = rig.other();
    let _cut = engage(&agent, "a")?;
    faults.crash();
    let Admission::Engaged(resumed) = rig.queue.submit(polite("b").build()?)? else { panic!("nobody runs it") };
    resumed.fail("400")?;
    rig.store(polite("/clear"))?;
    assert_eq!(rig.answer_all()?, ["b", "/clear"]);
    Ok(())
}

pub fn submitting_what_starts_no_turn_does_not_end_a_back_off(rig: &Rig) -> Result<()> {
    rig.store(say("main", "first").key("1"))?;
    rig.next_turn()?.expect("it waits").fail("503")?;
    for input in [chatter("a"), say("main", "b?"), say("main", "c").delay(DAY), say("main", "first").key("1")] {
        assert!(matches!(rig.queue.submit(input.build()?)?, Admission::Queued(_)));
    }
    assert!(engage(&rig.queue, "d")?.is_resumed());
    Ok(())
}

pub fn a_seed_of_passive_input_alone_comes_again_when_its_turn_does(rig: &Rig) -> Result<()> {
    let queue = rig.with_turns(TurnOptions::default().max_batch_bytes(2));
    ["a", "b"].into_iter().try_for_each(|text| rig.store(chatter(text)).map(drop))?;
    rig.put("c")?;
    queue.next_turn(&rig.main, Duration::ZERO)?.expect("c waits").suspend(None)?;
    let turn = queue.next_turn(&rig.main, Duration::ZERO)?.expect("it is owed");
    assert!(turn.is_resumed());
    assert_eq!(acked(turn.take_seed())?, ["a", "b"]);
    Ok(())
}

pub fn passive_input_that_cannot_be_saved_does_not_take_a_mention_with_it(rig: &Rig) -> Result<()> {
    rig.store(chatter("bad"))?;
    rig.put("mention")?;
    for _ in 0..2 {
        let turn = rig.next_turn()?.expect("the back-off is over");
        turn.take_seed().fail("it cannot be saved")?;
        turn.fail("it cannot be saved")?;
        rig.clock.advance(MINUTE);
    }
    assert_eq!(rig.answer_all()?, ["mention"]);
    Ok(())
}

pub fn the_oldest_input_is_still_the_oldest_once_another_is_moved_before_it(rig: &Rig) -> Result<()> {
    let oldest = rig.queue.status(rig.put("a")?[0])?.map(|record| record.input.enqueued_at());
    rig.clock.advance(MINUTE);
    rig.queue.edit(rig.put("b")?[0], Edit::new().move_to(Position::Front))?;
    assert_eq!(rig.queue.context_stats(&rig.main)?.oldest_enqueued_at, oldest);
    Ok(())
}
