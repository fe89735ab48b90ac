use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use midturn::{ContextId, Filter, MessageQueueManager, Priority, QueuedInput, Uuid};

/// A name, the inputs waiting, the inputs in history, and the contexts that they are spread over.
pub type Shape = (&'static str, usize, usize, usize);

pub const SMALL: Shape = ("100 waiting", 100, 0, 1);
pub const DEEP: Shape = ("1M waiting, 1 context", 1_000_000, 0, 1);
pub const SHAPES: [Shape; 4] = [
    SMALL,
    DEEP,
    ("1M waiting, 10,000 contexts", 1_000_000, 0, 10_000),
    ("1M in history, 10,000 contexts", 100, 1_000_000, 10_000),
];

pub fn folder() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("scale");
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

pub fn new_file() -> PathBuf {
    folder().join(format!("{}.db", Uuid::new_v4()))
}

/// Without the background reaper, so that only the call under test runs.
pub fn open(file: &Path) -> MessageQueueManager {
    MessageQueueManager::builder().reap_every(None).open(file).unwrap()
}

pub fn context(number: usize) -> ContextId {
    ContextId::new(format!("c{number}")).unwrap()
}

pub fn text(bytes: usize) -> String {
    "Also check the parser. ".repeat(bytes / 20 + 1)[..bytes].into()
}

pub fn input(context: &ContextId) -> QueuedInput {
    QueuedInput::builder(context, text(300)).build().unwrap()
}

/// The file of a shape, made on first use. At least 100 of its waiting inputs are in context 0.
pub fn file((name, waiting, history, contexts): Shape) -> PathBuf {
    let file = folder().join(format!("{name}.db"));
    if !file.exists() {
        let queue = open(&file);
        let fill = |count: usize, contexts: usize, then: &dyn Fn()| {
            for start in (0..count).step_by(50_000) {
                queue
                    .enqueue_all((start..count.min(start + 50_000)).map(|n| input(&context(n % contexts))).collect())
                    .unwrap();
                then();
            }
        };
        fill(history, contexts, &|| queue.claim(&Filter::all(), Priority::Next).unwrap().ack().unwrap());
        fill(waiting, contexts.min(waiting / 100), &|| ());
        queue.reap().unwrap();
    }
    file
}

pub fn timed<T>(call: impl FnOnce() -> T) -> (Duration, T) {
    let start = Instant::now();
    let value = call();
    (start.elapsed(), value)
}

/// The median of up to 301 samples, fewer if they are slow. Each sample times its own part.
pub fn median(mut sample: impl FnMut() -> Duration) -> Duration {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 3 || (samples.len() < 301 && start.elapsed() < Duration::from_millis(700)) {
        samples.push(sample());
    }
    percentile(&mut samples, 0.5)
}

pub fn percentile(samples: &mut [Duration], rank: f64) -> Duration {
    samples.sort();
    samples[((samples.len() - 1) as f64 * rank) as usize]
}

pub fn show(time: Duration) -> String {
    match time.as_secs_f64() * 1e6 {
        micros @ ..10.0 => format!("{micros:.1} µs"),
        micros @ ..1e3 => format!("{micros:.0} µs"),
        micros @ ..1e5 => format!("{:.1} ms", micros / 1e3),
        micros => format!("{:.2} s", micros / 1e6),
    }
}

pub fn header<'a>(first: &str, columns: impl IntoIterator<Item = &'a str>) {
    let columns = Vec::from_iter(columns);
    println!("| {first} | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()));
}

pub fn row(name: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
}

pub fn latencies(name: &str, mut samples: Vec<Duration>) {
    let count = samples.len().to_string();
    row(name, [count].into_iter().chain([0.5, 0.99, 1.0].map(|rank| show(percentile(&mut samples, rank)))));
}

/// The percentage of a core that this process uses during `work`.
pub fn cpu_share(work: impl FnOnce()) -> f64 {
    // The first number of a thread's schedstat is its nanoseconds on a processor.
    let nanos = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
    };
    let busy = || std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(nanos).sum::<u64>();
    let (before, (time, ())) = (busy(), timed(work));
    busy().saturating_sub(before) as f64 / time.as_nanos() as f64 * 100.0
}

/// The program, with its output thrown away.
pub fn program(file: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_midturn"));
    command.arg("--db").arg(file).args(arguments.split(' ')).stdout(Stdio::null());
    command
}

/// Runs the program, and gives its time.
pub fn run(file: &Path, arguments: &str) -> Duration {
    let (time, status) = timed(|| program(file, arguments).status().unwrap());
    assert!(status.success(), "{arguments}");
    time
}
