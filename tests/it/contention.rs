//! PostgreSQL's writers do not queue behind one lock, and still keep caps, order and fairness.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use midturn::testing::ManualClock;
use midturn::{Contexts, Error, Filter, MessageQueueManager, Overflow, Priority, QueuedInput, Result, State};

use crate::support::*;

fn to(context: &str) -> QueuedInput {
    QueuedInput::builder(&id(context), "x").build().unwrap()
}

/// Runs `work` on four threads, each with its number and an owner of its own.
fn on_four_owners(server: &Server, work: impl Fn(usize, &MessageQueueManager) -> Result<()> + Sync) {
    let (queues, work) = ([(); 4].map(|()| server.open()), &work);
    thread::scope(|scope| {
        queues.iter().enumerate().for_each(|(at, queue)| drop(scope.spawn(move || work(at, queue).unwrap())));
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn four_processes_racing_at_either_cap_never_pass_it() -> Result<()> {
    let server = Server::start();
    let queue = server.open();
    for caps in [(Some(150), None), (None, Some(150))] {
        queue.update_policy(|policy| (policy.cap, policy.total_cap) = caps)?;
        let mut actors = [(); 4].map(|()| Process::actor(&server.url(), &["fill"]));
        actors.iter_mut().for_each(|actor| drop(actor.until("ready")));
        actors.iter_mut().for_each(|actor| actor.say("go"));
        let lines = actors.iter_mut().map(Process::rest).inspect(|(_, status)| assert!(status.success()));
        let mut depths = Vec::from_iter(lines.flat_map(|(lines, _)| lines).map(|depth| depth.parse::<u64>().unwrap()));
        depths.sort_unstable();
        assert_eq!((depths, queue.clear(&id("main"))?), (Vec::from_iter(1..=150), 150));
    }
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_total_cap_that_is_turned_on_among_writers_is_exact() {
    let (server, is_done) = (Server::start(), AtomicBool::new(false));
    on_four_owners(&server, |at, queue| {
        let context = format!("chat/{at}");
        queue.enqueue(to(&context))?;
        while at > 0 && !is_done.load(Ordering::Relaxed) {
            // One owner changes the total, and two only move an input between pending and claimed.
            let claim = queue.claim(&Filter::context(&id(&context)), Priority::Next)?;
            if at == 1 { claim.ack().and_then(|()| queue.enqueue(to(&context)).map(drop))? } else { claim.release()? }
        }
        let round = |_| {
            queue.update_policy(|policy| policy.total_cap = None)?;
            queue.update_policy(|policy| policy.total_cap = Some(1000))?;
            queue.enqueue(to(&context))?;
            queue.check()
        };
        let problems = (0..if at == 0 { 60 } else { 0 }).map(round).collect::<Result<Vec<_>>>();
        is_done.store(true, Ordering::Relaxed);
        assert_eq!(problems?.concat(), [""; 0]);
        Ok(())
    });
    server.open().update_policy(|policy| policy.total_cap = Some(100)).unwrap();
    on_four_owners(&server, |at, queue| {
        (0..30).try_for_each(|_| match queue.enqueue(to(&format!("chat/{at}"))) {
            Err(Error::QueueFull { .. }) => Ok(()),
            result => result.map(drop),
        })
    });
    assert_eq!(server.open().size().unwrap(), 100);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn one_context_is_delivered_in_order_while_several_owners_write_to_it() {
    let (server, seen) = (Server::start(), Mutex::new(Vec::new()));
    on_four_owners(&server, |at, queue| {
        if at > 0 {
            return (0..100).try_for_each(|_| queue.enqueue(input("x")).map(drop));
        }
        let mut seen = seen.lock().unwrap();
        while seen.len() < 300 {
            let claim = queue.wait_and_claim(&main_filter(), Priority::Next, PATIENCE)?;
            assert!(!claim.is_empty());
            seen.extend(claim.inputs().iter().map(|input| input.uuid().to_string()));
            claim.ack()?;
        }
        Ok(())
    });
    assert_eq!(seen.into_inner().unwrap(), server.column("SELECT uuid FROM midturn_status"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn workers_serve_every_waiting_context_before_any_gets_a_third_turn() {
    let (server, served) = (Server::start(), Mutex::new(Vec::new()));
    server.open().enqueue_all(Vec::from_iter((0..40).map(|number| to(&format!("chat/{number}"))))).unwrap();
    on_four_owners(&server, |_, queue| {
        let mut next = None;
        while served.lock().unwrap().len() < 80 {
            let turn = next.map_or_else(|| queue.next_turn(Contexts::All, PATIENCE).map(Option::unwrap), Ok)?;
            served.lock().unwrap().push(turn.context().clone());
            turn.take_seed().ack()?;
            queue.enqueue(to(turn.context().as_str()))?;
            next = turn.finish()?;
        }
        Ok(())
    });
    assert_eq!(std::collections::BTreeSet::from_iter(served.into_inner().unwrap()).len(), 40);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn batches_larger_than_the_working_set_expire_evict_and_drain_in_order() -> Result<()> {
    let (server, clock, minute) = (Server::start(), ManualClock::new(), Duration::from_secs(60));
    let queue = MessageQueueManager::builder().reap_every(None).clock(clock.clone()).build(server.repository())?;
    let numbered = |number: usize| {
        let builder = QueuedInput::builder(&id("main"), number.to_string()).key(number.to_string());
        if number % 10 == 1 { builder.ttl(minute) } else { builder }.build().unwrap()
    };
    let receipts = queue.enqueue_all(Vec::from_iter((0..10_000).chain([0, 9_999]).map(numbered)))?;
    assert_eq!(receipts.iter().filter(|receipt| receipt.is_duplicate()).count(), 2);
    clock.advance(minute);
    assert_eq!(queue.depth(&id("main"))?, 9_000);
    queue.update_policy(|policy| (policy.cap, policy.overflow) = (Some(9_000), Overflow::DropOldest))?;
    queue.enqueue_all(Vec::from_iter((10_000..10_100).map(numbered)))?;

    let expected = (0..10_100).filter(|number| number % 10 != 1 || *number > 10_000).skip(100);
    let claim = claim(&queue);
    assert!(texts(claim.inputs()) == Vec::from_iter(expected.map(|number| number.to_string())));
    claim.ack()?;
    queue.reap()?;
    let count = |state| queue.list_in(state, &Filter::all()).count();
    assert_eq!(([State::Expired, State::Evicted].map(count), queue.size()?), ([1_000, 100], 0));
    assert_eq!(queue.check()?, [""; 0]);
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn edits_by_hand_block_and_strand_nothing() -> Result<()> {
    let server = Server::start();
    let (queue, mut psql) = (server.open(), server.client());
    queue.update_policy(|policy| (policy.cap, policy.total_cap) = (Some(2), Some(2)))?;
    let insert = "INSERT INTO midturn_inputs (uuid, context_id, enqueued_at, changed_at, text) \
                  VALUES (gen_random_uuid(), 'new', 0, 0, 'c')";
    let claim_for_nobody = "INSERT INTO midturn_owners VALUES (7, 7); \
                            UPDATE midturn_inputs SET state = 'claimed', owner = 7 WHERE text = 'b'";
    for (edit, expected) in [
        ("DELETE FROM midturn_inputs WHERE text = 'a'", "b"),
        ("UPDATE midturn_inputs SET context_id = 'moved' WHERE text = 'a'", "ab"),
        ("UPDATE midturn_inputs SET state = 'cancelled' WHERE text = 'b'", "a"),
        (claim_for_nobody, "ab"),
        ("UPDATE midturn_inputs SET expires_at = 1 WHERE text = 'a'", "b"),
        ("UPDATE midturn_inputs SET text = '\\xff' WHERE text = 'a'", "b"),
        (insert, "abc"),
        ("TRUNCATE midturn_inputs", ""),
    ] {
        put(&queue, "a b");
        psql.batch_execute(edit).unwrap();
        queue.update_policy(|policy| policy.total_cap = Some(9))?;
        queue.reap()?;
        let mut served = Vec::new();
        while let Some(turn) = queue.next_turn(Contexts::All, Duration::ZERO)? {
            let seed = turn.take_seed();
            served.extend(seed.inputs().iter().map(|input| input.text().to_owned()));
            seed.ack()?;
            assert!(turn.finish()?.is_none_or(|next| next.suspend(Some(Duration::ZERO)).is_ok()));
        }
        served.sort();
        assert_eq!((served.concat().as_str(), queue.size()?, queue.check()?), (expected, 0, vec![]), "{edit}");
        queue.update_policy(|policy| policy.total_cap = Some(2))?;
        queue.purge(State::Cancelled)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_claim_over_all_contexts_keeps_order_in_one_that_fills_meanwhile() -> Result<()> {
    let server = Server::start();
    let (queue, other, calls) = (server.open(), server.open(), std::cell::Cell::new(0));
    let say = |context, text, priority| QueuedInput::builder(&id(context), text).priority(priority).build().unwrap();
    queue.enqueue(say("first", "x", Priority::Now))?;
    // The predicate runs in the check, and then between the searches for NOW and for NEXT input.
    let filter = Filter::all().matching(|_| {
        let both = vec![say("late", "a", Priority::Now), say("late", "b", Priority::Next)];
        if calls.replace(calls.get() + 1) == 1 {
            thread::scope(|scope| drop(scope.spawn(|| other.enqueue_all(both).unwrap())));
        }
        true
    });
    assert_eq!(texts(queue.claim(&filter, Priority::Next)?.inputs()), ["x", "a", "b"]);
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn what_a_repository_remembers_never_outvotes_another() -> Result<()> {
    let server = Server::start();
    let (queue, other) = (server.open(), server.open());
    let settle_in = || (0..8).for_each(|_| drop((put(&queue, "a"), claim(&queue).ack().unwrap())));

    settle_in();
    let sequences = [&other, &queue].map(|queue| queue.enqueue(to("elsewhere")).unwrap().sequence());
    assert!(sequences[0] < sequences[1] && sequences[1] < queue.enqueue(input("a"))?.sequence());

    let held = claim(&queue);
    put(&other, "b");
    assert_eq!(texts(claim(&queue).inputs()), ["b"]);
    other.release(&id("main"))?;
    assert!(matches!(held.ack(), Err(Error::ClaimLost)));

    queue.update_policy(|policy| policy.cap = Some(2))?;
    let first = input("first");
    queue.clear(&id("main")).and(queue.enqueue(first.clone())).and(claim(&queue).ack())?;
    settle_in();
    assert!(queue.enqueue(first.clone())?.is_duplicate());
    settle_in();
    put(&queue, "a b");
    assert!(queue.enqueue(first)?.is_duplicate(), "also at a cap");
    assert_eq!(queue.check()?, [""; 0]);
    Ok(())
}
