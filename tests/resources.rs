//! What the process holds: threads, descriptors and memory. These are counted for the whole
//! process, so the tests have a binary of their own and run one at a time.
#![cfg(target_os = "linux")]

mod common;

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{FutureExt, TryFutureExt};
use midturn::repository::{ReadTx, Topic, Waker, WritePlan, WriteTx};
use midturn::rusqlite::Connection;
use midturn::{
    ContextId, Contexts, Filter, MessageQueueManager, MessageQueueRepository, Priority, QueuedInput, Result,
    SqliteRepository,
};

use self::common::{PATIENCE, eventually, setting};

type Write<'a> = std::pin::Pin<Box<dyn Future<Output = Result<()>> + 'a>>;

static ALONE: Mutex<()> = Mutex::new(());

fn entries(folder: impl AsRef<Path>) -> Vec<std::path::PathBuf> {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn threads_named(prefixes: &[&str]) -> usize {
    let names =
        entries("/proc/self/task").into_iter().filter_map(|thread| std::fs::read_to_string(thread.join("comm")).ok());
    names.filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))).count()
}

fn input(context: &str, text: &str) -> QueuedInput {
    QueuedInput::builder(&ContextId::new(context).unwrap(), text).build().unwrap()
}

#[test]
fn dropping_the_last_handle_stops_every_thread_and_closes_every_file() -> Result<()> {
    let (_alone, folder) = (ALONE.lock(), tempfile::tempdir().unwrap());
    let (ours, before) = (["midturn", "notify"], entries("/proc/self/fd").len());
    let queue = MessageQueueManager::builder()
        .reap_every(Some(Duration::from_secs(3600)))
        .open(folder.path().join("agent.db"))?;
    drop(queue.wait_and_claim(&Filter::all(), Priority::Next, Duration::from_millis(50))?);
    queue.enqueue(input("main", "a"))?;
    let claim = queue.claim(&Filter::all(), Priority::Next)?;
    drop(queue);
    eventually(|| (threads_named(&ours) >= 2).then_some(()));
    claim.ack()?;
    eventually(|| (threads_named(&ours) == 0 && entries("/proc/self/fd").len() <= before).then_some(()));
    assert_eq!((entries(folder.path()).len(), entries(folder.path().join("agent.db-midturn")).len()), (2, 3));
    Ok(())
}

/// A real repository that counts its reads.
struct Counted(SqliteRepository, Arc<AtomicUsize>);

impl MessageQueueRepository for Counted {
    fn read(&self, work: &mut dyn FnMut(&mut dyn ReadTx)) -> Result<()> {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.read(work)
    }

    fn write(&self, plan: &WritePlan, work: &mut dyn FnMut(&mut dyn WriteTx) -> bool) -> Result<()> {
        self.0.write(plan, work)
    }

    fn subscribe(&self, topic: Topic, on_change: Waker) -> Result<()> {
        self.0.subscribe(topic, on_change)
    }
}

