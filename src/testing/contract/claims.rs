//! Claims, owners and waiting.

use std::time::Duration;

use super::rig::*;
use crate::{Change, Error, Filter, Priority, QueuedInput, Removal, Result, State};

pub fn an_ack_erases_the_content(rig: &Rig) -> Result<()> {
    let uuid = rig.store(say("main", "secret").metadata("also", "secret"))?;
    rig.claim()?.ack()?;
    let record = rig.queue.status(uuid)?.expect("it is in history");
    assert_eq!((record.state, record.input.text(), record.input.metadata().len()), (State::Acked, "", 0));
    assert!(matches!(rig.queue.requeue(uuid), Err(Error::WrongState { .. })));
    Ok(())
}

pub fn a_released_or_dropped_claim_keeps_its_place(rig: &Rig) -> Result<()> {
    let uuids = rig.put("a b")?;
    let claim = rig.claim()?;
    rig.put("c")?;
    claim.release()?;
    drop(rig.claim()?);
    let claim = rig.claim()?;
    assert_eq!(texts(claim.inputs()), ["a", "b", "c"]);
    assert_eq!(claim.inputs().iter().map(QueuedInput::deliveries).collect::<Vec<_>>(), [3, 3, 2]);
    assert_eq!(rig.queue.status(uuids[0])?.map(|record| record.failures), Some(0));
    Ok(())
}

pub fn a_claim_can_be_split(rig: &Rig) -> Result<()> {
    rig.put("a b c")?;
    let mut first = rig.claim()?;
    let rest = first.split_off(1);
    assert!(first.split_off(9).is_empty());
    assert_eq!(acked(first)?, ["a"]);
    drop(rest);
    assert_eq!(rig.waiting()?, ["b", "c"]);
    Ok(())
}

pub fn the_living_keep_their_claims_and_the_dead_do_not(rig: &Rig) -> Result<()> {
    let uuid = rig.put("a")?[0];
    let (holder, faults) = rig.other();
    let _claim = holder.claim(&rig.filter(), Priority::Next)?;
    rig.clock.advance(365 * DAY);
    rig.queue.reap()?;
    assert!(rig.claim()?.is_empty());
    rig.put("b")?;
    faults.crash();
    let claim = rig.claim()?;
    assert_eq!(
        claim.inputs().iter().map(|input| (input.text(), input.is_repeat())).collect::<Vec<_>>(),
        [("a", true), ("b", false)]
    );
    assert_eq!(rig.queue.status(uuid)?.map(|record| record.failures), Some(1));
    Ok(())
}

pub fn a_wide_claim_and_the_reaper_free_what_the_dead_held(rig: &Rig) -> Result<()> {
    rig.put("a")?;
    for by_reaper in [true, false] {
        let (holder, faults) = rig.other();
        let _claim = holder.claim(&rig.filter(), Priority::Next)?;
        faults.crash();
        match by_reaper {
            true => assert_eq!((rig.queue.reap()?.recovered, rig.queue.size()?), (1, 1)),
            false => assert_eq!(acked(rig.queue.claim(&Filter::all(), Priority::Next)?)?, ["a"]),
        }
    }
    Ok(())
}

pub fn a_panic_counts_a_failure(rig: &Rig) -> Result<()> {
    let uuid = rig.put("a")?[0];
    let claim = rig.claim()?;
    panics(move |panic| drop((claim, panic())));
    let record = rig.queue.status(uuid)?.expect("it waits");
    assert_eq!((record.state, record.failures), (State::Pending, 1));
    Ok(())
}

