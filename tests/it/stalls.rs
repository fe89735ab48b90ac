//! On PostgreSQL, a writer that is stalled inside one context delays no other. Each stall lasts until
//! the other work is done, so a call that waited for it would fail as busy.

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use midturn::postgres::Client;
use midturn::testing::{FaultyRepository, ManualClock};
use midturn::{
    Contexts, Error, Filter, MessageQueueManager, Overflow, PostgresRepository, Priority, QueuedInput, Result, State,
};

use crate::support::*;

const MINUTE: Duration = Duration::from_secs(60);
const STALLED: &str = "chat/0";

fn to(context: &str) -> midturn::InputBuilder {
    QueuedInput::builder(&id(context), context)
}

/// Two owners. The stalled context is first in line, with input to expire, to prune and to recover.
fn prepare(server: &Server) -> Result<([MessageQueueManager; 2], ManualClock)> {
    let clock = ManualClock::new();
    let builder = || MessageQueueManager::builder().reap_every(None).clock(clock.clone());
    let queues = [builder().build(server.repository())?, builder().build(server.repository())?];
    queues[0].update_policy(|policy| policy.retention = MINUTE)?;
    queues[0].remove(queues[0].enqueue(to(STALLED).build()?)?.uuid())?;
    for input in [to(STALLED), to(STALLED), to(STALLED), to(STALLED).ttl(MINUTE)] {
        queues[0].enqueue(input.build()?)?;
    }
    Ok((queues, clock))
}

fn work_elsewhere(queues: &[MessageQueueManager], clock: &ManualClock) -> Result<()> {
    for queue in queues {
        queue.enqueue(to("chat/1").build()?)?;
        let turn = queue.next_turn(Contexts::prefix("chat/")?, Duration::ZERO)?.unwrap();
        assert_eq!(turn.context(), &id("chat/1"));
        turn.take_seed().ack_with(|db: &mut Client| db.batch_execute("SELECT 1"))?;
        assert!(turn.finish()?.is_none() && queue.next_turn(Contexts::All, Duration::ZERO)?.is_none());

        queue.enqueue_all(vec![to("chat/2").build()?, to("chat/3").build()?])?;
        let claim = queue.claim(&Filter::prefix("chat/")?, Priority::Next)?;
        assert_eq!(texts(claim.inputs()), ["chat/2", "chat/3"]);
        claim.ack()?;

        queue.enqueue(to("chat/4").ttl(MINUTE).build()?)?;
        clock.advance(2 * MINUTE);
        let reaped = queue.reap()?;
        assert!(reaped.expired == 1 && reaped.pruned >= 3, "{reaped:?}");
        queue.stats()?;
    }
    Ok(())
}

