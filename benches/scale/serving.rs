//! What `serve` costs beside the loop that it replaces. Each turn acks its seed, steers once and finishes.

use std::time::Duration;

use midturn::{Contexts, MessageQueueManager, Result};

use crate::support::*;

const TURNS: usize = 5000;

fn manual(queue: &MessageQueueManager, workers: usize) {
    let work = || -> Result<()> {
        while let Some(turn) = queue.next_turn(Contexts::All, Duration::ZERO)? {
            turn.take_seed().ack().and(turn.steer()?.ack()).and(turn.finish())?;
        }
        Ok(())
    };
    std::thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(|| work().unwrap()))));
}

fn served(queue: &MessageQueueManager, workers: usize) {
    let serve = queue.serve(Contexts::All).concurrency(workers).until_idle();
    serve.run(|turn| Ok(turn.take_seed().ack().and(turn.steer()?.ack())?)).unwrap();
}

fn manual_async(queue: &MessageQueueManager, workers: usize) {
    let work = async |queue: midturn::tokio::MessageQueueManager| -> Result<()> {
        while let Some(turn) = queue.next_turn(Contexts::All, Duration::ZERO).await? {
            turn.take_seed().ack().await.and(turn.steer().await?.ack().await).and(turn.finish().await)?;
        }
        Ok(())
    };
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let tasks = tokio::task::JoinSet::from_iter((0..workers).map(|_| work(queue.clone().into())));
        tasks.join_all().await.into_iter().for_each(Result::unwrap);
    });
}

fn served_async(queue: &MessageQueueManager, workers: usize) {
    let queue = midturn::tokio::MessageQueueManager::from(queue.clone());
    let serve = queue.serve(Contexts::All).concurrency(workers).until_idle();
    let run = serve.run(async |turn| Ok(turn.take_seed().ack().await.and(turn.steer().await?.ack().await)?));
    tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap();
}

pub fn overhead() {
    header("Turns at once", ["manual loop", "`serve`", "async manual loop", "async `serve`"]);
    for workers in [1, 16, 256] {
        let time = |run: fn(&MessageQueueManager, usize)| {
            let queue = open(&new_file());
            queue.enqueue_all((0..TURNS).map(|chat| input(&context(chat))).collect()).unwrap();
            let (time, ()) = timed(|| run(&queue, workers));
            assert!(queue.stats().unwrap().contexts.is_empty());
            time / TURNS as u32
        };
        // Taken in turn, so that all four meet the same disk.
        let rounds = Vec::from_iter((0..5).map(|_| [manual, served, manual_async, served_async].map(time)));
        let median = |way: usize| percentile(&mut Vec::from_iter(rounds.iter().map(|round| round[way])), 0.5);
        row(&workers.to_string(), (0..4).map(|way| show(median(way))));
    }
}
