//! Several writes in one commit, and transcripts that are kept elsewhere.

use super::rig::*;
use crate::testing::Fault;
use crate::{Error, Result};

pub fn a_sub_agent_reports_exactly_once(rig: &Rig) -> Result<()> {
    for strike in [crate::testing::Faults::before_commit, crate::testing::Faults::after_commit] {
        let report = |turn: crate::Turn| {
            let report = say("parent", "report").source("main").build()?;
            turn.transaction().ack(turn.take_seed()).enqueue(report).finish().commit()
        };
        let (agent, faults) = rig.other();
        let turn = engage(&agent, "task")?;
        strike(&faults, 1, Fault::Crash);
        assert!(report(turn).is_err());
        rig.next_turn()?.map(report).transpose()?;
        assert_eq!(rig.answer_all()?, ["report"]);
    }
    Ok(())
}

pub fn a_commit_is_refused_once_its_turn_or_claim_is_lost(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "a")?;
    let (seed, empty, answer) = (turn.take_seed(), turn.steer()?, say("sub", "answer").build()?);
    rig.queue.release(&rig.main)?;
    assert!(matches!(turn.transaction().enqueue(answer.clone()).commit(), Err(Error::TurnLost)));
    assert!(matches!(rig.queue.transaction().ack(empty).enqueue(answer.clone()).commit(), Err(Error::TurnLost)));
    assert!(matches!(rig.queue.transaction().ack(seed).enqueue(answer).commit(), Err(Error::ClaimLost)));
    assert_eq!(rig.waiting()?, ["a"]);
    Ok(())
}

pub fn a_commit_that_is_refused_leaves_the_turn_held(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "a")?;
    assert!(matches!(turn.transaction().finish().commit(), Err(Error::Invalid(_))));
    let clash = say("main", "clash").uuid(rig.store(say("sub", "taken"))?).build()?;
    let refused = turn.transaction().ack(turn.take_seed()).enqueue(clash).finish().commit();
    assert!(matches!(refused, Err(Error::UuidInUse { .. })));
    assert_eq!(run_out(Some(turn))?, ["a"]);
    Ok(())
}

pub fn finish_after_a_commit_that_finished_gives_the_next_turn(rig: &Rig) -> Result<()> {
    let turn = engage(&rig.queue, "a")?;
    rig.put("b")?;
    turn.transaction().ack(turn.take_seed()).finish().commit()?;
    assert_eq!(run_out(turn.finish()?)?, ["b"]);
    Ok(())
}

pub fn what_is_already_saved_is_skipped_by_uuid(rig: &Rig) -> Result<()> {
    let uuids = rig.put("a b c")?;
    let mut claim = rig.claim()?;
    claim.skip_saved([uuids[1], uuids[0], uuid::Uuid::nil()])?;
    assert_eq!(texts(claim.inputs()), ["c"]);
    drop(claim);
    assert_eq!(rig.waiting()?, ["c"]);
    Ok(())
}
