//! Policy and the reaper.

use std::collections::BTreeMap;

use super::rig::*;
use crate::{Change, Contexts, Error, Filter, Overflow, Policy, Priority, Removal, Result, State};

pub fn with_defaults_input_outwaits_a_month_long_turn(rig: &Rig) -> Result<()> {
    assert_eq!(rig.queue.policy()?, Policy::default());
    let turn = engage(&rig.queue, "first")?;
    turn.take_seed().ack()?;
    rig.put("patient")?;
    rig.clock.advance(31 * DAY);
    rig.other().0.reap()?;
    assert_eq!(run_out(turn.finish()?)?, ["patient"]);
    Ok(())
}

pub fn the_policy_is_stored_for_everyone(rig: &Rig) -> Result<()> {
    let policy = rig.queue.update_policy(|policy| {
        *policy = Policy {
            ttl: Some(DAY),
            cap: Some(2),
            total_cap: Some(3),
            overflow: Overflow::DropOldest,
            max_failures: u32::MAX,
            retention: std::time::Duration::MAX,
            retry_for: MINUTE,
        };
    })?;
    assert!(rig.queue.update_policy(|policy| policy.cap = Some(0)).is_err());
    assert_eq!(rig.other().0.policy()?, policy);
    assert_eq!(rig.queue.reap()?, Default::default());
    Ok(())
}

pub fn an_expired_input_is_never_delivered(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| (policy.ttl, policy.cap) = (Some(MINUTE), Some(2)))?;
    let stale = rig.put("stale")?[0];
    rig.store(say("main", "own ttl").ttl(DAY))?;
    rig.clock.advance(MINUTE);
    assert_eq!(rig.queue.enqueue(say("main", "fresh").build()?)?.depth(), 2);
    assert!(!rig.queue.remove(stale)?);
    assert_eq!(acked(rig.claim()?)?, ["own ttl", "fresh"]);
    assert_eq!((rig.queue.reap()?.expired, rig.queue.reap()?.expired), (1, 0));
    assert_eq!(rig.heard(Change::Removed(Removal::Expired)), ["stale"]);
    rig.queue.requeue(stale)?;
    assert_eq!(acked(rig.claim()?)?, ["stale"]);
    Ok(())
}

pub fn a_claimed_input_is_never_reaped(rig: &Rig) -> Result<()> {
    rig.store(say("main", "a").ttl(MINUTE))?;
    rig.put("b")?;
    let claim = rig.claim()?;
    rig.queue.update_policy(|policy| (policy.cap, policy.overflow) = (Some(1), Overflow::DropOldest))?;
    rig.clock.advance(30 * DAY);
    assert_eq!(rig.queue.reap()?, Default::default());
    assert!(matches!(rig.put("c"), Err(Error::QueueFull { .. })));
    claim.ack()
}

pub fn under_a_cap_and_a_ttl_every_input_ends_in_one_state(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| {
        (policy.cap, policy.ttl, policy.overflow) = (Some(50), Some(30 * MINUTE), Overflow::DropOldest)
    })?;
    for number in 0..300 {
        rig.put(&number.to_string())?;
        assert!(rig.queue.depth(&rig.main)? <= 50);
        rig.clock.advance(if number < 150 { MINUTE / 10 } else { MINUTE });
        if number % 37 == 0 {
            rig.queue.claim(&rig.filter().limit(5), Priority::Next)?.ack()?;
            rig.queue.reap()?;
        }
    }
    rig.clock.advance(DAY);
    rig.other().0.reap()?;

    let mut told = BTreeMap::<State, usize>::new();
    let mut ended = Vec::new();
    for (change, text) in rig.events() {
        let state = match change {
            Change::Removed(removal) => removal.state(),
            Change::Drained => State::Acked,
            _ => continue,
        };
        *told.entry(state).or_default() += 1;
        ended.push(text.parse().unwrap_or(-1));
    }
    ended.sort_unstable();
    assert_eq!(ended, Vec::from_iter(0..300));
    assert_eq!(Vec::from_iter(told.keys().copied()), [State::Acked, State::Expired, State::Evicted]);
    for (state, count) in told {
        assert_eq!(rig.queue.list_in(state, &Filter::all()).count(), count);
    }
    Ok(())
}