#[test]
fn ten_thousand_waiting_tasks_hold_no_threads_and_an_enqueue_wakes_few() -> Result<()> {
    const TASKS: usize = 10_000;
    let (_alone, folder, reads) = (ALONE.lock(), tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
    let file = folder.path().join("agent.db");
    let queue = MessageQueueManager::builder()
        .reap_every(None)
        .build(Counted(SqliteRepository::open(&file)?, reads.clone()))?;
    let (queue, elsewhere) = (midturn::tokio::MessageQueueManager::from(queue), MessageQueueManager::open(&file)?);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_name("runtime")
        .enable_time()
        .build()
        .unwrap();

    // A third each wait on a context of their own, on a prefix of their own, and as alike workers.
    let (sender, served) = std::sync::mpsc::channel();
    for task in 0..TASKS {
        let (queue, sender, name) = (queue.clone(), sender.clone(), ContextId::new(format!("{task}/"))?);
        runtime.spawn(async move {
            let named =
                [Contexts::One(name.clone()), Contexts::Prefix(name), Contexts::prefix("pool/")?][task % 3].clone();
            queue.wait_and_claim(&named.into(), Priority::Next, Duration::MAX).await?.ack().await?;
            Ok::<_, midturn::Error>(sender.send(task))
        });
    }
    // Each looks twice before it sleeps. Those that started while the crowd was small look again
    // soon, so this takes the median of several rounds.
    eventually(|| (reads.load(Ordering::Relaxed) >= 2 * TASKS).then_some(()));
    assert!(threads_named(&["runtime"]) < 100);
    for (kind, name) in ["{}/", "{}/x", "pool/{}"].into_iter().enumerate() {
        let round = |round: usize| {
            let (before, task) = (reads.load(Ordering::Relaxed), TASKS - 100 + 3 * round + kind);
            elsewhere.enqueue(input(&name.replace("{}", &task.to_string()), "a")).unwrap();
            assert_eq!(served.recv_timeout(PATIENCE).unwrap() % 3, kind);
            reads.load(Ordering::Relaxed) - before
        };
        let mut counts: Vec<_> = (0..20).map(round).collect();
        counts.sort_unstable();
        assert!(counts[10] < 50, "{name}: {counts:?}");
    }
    Ok(())
}

#[test]
fn a_thousand_async_turns_at_once_need_no_more_threads_than_ten() -> Result<()> {
    let _alone = ALONE.lock();
    let threads = |turns: usize| {
        let folder = tempfile::tempdir().unwrap();
        let queue = MessageQueueManager::open(folder.path().join("agent.db"))?;
        queue.enqueue_all((0..turns).map(|chat| input(&chat.to_string(), "a")).collect())?;
        let (all_running, most) = (Arc::new(tokio::sync::Barrier::new(turns)), Arc::new(AtomicUsize::new(0)));
        let (queue, seen) = (midturn::tokio::MessageQueueManager::from(queue), most.clone());
        let serve = queue.serve(Contexts::All).concurrency(turns).until_idle().run(async move |turn| {
            turn.take_seed().ack_with(|db: &mut Connection| db.execute_batch("")).await?;
            turn.signal().wait_for_stop(Duration::from_millis(10)).await?;
            all_running.wait().await;
            turn.steer().await?.ack().await?;
            seen.fetch_max(threads_named(&["midturn", "notify", "runtime"]), Ordering::Relaxed);
            Ok(())
        });
        tokio::runtime::Builder::new_current_thread()
            .thread_name("runtime")
            .enable_time()
            .build()
            .unwrap()
            .block_on(serve)?;
        assert_eq!(queue.as_sync().size()?, 0);
        Ok::<_, midturn::Error>(most.load(Ordering::Relaxed))
    };
    // Until it first runs, a new thread has the name of the one that started it.
    let counting = std::thread::Builder::new().name("runtime".into()).spawn(move || (threads(1000), threads(10)));
    let (many, few) = counting.unwrap().join().unwrap();
    let (many, few) = (many?, few?);
    println!("{many} threads for 1,000 turns, and {few} for 10");
    // The thread that watches the file starts only if a turn really waits.
    assert!(many <= few + 1);
    Ok(())
}

#[test]
fn six_hundred_waiting_writes_of_each_kind_hold_no_threads_and_block_no_reads() -> Result<()> {
    const EACH: usize = 600;
    let (_alone, folder) = (ALONE.lock(), tempfile::tempdir().unwrap());
    let file = folder.path().join("agent.db");
    let repository = SqliteRepository::options().busy_timeout(PATIENCE).open(&file)?;
    let queue = midturn::tokio::MessageQueueManager::from(MessageQueueManager::new(repository)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        let mut writes: Vec<Write<'_>> = Vec::new();
        for number in 0..EACH {
            let (queue, name) = (&queue, move |kind: &str| format!("{kind}/{number}"));
            let id = move |kind: &str| ContextId::new(name(kind)).unwrap();
            let kinds = ["remove", "ack", "ack_with", "fail", "claim", "next_turn", "finish", "clear"];
            let uuid = queue.enqueue_all(kinds.map(|kind| input(&name(kind), "a")).into()).await?[0].uuid();
            let claim = async move |kind| queue.claim(&Filter::context(&id(kind)), Priority::Next).await;
            let (ack, ack_with, fail) = (claim("ack").await?, claim("ack_with").await?, claim("fail").await?);
            let turn = queue.begin_turn(&id("finish")).await?.unwrap();
            turn.take_seed().ack().await?;
            writes.extend([
                queue.enqueue(input(&name("enqueue"), "a")).map_ok(drop).boxed_local(),
                queue.submit(input(&name("submit"), "a")).map_ok(drop).boxed_local(),
                queue.remove(uuid).map_ok(drop).boxed_local(),
                ack.ack().boxed_local(),
                ack_with.ack_with(|db: &mut Connection| db.execute_batch("")).boxed_local(),
                fail.fail("no").boxed_local(),
                turn.finish().map_ok(drop).boxed_local(),
                async move { claim("claim").await.map(drop) }.boxed_local(),
                async move { queue.next_turn(id("next_turn"), PATIENCE).await.map(drop) }.boxed_local(),
                async move { queue.begin_turn(&id("begin_turn")).await.map(drop) }.boxed_local(),
                async move { queue.clear(&id("clear")).await.map(drop) }.boxed_local(),
                async move { queue.pause(&id("pause")).await }.boxed_local(),
                queue.update_policy(|_| ()).map_ok(drop).boxed_local(),
            ]);
        }
        let (lock, before) = (Connection::open(&file).unwrap(), entries("/proc/self/task").len());
        lock.execute_batch("BEGIN IMMEDIATE").unwrap();
        // Each read queues behind the checks of the writes, so several rounds see all of them wait.
        for _ in 0..3 {
            assert!(writes.iter_mut().all(|write| tokio::task::unconstrained(write).now_or_never().is_none()));
            assert_eq!(queue.depth(&ContextId::new("clear/0")?).await?, 1);
        }
        assert!(entries("/proc/self/task").len() < before + 10);
        drop(lock);
        futures_util::future::try_join_all(writes).await.map(drop)
    })
}