/// Does the other work while more callers than there are connections wait for the stalled context.
fn work_beside_waiters(queues: &[MessageQueueManager], clock: &ManualClock, end_stall: impl FnOnce()) -> Result<()> {
    thread::scope(|scope| {
        let waiters = Vec::from_iter((0..20).map(|_| scope.spawn(|| queues[0].enqueue(to(STALLED).build()?))));
        let worked = work_elsewhere(queues, clock);
        end_stall();
        waiters.into_iter().try_for_each(|waiter| waiter.join().unwrap().map(drop)).and(worked)
    })?;
    assert_eq!(queues[1].check()?, [""; 0]);
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_closure_that_hangs_delays_no_other_context() -> Result<()> {
    let server = Server::start();
    let (queues, clock) = prepare(&server)?;
    let claim = queues[0].claim(&Filter::all().limit(1), Priority::Next)?;
    let ((entered, has_entered), (end, has_ended)) = (channel(), channel::<()>());
    let stalled = thread::spawn(move || {
        claim.ack_with(|_: &mut Client| {
            entered.send(()).unwrap();
            Ok::<_, Error>(has_ended.recv().is_err())
        })
    });
    has_entered.recv().unwrap();
    work_beside_waiters(&queues, &clock, || drop(end))?;
    stalled.join().unwrap().map(drop)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_uncommitted_edit_by_hand_delays_no_other_context() -> Result<()> {
    let server = Server::start();
    let ((queues, clock), mut psql) = (prepare(&server)?, server.client());
    let (repository, faults) = FaultyRepository::new(server.repository());
    let _orphan = MessageQueueManager::builder()
        .reap_every(None)
        .build(repository)?
        .claim(&Filter::all().limit(1), Priority::Next)?;
    faults.crash();
    psql.batch_execute("BEGIN; DELETE FROM midturn_inputs WHERE sequence = 3").unwrap();
    work_beside_waiters(&queues, &clock, || psql.batch_execute("COMMIT").unwrap())?;
    assert_eq!(queues[1].claim(&Filter::all(), Priority::Next)?.len(), 22);
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_release_and_calls_by_uuid_that_wait_for_a_context_delay_no_other() -> Result<()> {
    let server = Server::start();
    let (queue, mut psql) = (server.open(), server.client());
    let receipts = queue.enqueue_all((0..13).map(|_| to(STALLED).build()).collect::<Result<_>>()?)?;
    let (twin, runtime) = (midturn::tokio::MessageQueueManager::from(queue.clone()), tokio::runtime::Runtime::new());
    let dropped = runtime.unwrap().block_on(twin.claim(&Filter::all().limit(1), Priority::Next))?;
    psql.batch_execute("BEGIN; SELECT FROM midturn_context_rows FOR UPDATE").unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async { drop(dropped) });

    thread::scope(|scope| {
        let removals = Vec::from_iter(receipts[1..].iter().map(|receipt| scope.spawn(|| queue.remove(receipt.uuid()))));
        until_blocked(&server, 5);

        queue.enqueue(to("chat/1").build()?)?;
        let turn = queue.next_turn(Contexts::All, Duration::ZERO)?.expect("chat/1 is ready");
        turn.take_seed().ack_with(|db: &mut Client| db.batch_execute("SELECT 1"))?;
        // A search with a predicate needs a commit of its own, as one does whose shared commit met the lock.
        queue.enqueue(QueuedInput::builder(&id("other/1"), "a").build()?)?;
        assert_eq!(queue.claim(&Filter::prefix("other/")?.matching(|_| true), Priority::Next)?.len(), 1);
        psql.batch_execute("COMMIT").unwrap();
        removals.into_iter().try_for_each(|removal| removal.join().unwrap().map(|found| assert!(found)))
    })
}

/// Waits until this many statements have waited for a lock for longer than a shared commit does.
fn until_blocked(server: &Server, statements: i64) {
    let mut watcher = server.client();
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' \
                   AND query_start < now() - interval '0.5 s'";
    eventually(|| (watcher.query_one(waiting, &[]).unwrap().get::<_, i64>(0) >= statements).then_some(()));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn pausing_a_prefix_does_not_deadlock_with_a_writer_that_locks_its_context() -> Result<()> {
    let server = Server::start();
    server.client().batch_execute("ALTER DATABASE postgres SET deadlock_timeout = '1h'").unwrap();
    let (queue, operator, mut psql) = (server.open(), server.open(), server.client());
    queue.enqueue(to(STALLED).build()?)?;
    let claim = queue.claim(&Filter::all(), Priority::Next)?;
    psql.batch_execute("BEGIN; SELECT FROM midturn_context_rows FOR UPDATE").unwrap();
    thread::scope(|scope| {
        let ack = scope.spawn(|| claim.ack_with(|db: &mut Client| db.batch_execute("SELECT 1")));
        until_blocked(&server, 1);
        let pause = scope.spawn(|| operator.pause(Contexts::prefix("chat/")?));
        until_blocked(&server, 2);
        psql.batch_execute("COMMIT").unwrap();
        ack.join().unwrap().and(pause.join().unwrap())
    })
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_that_is_about_every_context_waits_for_one_that_is_locked() -> Result<()> {
    let server = Server::start();
    let (queue, mut psql) = (server.open(), server.client());
    queue.enqueue_all((0..3).map(|_| to(STALLED).build()).collect::<Result<_>>()?)?;
    queue.update_policy(|policy| (policy.cap, policy.overflow) = (Some(2), Overflow::DropOldest))?;
    let calls: [fn(&MessageQueueManager) -> Result<u64>; 3] = [
        |queue| Ok(queue.reap()?.evicted),
        |queue| Ok(queue.recall(&Filter::all().limit(1))?.len() as u64),
        |queue| queue.purge(State::Cancelled),
    ];
    for call in calls {
        psql.batch_execute("BEGIN; SELECT FROM midturn_context_rows FOR UPDATE").unwrap();
        let (mut watcher, blocked) = (server.client(), "SELECT FROM pg_locks WHERE NOT granted");
        let count = thread::scope(|scope| {
            let call = scope.spawn(|| call(&queue));
            eventually(|| (call.is_finished() || !watcher.query(blocked, &[]).unwrap().is_empty()).then_some(()));
            psql.batch_execute("COMMIT").unwrap();
            call.join().unwrap()
        })?;
        assert_eq!(count, 1);
    }
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_writer_in_one_schema_delays_no_queue_in_another() -> Result<()> {
    let server = Server::start();
    server.client().batch_execute("CREATE SCHEMA other").unwrap();
    let use_other = || {
        let url = format!("{}?options=-csearch_path%3Dother", server.url());
        let other = MessageQueueManager::new(PostgresRepository::connect(&url)?)?;
        other.pause(Contexts::All).and(other.update_policy(|policy| policy.total_cap = Some(1)))
    };
    let meanwhile = |_: &mut Client| thread::scope(|scope| scope.spawn(use_other).join().unwrap());
    server.open().transaction().enqueue(input("a")).commit_with(meanwhile).map(drop)
}
