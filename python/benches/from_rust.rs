//! The workloads of `compare.py`, from Rust. It prints calls a second.

use std::thread;
use std::time::{Duration, Instant};

use midturn::{BoxError, ContextId, Filter, MessageQueueManager, Priority, QueuedInput, Result};

const WARM_UP: Duration = Duration::from_millis(300);
const MEASURE: Duration = Duration::from_secs(1);

/// Counts the calls that `$await` is added to, as a thread or as a task makes them.
macro_rules! count {
    ($queue:ident, $number:ident, $text:ident, $is_cycle:ident, $start:ident $(, $await:tt)?) => {{
        let (context, mut calls) = (ContextId::new(format!("agent_{}", $number))?, 0_u64);
        while Instant::now() < $start + MEASURE {
            $queue.enqueue(QueuedInput::builder(&context, &$text).build()?)$(.$await)??;
            if $is_cycle {
                let claim = $queue.claim(&Filter::context(&context), Priority::Next)$(.$await)??;
                assert_eq!(claim.len(), 1);
                claim.ack()$(.$await)??;
            }
            calls += u64::from(($start..$start + MEASURE).contains(&Instant::now()));
        }
        Result::<u64>::Ok(calls)
    }};
}

fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [file, work, kind, callers, text] = &arguments[..] else { return Err("run compare.py instead".into()) };
    let (queue, callers, is_cycle) = (MessageQueueManager::open(file)?, 0..callers.parse::<usize>()?, work == "cycle");
    let (start, text) = (Instant::now() + WARM_UP, text.as_str().to_owned());
    let calls: Result<u64> = if kind == "tasks" {
        // One thread runs the tasks, as in asyncio.
        tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
            let (queue, mut tasks) = (midturn::tokio::MessageQueueManager::from(queue), tokio::task::JoinSet::new());
            for number in callers {
                let (queue, text) = (queue.clone(), text.clone());
                tasks.spawn(async move { count!(queue, number, text, is_cycle, start, await) });
            }
            tasks.join_all().await.into_iter().sum()
        })
    } else {
        let spawn = |number| {
            let (queue, text) = (queue.clone(), text.clone());
            thread::spawn(move || count!(queue, number, text, is_cycle, start))
        };
        Vec::from_iter(callers.map(spawn)).into_iter().map(|thread| thread.join().expect("it has panicked")).sum()
    };
    println!("{}", calls? as f64 / MEASURE.as_secs_f64());
    Ok(())
}