#[test]
#[ignore = "takes ten minutes"]
fn a_long_soak_leaves_everything_flat() {
    let (_alone, folder, is_done) = (ALONE.lock(), tempfile::tempdir().unwrap(), AtomicBool::new(false));
    let seconds = setting("MIDTURN_SOAK_SECONDS", 600);
    let (file, answered) = (folder.path().join("agent.db"), AtomicUsize::new(0));
    let policy = |policy: &mut midturn::Policy| (policy.retention, policy.cap) = (Duration::from_secs(2), Some(100));
    let queue = MessageQueueManager::builder().policy(policy).open(&file).unwrap();

    // Contexts come and go, and so do owners, every other one by a crash.
    let produce =
        |round: usize| queue.enqueue(input(&format!("chat/{}", round / 5), &"x".repeat(1 + round % 3000))).map(drop);
    let work = |_| {
        let mut next = queue.next_turn(Contexts::All, Duration::from_millis(100))?;
        while let Some(turn) = next {
            for claim in [turn.take_seed(), turn.steer()?] {
                answered.fetch_add(claim.inputs().len(), Ordering::Relaxed);
                claim.ack()?;
            }
            next = turn.finish()?;
        }
        Ok(())
    };
    let visit = |round: usize| {
        let (repository, faults) = midturn::testing::FaultyRepository::new(SqliteRepository::open(&file)?);
        let _claim = MessageQueueManager::new(repository)?.wait_and_claim(
            &Filter::all().limit(1),
            Priority::Next,
            Duration::from_millis(20),
        )?;
        if round.is_multiple_of(2) {
            faults.crash();
        }
        queue.stats().map(|_| std::thread::sleep(Duration::from_millis(50)))
    };
    let sample = || {
        let pages: usize =
            std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').nth(1).unwrap().parse().unwrap();
        let kibibytes = |name| folder.path().join(name).metadata().unwrap().len() as usize >> 10;
        let locks = entries(folder.path().join("agent.db-midturn")).len();
        [
            pages * 4,
            entries("/proc/self/task").len(),
            entries("/proc/self/fd").len(),
            locks,
            kibibytes("agent.db-wal"),
            kibibytes("agent.db"),
        ]
    };

    let samples: Vec<_> = std::thread::scope(|scope| {
        let tasks: [&(dyn Fn(usize) -> Result<()> + Sync); 5] = [&produce, &work, &work, &work, &visit];
        for task in tasks {
            let is_done = &is_done;
            scope.spawn(move || (0..).take_while(|_| !is_done.load(Ordering::Relaxed)).try_for_each(task).unwrap());
        }
        let samples = (0..seconds * 10).map(|_| (std::thread::sleep(Duration::from_millis(100)), sample()).1).collect();
        is_done.store(true, Ordering::Relaxed);
        samples
    });
    println!("{} inputs answered", answered.into_inner());
    let quarters: Vec<_> = samples.chunks(samples.len() / 4).collect();
    for (column, name) in
        ["resident KiB", "threads", "descriptors", "lock files", "WAL KiB", "file KiB"].into_iter().enumerate()
    {
        let [early, late] = [1, 3].map(|quarter| quarters[quarter].iter().map(|sample| sample[column]).max().unwrap());
        println!("{name}: at most {early} in the second quarter and {late} in the last");
        assert!(late <= early * 3 / 2 + 2, "{name} grows");
    }
}
