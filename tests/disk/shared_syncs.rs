//! Calls that cannot share a commit still share a sync, and none is answered before it.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use midturn::rusqlite::Connection;
use midturn::{ContextId, Durability, Error, Filter, MessageQueueManager, Priority, QueuedInput, Result};

use crate::shim::Disk;
use crate::workload::open;

const AGENTS: usize = 8;

/// Claims what waits in a context, and acks it together with a row of the transcript.
type Save = fn(&MessageQueueManager, &Filter) -> Result<usize>;

const BOTH: [Save; 2] = [
    |queue, filter| queue.claim(filter, Priority::Next)?.ack_with(add_row),
    |queue, filter| {
        let queue = midturn::tokio::MessageQueueManager::from(queue.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async { queue.claim(filter, Priority::Next).await?.ack_with(add_row).await })
    },
];

fn add_row(db: &mut Connection) -> midturn::rusqlite::Result<usize> {
    db.execute("INSERT INTO transcript VALUES (1)", ())
}

/// Has each agent save while no sync can end, then calls `meanwhile`, and gives what the agents are told.
fn save_behind_a_sync(disk: &Disk, save: Save, meanwhile: impl FnOnce()) -> Vec<Result<usize>> {
    let (queue, reader) = (open(&disk.file(), Durability::PowerSafe).unwrap(), Connection::open(disk.file()).unwrap());
    reader.execute_batch("CREATE TABLE transcript (text)").unwrap();
    let contexts = Vec::from_iter((0..AGENTS).map(|n| ContextId::new(n.to_string()).unwrap()));
    queue
        .enqueue_all(Vec::from_iter(contexts.iter().map(|id| QueuedInput::builder(id, "a").build().unwrap())))
        .unwrap();
    let (answer, answers) = mpsc::channel();
    thread::scope(|scope| {
        let (gate, began, before) = (disk.gate.lock(), Instant::now(), disk.syncs());
        for filter in contexts.iter().map(Filter::context) {
            let (queue, answer) = (&queue, &answer);
            scope.spawn(move || answer.send(save(queue, &filter)));
        }
        while reader.query_row("SELECT count(*) FROM transcript", (), |row| row.get(0)) != Ok(AGENTS as i64) {
            assert!(began.elapsed() < Duration::from_secs(60), "a sync keeps others from committing");
            thread::yield_now();
        }
        assert!(answers.try_recv().is_err(), "a call was answered before its sync");
        meanwhile();
        drop(gate);
        let answers = Vec::from_iter(answers.iter().take(AGENTS));
        // One was under way, and the last to commit may just miss the next.
        assert!(disk.syncs() - before <= 3);
        answers
    })
}

#[test]
fn acks_with_sql_commit_during_a_sync_and_share_the_next() {
    for save in BOTH {
        assert!(save_behind_a_sync(&Disk::new(), save, || {}).iter().all(Result::is_ok));
    }
}

#[test]
fn a_shared_sync_that_fails_fails_all_who_waited_for_it() {
    for save in BOTH {
        let disk = Disk::new();
        let answers = save_behind_a_sync(&disk, save, || disk.state().next_sync_fails = true);
        assert!(answers.iter().all(|answer| matches!(answer, Err(Error::SyncFailed))), "{answers:?}");
    }
}
