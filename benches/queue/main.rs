//! The headline workloads, beside the disk's bare sync rate.
//!
//! `cargo bench --bench queue` runs midturn. Add `-- --peers` to build the packages in
//! `benches/peers` and run them in turn with it, and a word to run only the workloads that have it.

mod workload;

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use midturn::{ContextId, Durability, Filter, MessageQueueManager, Priority, QueuedInput, SqliteRepository};
use workload::{Queue, median};

const ROUNDS: usize = 11;
const PEERS: [&str; 3] = ["honker", "qoxide", "persistent-queue"];

/// Each workload's name, its description, and whether its figure is a time rather than a rate.
const WORKLOADS: [(&str, &str, bool); 9] = [
    ("enqueue-1", "enqueue, 1 thread", false),
    ("enqueue-8", "enqueue, 8 threads", false),
    ("enqueue-64", "enqueue, 64 threads", false),
    ("cycle-1", "enqueue, claim, ack; 1 thread", false),
    ("cycle-8", "the same, 8 agents in 8 contexts", false),
    ("empty-1", "claim with nothing waiting", true),
    ("wake-1", "enqueue until another handle's waiter has it", true),
    ("enqueue-1-relaxed", "not power-safe: enqueue, 1 thread", false),
    ("cycle-1-relaxed", "not power-safe: enqueue, claim, ack", false),
];

struct Midturn {
    queue: MessageQueueManager,
    contexts: Vec<ContextId>,
}

impl Queue for Midturn {
    const IS_FULL_FEATURED: bool = true;

    fn open(file: &Path, power_safe: bool) -> Self {
        let durability = if power_safe { Durability::PowerSafe } else { Durability::Relaxed };
        let repository = SqliteRepository::options().durability(durability).open(file).unwrap();
        let contexts = (0..8).map(|n| ContextId::new(format!("agent-{n}")).unwrap()).collect();
        Self { queue: MessageQueueManager::new(repository).unwrap(), contexts }
    }

    fn enqueue(&self, context: usize, text: &str) {
        self.queue.enqueue(QueuedInput::builder(&self.contexts[context], text).build().unwrap()).unwrap();
    }

    fn take(&self, context: usize) -> bool {
        let claim = self.queue.claim(&Filter::context(&self.contexts[context]), Priority::Next).unwrap();
        !claim.is_empty() && claim.ack().is_ok()
    }

    fn wait(&self, count: usize, got: impl Fn()) {
        let filter = Filter::context(&self.contexts[0]);
        for _ in 0..count {
            let claim = self.queue.wait_and_claim(&filter, Priority::Next, Duration::MAX).unwrap();
            got();
            claim.ack().unwrap();
        }
    }
}

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// The fastest that one thread can make anything durable: 300 bytes over an existing block.
fn bare_sync_rate() -> f64 {
    let folder = scratch();
    let file = std::fs::File::create(folder.path().join("sync")).unwrap();
    workload::rate(1, |_| {
        (&file).rewind().and_then(|()| (&file).write_all(&[1; 300])).and_then(|()| file.sync_data()).unwrap()
    })
}

fn build(peer: &str) -> PathBuf {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers").join(peer).join("Cargo.toml");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--release", "--examples", "--quiet", "--manifest-path"])
        .arg(manifest)
        .arg("--target-dir")
        .arg(&target);
    assert!(cargo.status().unwrap().success(), "cannot build {peer}");
    target.join("release/examples").join(format!("bench-{peer}"))
}

fn measure(program: &Path, workload: &str) -> Option<f64> {
    let folder = scratch();
    let output = Command::new(program).arg(workload).arg(folder.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().parse().ok()
}

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if let [workload, folder] = &arguments[..]
        && Path::new(folder).is_absolute()
    {
        return workload::contend::<Midturn>(workload, folder.as_ref());
    }
    let mut contestants = vec![("midturn", std::env::current_exe().unwrap())];
    if arguments.iter().any(|argument| argument == "--peers") {
        contestants.extend(PEERS.map(|peer| (peer, build(peer))));
    }
    let word = arguments.iter().find(|argument| !argument.starts_with("--")).map_or("", String::as_str);
    let workloads: Vec<_> = WORKLOADS.into_iter().filter(|(name, ..)| name.contains(word)).collect();

    let (mut figures, mut syncs) = (BTreeMap::<_, Vec<f64>>::new(), Vec::new());
    for _ in 0..ROUNDS {
        syncs.push(bare_sync_rate());
        for (workload, ..) in &workloads {
            for (name, program) in &contestants {
                figures.entry((*workload, *name)).or_default().extend(measure(program, workload));
            }
        }
    }

    println!("Medians of {ROUNDS} interleaved rounds. Bare sync rate: {:.0}/s.\n", median(syncs));
    let names: Vec<_> = contestants.iter().map(|(name, _)| *name).collect();
    println!("| Work | {} | against the fastest peer |\n|---|{}--:|", names.join(" | "), "--:|".repeat(names.len()));
    for (workload, description, is_time) in workloads {
        let medians =
            names.iter().map(|name| figures.remove(&(workload, *name)).filter(|all| !all.is_empty()).map(median));
        let medians: Vec<_> = medians.collect();
        let cell = |figure: f64| {
            if is_time { format!("{figure:.1} µs") } else { format!("{figure:.0}/s") }
        };
        let cells: Vec<_> = medians.iter().map(|figure| figure.map_or("–".into(), cell)).collect();
        let speed = |figure: &f64| if is_time { figure.recip() } else { *figure };
        let best = medians[1..].iter().flatten().map(speed).reduce(f64::max);
        let ratio = medians[0].zip(best).map_or("–".into(), |(own, best)| format!("{:.2}×", speed(&own) / best));
        println!("| {description} | {} | {ratio} |", cells.join(" | "));
    }
}