pub fn a_poison_input_dies_alone(rig: &Rig) -> Result<()> {
    let poison = rig.put("a poison b c")?[1];
    let mut delivered = Vec::new();
    for _ in 0..10 {
        let (consumer, faults) = rig.other();
        let claim = consumer.claim(&rig.filter(), Priority::Next)?;
        if claim.inputs().iter().any(|input| input.uuid() == poison) {
            faults.crash();
        } else {
            delivered.extend(acked(claim)?);
        }
    }
    assert_eq!(delivered, ["a", "b", "c"]);
    let record = rig.queue.status(poison)?.expect("it is kept");
    assert_eq!((record.state, record.failures, record.input.text()), (State::Dead, 5, "poison"));
    assert_eq!(rig.heard(Change::Removed(Removal::Dead)), ["poison"]);

    rig.clock.advance(365 * DAY);
    rig.queue.reap()?;
    rig.put("d")?;
    rig.queue.requeue(poison)?;
    assert_eq!(acked(rig.claim()?)?, ["poison", "d"]);
    Ok(())
}

pub fn neighbours_survive_a_limit_of_two_failures(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| policy.max_failures = 2)?;
    let poison = rig.put("poison a")?[0];
    rig.claim()?.report_crash("first")?;
    rig.claim()?.report_crash("bad\0input")?;
    assert_eq!(rig.queue.status(poison)?.and_then(|record| record.reason).as_deref(), Some("bad\u{fffd}input"));
    assert_eq!(acked(rig.claim()?)?, ["a"]);
    Ok(())
}

pub fn a_claim_that_was_taken_away_settles_nothing(rig: &Rig) -> Result<()> {
    let uuids = rig.put("a b c")?;
    let mut to_ack = rig.claim()?;
    let (to_drop, to_fail) = (to_ack.split_off(2), to_ack.split_off(1));
    assert_eq!(rig.other().0.release(&rig.main)?.inputs, 3);
    // The same owner claims them again, so only the hand-out tells the claims apart.
    let again = rig.claim()?;
    assert!(matches!(to_ack.ack(), Err(Error::ClaimLost)));
    assert!(matches!(to_fail.fail("late"), Err(Error::ClaimLost)));
    drop(to_drop);
    for uuid in uuids {
        assert_eq!(rig.state(uuid)?, Some(State::Claimed));
    }
    again.ack()
}

pub fn a_release_that_fails_in_a_drop_is_retried(rig: &Rig) -> Result<()> {
    rig.put("a")?;
    let (holder, faults) = rig.other();
    let claim = holder.claim(&rig.filter(), Priority::Next)?;
    faults.before_commit(1, crate::testing::Fault::Error);
    drop(claim);
    assert_eq!(acked(rig.queue.wait_and_claim(&rig.filter(), Priority::Next, PATIENCE)?)?, ["a"]);
    Ok(())
}

pub fn finding_nothing_commits_nothing(rig: &Rig) -> Result<()> {
    rig.put("a?")?;
    rig.store(say("sub", "b"))?;
    let (queue, faults) = rig.other();
    assert!(queue.claim(&rig.filter(), Priority::Next)?.is_empty());
    assert!(queue.drain_for_injection(&Filter::all().matching(|_| false), Priority::Later)?.is_empty());
    assert!(queue.wait_and_claim(&rig.filter(), Priority::Next, Duration::from_millis(1))?.is_empty());
    assert!(queue.next_turn(&rig.main, Duration::ZERO)?.is_none());
    assert_eq!((queue.reap()?, faults.commits()), (Default::default(), 0));
    Ok(())
}

pub fn a_waiter_gets_what_another_owner_enqueues(rig: &Rig) -> Result<()> {
    let got = race(&[rig.queue.clone(), rig.other().0], |number, queue| {
        let (mine, theirs) = (Filter::context(&id(&number.to_string())), (1 - number).to_string());
        let mut got = Vec::new();
        for round in 0..20 {
            queue.enqueue(say(&theirs, &round.to_string()).build()?)?;
            got.extend(acked(queue.wait_and_claim(&mine.clone().limit(1), Priority::Next, PATIENCE)?)?);
        }
        Ok(got)
    })?;
    assert_eq!(got, vec![Vec::from_iter((0..20).map(|round| round.to_string())); 2]);
    Ok(())
}
