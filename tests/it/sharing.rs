//! That commits are really shared, and that waiters are really woken.

use std::pin::pin;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Barrier};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::{FutureExt, join_all};
use midturn::rusqlite::Connection;
use midturn::testing::{Fault, FaultyRepository};
use midturn::{Error, MessageQueueManager, Priority, Result, SqliteRepository};

use crate::support::*;

#[tokio::test]
async fn callers_that_wait_together_share_one_commit() -> Result<()> {
    let place = Place::new();
    let (repository, faults) = FaultyRepository::new(SqliteRepository::open(&place.file)?);
    let queue = MessageQueueManager::builder().reap_every(None).build(repository)?;
    let (twin, gate) = (midturn::tokio::MessageQueueManager::from(queue.clone()), Arc::new(Barrier::new(2)));
    // The first commit keeps the others waiting, and a third would fail.
    faults.before_commit(3, Fault::Error);
    let (first, inside) = (queue.transaction().enqueue(input("first")), gate.clone());
    let first = std::thread::spawn(move || {
        first.commit_with(|_: &mut Connection| Ok::<_, Error>([inside.wait(), inside.wait()].len()))
    });

    gate.wait();
    let mut all = Vec::from_iter((0..50).map(|_| Box::pin(twin.enqueue(input("a")))));
    all.iter_mut().for_each(|enqueue| assert!(enqueue.now_or_never().is_none()));
    gate.wait();
    first.join().unwrap()?;
    assert_eq!(join_all(all).await.into_iter().collect::<Result<Vec<_>>>()?.len(), 50);
    assert!(queue.enqueue(input("third")).is_err());
    Ok(())
}

struct Ring(Sender<()>);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(());
    }
}

/// Runs a wait where no timer ever fires, so that it cannot look again by itself. Calls `cause` once it has gone quiet.
fn only_if_woken<T>(wait: impl Future<Output = T>, cause: impl FnOnce()) -> T {
    let undriven = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (_inside, (ring, rings), mut cause) = (undriven.enter(), channel(), Some(cause));
    let (waker, mut wait) = (Waker::from(Arc::new(Ring(ring))), pin!(wait));
    loop {
        if let Poll::Ready(found) = wait.as_mut().poll(&mut Context::from_waker(&waker)) {
            return found;
        }
        if rings.recv_timeout(Duration::from_millis(200)).is_err() {
            cause.take().into_iter().for_each(|cause| cause());
            rings.recv_timeout(PATIENCE).expect("nothing woke it");
        }
    }
}

#[test]
fn a_waiter_is_woken_by_its_own_manager_and_by_another_process() -> Result<()> {
    let place = Place::new();
    let (queue, filter, main) = (place.open(), main_filter(), id("main"));
    let twin = midturn::tokio::MessageQueueManager::from(queue.clone());
    let claim = only_if_woken(twin.wait_and_claim(&filter, Priority::Next, Duration::MAX), || drop(put(&queue, "a")))?;
    assert_eq!(texts(claim.inputs()), ["a"]);

    let enqueue = || drop(place.run("enqueue --context main b").ok());
    let turn = only_if_woken(twin.next_turn(&main, Duration::MAX), enqueue)?.unwrap();
    let stop = || drop(place.run("interrupt --context main").ok());
    assert!(only_if_woken(turn.signal().wait_for_stop(Duration::MAX), stop)?);
    Ok(())
}

#[tokio::test]
async fn counts_stay_right_when_a_call_undoes_a_turns_transaction_in_the_same_commit() -> Result<()> {
    let place = Place::new();
    let (queue, main, lock) = (midturn::tokio::MessageQueueManager::from(place.open()), id("main"), place.sql());
    let (turn, input) = (queue.begin_turn(&main).await?.unwrap(), midturn::QueuedInput::builder(&main, "a").key("a"));
    lock.execute_batch("BEGIN IMMEDIATE").unwrap();
    let (stored, removed, ()) =
        tokio::join!(turn.transaction().enqueue(input.build()?).commit(), queue.remove_by_key(&main, "a"), async {
            lock.execute_batch("COMMIT").unwrap()
        });
    assert_eq!((stored?.len(), removed?, queue.depth(&main).await?), (1, true, 0));
    Ok(())
}
