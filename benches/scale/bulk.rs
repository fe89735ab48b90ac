//! Large texts and large batches.

use std::time::Duration;

use midturn::{Filter, Priority, QueuedInput};

use crate::support::*;

pub fn text_sizes() {
    let (queue, id) = (open(&new_file()), context(0));
    header("Text", ["`enqueue`", "`claim`", "`ack`"]);
    for (name, bytes) in [("20 bytes", 20), ("4 KiB", 4 << 10), ("1 MiB", 1 << 20)] {
        let cycle = || {
            let input = QueuedInput::builder(&id, text(bytes)).build().unwrap();
            let (enqueue, _) = timed(|| queue.enqueue(input).unwrap());
            let (claiming, claim) = timed(|| queue.claim(&Filter::context(&id), Priority::Next).unwrap());
            [enqueue, claiming, timed(|| claim.ack().unwrap()).0]
        };
        row(name, (0..3).map(|part| show(median(|| cycle()[part]))));
    }
}

const COUNT: usize = 200_000;

/// Inputs a second for each way of filling and emptying a file, and the peak memory of `import`.
fn rates(bytes: usize, contexts: usize) -> [String; 6] {
    let rate =
        |mut times: Vec<Duration>| format!("{:.0}k/s", COUNT as f64 / percentile(&mut times, 0.5).as_secs_f64() / 1e3);
    let source = folder().join("import.jsonl");
    let line = |n| format!("{{\"context_id\": \"{}\", \"text\": \"{}\"}}\n", context(n % contexts), text(bytes));
    std::fs::write(&source, String::from_iter((0..COUNT).map(line))).unwrap();
    let import = format!("import {}", source.display());

    let mut times: [Vec<Duration>; 5] = Default::default();
    for _ in 0..3 {
        let inputs =
            || (0..COUNT).map(|n| QueuedInput::builder(&context(n % contexts), text(bytes)).build().unwrap()).collect();
        let (queue, batch) = (open(&new_file()), inputs());
        times[0].push(timed(|| queue.enqueue_all(batch).unwrap()).0);
        times[1].push(timed(|| queue.drain_for_injection(&Filter::all(), Priority::Next).unwrap()).0);
        let queue = open(&new_file());
        queue.enqueue_all(inputs()).unwrap();
        times[2].push(timed(|| queue.claim(&Filter::all(), Priority::Next).unwrap().ack().unwrap()).0);
        assert_eq!(queue.size().unwrap(), 0);
        let file = new_file();
        times[3].push(run(&file, &import));
        times[4].extend((contexts == 1).then(|| run(&file, "drain --context c0 --json")));
    }
    let peak = crate::commands::peak_mebibytes(program(&new_file(), &import));
    let memory = format!("{peak} MiB for {} MiB", source.metadata().unwrap().len() >> 20);
    std::fs::remove_dir_all(folder()).unwrap();
    let [a, b, c, d, e] = times.map(|times| if times.is_empty() { "–".into() } else { rate(times) });
    [a, b, c, d, e, memory]
}

pub fn throughput() {
    let columns = [
        "`enqueue_all`",
        "`drain_for_injection`",
        "`claim` and `ack`",
        "`import`",
        "`drain --json`",
        "memory of `import`",
    ];
    header("200,000 inputs", columns);
    for (name, bytes, contexts) in
        [("20 bytes", 20, 1), ("300 bytes", 300, 1), ("300 bytes, 10,000 contexts", 300, 10_000)]
    {
        row(name, rates(bytes, contexts));
    }
}
