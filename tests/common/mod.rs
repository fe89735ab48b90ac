//! What every test binary may use, though not each uses all of it.
#![allow(dead_code)]

use std::fs;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use midturn::{Activity, Contexts, EventCursor, LoggedEvent, MessageQueueManager, Uuid};

/// Long enough never to be reached unless something is wrong.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for something that another thread or process brings about and gives no signal of.
#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A number that the environment may override. It is printed, which shows if the test fails.
pub fn setting(name: &str, default: u64) -> u64 {
    let value = std::env::var(name).map_or(default, |value| value.parse().unwrap());
    println!("{name}={value}");
    value
}

/// Reads every file under `folder`, as an agent's search tool does.
pub fn search(folder: &Path) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if fs::read(&path).is_err() {
            search(&path);
        }
    }
}

/// Keeps searching `folder` on another thread, until the result is dropped.
pub fn keep_searching(folder: &Path) -> Sender<()> {
    let (folder, (sender, stop)) = (folder.to_owned(), channel());
    std::thread::spawn(move || {
        while stop.recv_timeout(Duration::from_millis(1)) == Err(RecvTimeoutError::Timeout) {
            search(&folder);
        }
    });
    sender
}

/// The events in `contexts` from a cursor to the end of the log.
pub fn events_after(queue: &MessageQueueManager, contexts: &Contexts, mut cursor: EventCursor) -> Vec<LoggedEvent> {
    let pages = std::iter::repeat_with(|| queue.follow(contexts, &mut cursor, Duration::ZERO).unwrap());
    pages.take_while(|page| !page.is_empty()).flatten().collect()
}

/// Checks that these inputs and no others have an event with this name, and that each has one.
#[track_caller]
pub fn assert_logged_once(events: &[LoggedEvent], name: &str, inputs: impl IntoIterator<Item = Uuid>) {
    let logged = events.iter().filter_map(|event| match &event.activity {
        Activity::Input(input) if event.activity.name() == name => Some(input.uuid),
        _ => None,
    });
    let [mut logged, mut inputs] = [Vec::from_iter(logged), Vec::from_iter(inputs)];
    [&mut logged, &mut inputs].into_iter().for_each(|uuids| uuids.sort());
    assert!(logged == inputs, "{} inputs were {name}, and the log has {} such events", inputs.len(), logged.len());
}
