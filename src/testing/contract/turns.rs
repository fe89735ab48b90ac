//! One turn at a time, and what follows when one does not finish.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::rig::*;
use crate::{Admission, Contexts, Error, Leftovers, Result, Turn, TurnOptions};

pub fn input_during_a_turn_is_queued_and_seeds_the_next(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    assert_eq!(acked(turn.take_seed())?, ["first"]);
    let (other, _) = rig.other();
    for (depth, text) in [(1, "a"), (2, "b")] {
        let Admission::Queued(receipt) = other.submit(say("main", text).build()?)? else { panic!("two turns at once") };
        assert_eq!((receipt.depth(), receipt.is_turn_running()), (depth, true));
    }
    assert!(other.begin_turn(&rig.main)?.is_none() && rig.next_turn()?.is_none());
    assert_eq!(run_out(turn.finish()?)?, ["a+b"]);
    assert_eq!(run_out(other.begin_turn(&rig.main)?)?, [""]);
    Ok(())
}

pub fn submit_and_finish_never_overlap_or_strand(rig: &Rig) -> Result<()> {
    let (other, _) = rig.other();
    let (queues, is_running) = ([rig.queue.clone(), rig.queue.clone(), other], AtomicBool::new(false));
    // A stranded input would be rescued by any later submit, so the race is run in short rounds.
    for _ in 0..250 {
        let answered = race(&queues, |_, queue| {
            let mut answered = 0;
            for _ in 0..3 {
                let Admission::Engaged(turn) = queue.submit(say("main", "x").build()?)? else {
                    continue;
                };
                let mut next = Some(turn);
                while let Some(turn) = next {
                    assert!(!is_running.swap(true, Ordering::SeqCst), "two turns at once");
                    answered += acked(turn.take_seed())?.len();
                    is_running.store(false, Ordering::SeqCst);
                    next = turn.finish()?;
                }
            }
            Ok(answered)
        })?;
        assert_eq!(answered.iter().sum::<usize>(), 9);
    }
    Ok(())
}

pub fn a_crashed_turn_is_resumed_before_waiting_input(rig: &Rig) -> Result<()> {
    for (acks_seed, resumed_seed) in [(true, &[][..]), (false, &["question"][..])] {
        let (agent, faults) = rig.other();
        let turn = engage(&agent, "question")?;
        if acks_seed {
            turn.take_seed().ack()?;
        }
        rig.put("waiting!")?;
        faults.crash();

        let turn = rig.queue.next_turn(Contexts::All, Duration::ZERO)?.expect("the turn is owed");
        assert!(turn.is_resumed());
        assert_eq!(acked(turn.take_seed())?, resumed_seed);
        let next = turn.finish()?;
        assert!(next.as_ref().is_some_and(|next| !next.is_resumed()));
        assert_eq!(run_out(next)?, ["waiting!"]);
    }
    Ok(())
}

pub fn a_submit_does_not_wait_out_a_back_off(rig: &Rig) -> Result<()> {
    drop(engage(&rig.queue, "a")?);
    let turn = engage(&rig.queue, "b")?;
    assert!(turn.is_resumed());
    assert_eq!(run_out(Some(turn))?, ["a+b"]);
    Ok(())
}

pub fn suspending_costs_nothing(rig: &Rig) -> Result<()> {
    let uuid = rig.put("a")?[0];
    for _ in 0..10 {
        rig.next_turn()?.expect("it is offered at once").suspend(None)?;
    }
    rig.next_turn()?.expect("it is offered at once").suspend(Some(MINUTE))?;
    assert!(matches!(rig.queue.submit(say("main", "b").build()?)?, Admission::Queued(_)));
    assert!(rig.queue.next_turn(Contexts::All, Duration::ZERO)?.is_none());
    assert_eq!(rig.queue.status(uuid)?.map(|record| record.failures), Some(0));
    rig.clock.advance(MINUTE);
    assert_eq!(run_out(rig.queue.next_turn(Contexts::All, Duration::ZERO)?)?, ["a+b"]);
    Ok(())
}

pub fn finish_takes_back_unsettled_claims(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "first")?;
    turn.take_seed().ack()?;
    rig.put("a b")?;
    let steering = turn.steer()?;
    let next = turn.finish()?;
    assert!(matches!(steering.ack(), Err(Error::ClaimLost)));
    assert_eq!(run_out(next)?, ["a+b"]);
    Ok(())
}