pub fn reject_never_evicts(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| policy.cap = Some(3))?;
    let first = rig.put("a? b c")?[0];
    let claim = rig.claim()?;
    assert!(matches!(rig.put("d!"), Err(Error::QueueFull { context: Some(_), cap: 3 })));
    assert!(rig.queue.enqueue(say("main", "retry").uuid(first).build()?)?.is_duplicate());
    rig.queue.update_policy(|policy| (policy.cap, policy.total_cap) = (Some(1), Some(1)))?;
    claim.release()?;
    assert_eq!(rig.queue.reap()?.evicted, 0);
    assert!(matches!(rig.store(say("sub", "e")), Err(Error::QueueFull { context: None, cap: 1 })));
    assert_eq!(rig.waiting()?, ["b", "c", "a?"]);
    Ok(())
}

pub fn drop_oldest_evicts_the_least_urgent_of_its_own_context(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| (policy.total_cap, policy.overflow) = (Some(4), Overflow::DropOldest))?;
    rig.store(say("sub", "safe?"))?;
    rig.put("a! b c? d e")?;
    assert_eq!(rig.heard(Change::Removed(Removal::Evicted)), ["c?", "b"]);
    assert!(matches!(rig.put("f?"), Err(Error::QueueFull { .. })));
    assert!(matches!(rig.store(say("third", "g!")), Err(Error::QueueFull { .. })));
    assert_eq!(rig.waiting()?, ["a!", "d", "e", "safe?"]);
    Ok(())
}

pub fn the_reaper_trims_to_a_lowered_cap(rig: &Rig) -> Result<()> {
    rig.put("a! b c? d")?;
    rig.store(say("sub", "e?"))?;
    rig.queue.update_policy(|policy| (policy.cap, policy.overflow) = (Some(2), Overflow::DropOldest))?;
    assert_eq!(rig.other().0.reap()?.evicted, 2);
    rig.queue.update_policy(|policy| policy.total_cap = Some(2))?;
    assert_eq!(rig.queue.reap()?.evicted, 1);
    assert_eq!(rig.heard(Change::Removed(Removal::Evicted)), ["c?", "b", "e?"]);
    Ok(())
}

pub fn racing_producers_never_pass_a_cap(rig: &Rig) -> Result<()> {
    rig.queue.update_policy(|policy| policy.cap = Some(50))?;
    let (other, _) = rig.other();
    let stored = race(&[rig.queue.clone(), rig.queue.clone(), other.clone(), other], |_, queue| {
        (0..30).try_fold(0, |stored, _| match queue.enqueue(say("main", "x").build()?) {
            Err(Error::QueueFull { .. }) => Ok(stored),
            receipt => receipt.map(|_| stored + 1),
        })
    })?;
    assert_eq!((stored.iter().sum::<u64>(), rig.queue.size()?), (50, 50));
    Ok(())
}

pub fn history_is_pruned_after_its_retention(rig: &Rig) -> Result<()> {
    rig.queue.enqueue_all((0..600).map(|n| say(&format!("c{}", n % 7), "x").build()).collect::<Result<_>>()?)?;
    rig.clock.advance(30 * DAY);
    rig.queue.claim(&Filter::all(), Priority::Next)?.ack()?;
    rig.queue.pause(id("c0"))?;
    rig.clock.advance(7 * DAY - MINUTE);
    assert_eq!(rig.queue.reap()?.pruned, 0);
    rig.clock.advance(MINUTE);
    assert_eq!(rig.queue.reap()?.pruned, 600);
    assert!(rig.queue.history(Contexts::All, 0, 1)?.is_empty());
    assert_eq!(rig.queue.stats()?.contexts.len(), 1, "the pause outlives the history");
    Ok(())
}
