//! The paths that the manual teaches and that no peer has. Each is compared with one of midturn's plain workloads.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use midturn::rusqlite::Connection;
use midturn::{Admission, BoxError, ContextId, Contexts, MessageQueueManager, QueuedInput, prompt};
use tokio::sync::Notify;

use crate::sqlite::Midturn;
use crate::workload::{MEASURE, Queue, WARM_UP, rate, text};

const SAVE: &str = "INSERT INTO transcript VALUES (?, ?)";

/// The plain workload that each of these is compared with.
pub const BASES: [(&str, &str); 6] = [
    ("turn-1", "cycle-1"),
    ("turn-8", "cycle-8"),
    ("serve-1", "cycle-1"),
    ("serve-8", "cycle-8"),
    ("repositories-4", "cycle-1"),
    ("tasks-1000", "enqueue-64"),
];

/// The rate of a workload, or `None` if it is not one of these.
pub fn run(workload: &str, file: &Path) -> Option<f64> {
    let (name, count) = workload.split_once('-')?;
    let run = match name {
        "turn" => turns,
        "serve" => serve,
        "repositories" => repositories,
        "tasks" => tasks,
        _ => return None,
    };
    Some(run(file, count.parse().ok()?))
}

fn open(file: &Path, contexts: usize) -> (MessageQueueManager, Arc<[ContextId]>) {
    let queue = MessageQueueManager::open(file).unwrap();
    Connection::open(file).unwrap().execute_batch("CREATE TABLE transcript (chat, text)").unwrap();
    (queue, (0..contexts).map(|n| ContextId::new(n.to_string()).unwrap()).collect())
}

fn input(context: &ContextId) -> QueuedInput {
    QueuedInput::builder(context, text()).build().unwrap()
}

/// `submit`, `ack_with` and `finish`.
fn turns(file: &Path, agents: usize) -> f64 {
    let (queue, contexts) = open(file, agents);
    rate(agents, |agent| {
        let Ok(Admission::Engaged(turn)) = queue.submit(input(&contexts[agent])) else { panic!("it is idle") };
        let seed = turn.take_seed();
        let row = (contexts[agent].as_str(), prompt::merge(seed.inputs()).text);
        seed.ack_with(|db: &mut Connection| db.execute(SAVE, row)).unwrap();
        assert!(turn.finish().unwrap().is_none());
    })
}

/// The manual's server, with a model that answers at once. Each person writes again once they have their answer.
fn serve(file: &Path, people: usize) -> f64 {
    let (queue, contexts) = open(file, people);
    let queue = midturn::tokio::MessageQueueManager::from(queue);
    let answered = Arc::<[Notify]>::from_iter((0..people).map(|_| Notify::new()));
    let tell = answered.clone();
    let answer = async move |turn: midturn::tokio::Turn| -> Result<(), BoxError> {
        let (person, seed) = (turn.context().as_str().parse::<usize>()?, turn.take_seed());
        let row = (turn.context().to_string(), prompt::merge(seed.inputs()).text);
        seed.ack_with(move |db: &mut Connection| db.execute(SAVE, row)).await?;
        assert!(turn.steer().await?.is_empty());
        let row = (turn.context().to_string(), text());
        turn.transaction().finish().commit_with(move |db: &mut Connection| db.execute(SAVE, row)).await?;
        tell[person].notify_one();
        Ok(())
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(queue.serve(Contexts::All).run(answer));
    runtime.block_on(rate_of_tasks(people, move |person| {
        let (queue, input, answered) = (queue.clone(), input(&contexts[person]), answered.clone());
        async move {
            queue.enqueue(input).await.unwrap();
            answered[person].notified().await;
        }
    }))
}

/// The plain cycle through several repositories, which share only the file, as processes do.
fn repositories(file: &Path, count: usize) -> f64 {
    let (queues, text) = (Vec::from_iter((0..count).map(|_| Midturn::open(file, true))), text());
    rate(count, |at| {
        queues[at].enqueue(at, &text);
        assert!(queues[at].take(at));
    })
}

fn tasks(file: &Path, count: usize) -> f64 {
    let (queue, contexts) = open(file, 1);
    let queue = midturn::tokio::MessageQueueManager::from(queue);
    tokio::runtime::Runtime::new().unwrap().block_on(rate_of_tasks(count, move |_| {
        let (queue, input) = (queue.clone(), input(&contexts[0]));
        async move { queue.enqueue(input).await.map(drop).unwrap() }
    }))
}

/// As [`rate`], with tasks for threads.
async fn rate_of_tasks<F>(tasks: usize, call: impl Fn(usize) -> F + Clone + Send + 'static) -> f64
where
    F: Future<Output = ()> + Send,
{
    let (start, mut counts) = (Instant::now() + WARM_UP, tokio::task::JoinSet::new());
    for task in 0..tasks {
        let call = call.clone();
        counts.spawn(async move {
            let mut calls = 0;
            loop {
                call(task).await;
                match Instant::now().checked_duration_since(start) {
                    Some(elapsed) if elapsed >= MEASURE => return calls,
                    elapsed => calls += u64::from(elapsed.is_some()),
                }
            }
        });
    }
    counts.join_all().await.iter().sum::<u64>() as f64 / MEASURE.as_secs_f64()
}