pub fn release_takes_the_turn_from_a_hung_agent(rig: &Rig) -> Result<()> {
    let hung = engage(&rig.queue, "a")?;
    let released = rig.other().0.release(&rig.main)?;
    assert_eq!((released.inputs, released.turn), (1, true));
    let next = rig.next_turn()?;
    assert!(matches!(hung.steer(), Err(Error::TurnLost)));
    assert!(matches!(hung.finish(), Err(Error::TurnLost)));
    assert_eq!(run_out(next)?, ["a"]);
    Ok(())
}

pub fn a_worker_takes_only_the_contexts_it_names(rig: &Rig) -> Result<()> {
    for context in ["theirs/1", "mine/drained", "mine/1", "mine", "mine/2"] {
        rig.store(say(context, context))?;
    }
    rig.store(say("mine/later", "later?"))?;
    rig.queue.clear(&id("mine/drained"))?;
    let (mine, mut served) = (Contexts::prefix("mine/")?, Vec::new());
    while let Some(turn) = rig.queue.next_turn(&mine, Duration::ZERO)? {
        served.extend(run_out(Some(turn))?);
    }
    assert_eq!(served, ["mine/1", "mine/2"]);
    Ok(())
}

pub fn one_busy_context_cannot_starve_500_others(rig: &Rig) -> Result<()> {
    rig.put("busy!")?;
    rig.queue.enqueue_all((0..500).map(|n| say(&format!("quiet-{n}"), "x").build()).collect::<Result<_>>()?)?;
    let (mut served, mut next) = (BTreeSet::new(), None);
    for _ in 0..501 {
        let turn = match next {
            Some(turn) => turn,
            None => rig.queue.next_turn(Contexts::All, Duration::ZERO)?.expect("there is work"),
        };
        turn.take_seed().ack()?;
        served.insert(turn.context().clone());
        if *turn.context() == rig.main {
            rig.put("again!")?;
        }
        next = turn.finish()?;
    }
    assert_eq!(served.len(), 501);
    assert_eq!(run_out(rig.queue.next_turn(Contexts::All, Duration::ZERO)?)?, ["again!"]);
    Ok(())
}

pub fn sequential_leftovers_get_a_turn_each(rig: &Rig) -> Result<()> {
    let queue =
        rig.with_turns(TurnOptions::default().leftovers(Leftovers::Sequential).steer_up_to(crate::Priority::Now));
    rig.put("a b")?;
    assert_eq!(run_out(Some(engage(&queue, "c")?))?, ["a", "b", "c"]);
    Ok(())
}

pub fn a_debounce_waits_for_a_pause_up_to_its_bound(rig: &Rig) -> Result<()> {
    let queue = rig.with_turns(TurnOptions::default().debounce(2 * MINUTE, 5 * MINUTE));
    let next = || run_out(queue.next_turn(Contexts::All, Duration::ZERO)?);
    for (words, minutes_after_the_last) in [("a b", 2), ("c d e f g", 1)] {
        for word in words.split(' ') {
            assert_eq!(next()?, NOTHING);
            rig.put(word)?;
            rig.clock.advance(MINUTE);
        }
        rig.clock.advance((minutes_after_the_last - 1) * MINUTE);
        assert_eq!(next()?, [words.replace(' ', "+")]);
    }
    rig.put("h i!")?;
    assert_eq!(next()?, ["i!+h"]);
    Ok(())
}

pub fn submit_and_finish_keep_the_context_until_a_debounce_has_passed(rig: &Rig) -> Result<()> {
    let queue = rig.with_turns(TurnOptions::default().debounce(Duration::from_millis(20), MINUTE));
    // Only the clock ends the wait, and it moves only once the context is held with no turn in it.
    let meanwhile = |text: &str, wait: &(dyn Fn() -> Result<Turn> + Sync)| {
        std::thread::scope(|scope| {
            let waiter = scope.spawn(wait);
            while !rig
                .queue
                .stats()?
                .contexts
                .iter()
                .any(|context| context.turn_since.is_some() && context.turn.is_none())
            {
                assert!(!waiter.is_finished(), "it did not wait");
            }
            assert!(matches!(rig.queue.submit(say("main", text).build()?)?, Admission::Queued(_)));
            rig.clock.advance(SECOND);
            waiter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    };
    let turn = meanwhile("b", &|| engage(&queue, "a"))?;
    assert_eq!(acked(turn.take_seed())?, ["a", "b"]);
    rig.put("c")?;
    let next = meanwhile("d", &|| Ok(turn.clone().finish()?.expect("input waits")))?;
    assert_eq!(run_out(Some(next))?, ["c+d"]);
    Ok(())
}
