//! Waking other processes without polling.
//!
//! After a commit the writer writes a byte to the *bell* file. Those who watch it then ask the
//! database which contexts have changed since they last asked, so a ring that is lost or merged
//! with another loses nothing. A commit that only followers of the log care about rings another bell,
//! in a subfolder that only they watch.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use notify::{Config, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::connect::Readers;
use super::disk;
use super::files::Files;
use super::owners::{is_locked, is_owner_file};
use super::tables::Cursor;
use crate::error::{Error, Result};
use crate::repository::{Topic, Waker};
use crate::sync::lock;
use crate::sys::fork::Unshared;

pub struct Bell {
    file: Unshared<File>,
    path: PathBuf,
}

impl Bell {
    pub fn open(files: &Files, topic: Topic) -> Result<Self> {
        let name = if topic == Topic::Log { "log/bell" } else { "bell" };
        Ok(Self { file: files.open_in_folder(name)?, path: files.folder.join(name) })
    }

    /// If this fails, waiters find the change when they next look by themselves.
    pub fn ring(&self) {
        let _ = if cfg!(target_os = "linux") {
            disk::write_at(&self.file, b"!", 0)
        } else {
            // macOS and Windows tell watchers of a write only once its file is closed.
            disk::private().open(&self.path).and_then(|file| disk::write_at(&file, b"!", 0))
        };
    }
}

pub struct Subscription {
    _watcher: RecommendedWatcher,
    /// Emptied on drop, so that the watcher's thread does not keep the database open.
    listener: Arc<Mutex<Option<Listener>>>,
}

struct Listener {
    files: Arc<Files>,
    readers: Readers,
    on_change: Waker,
    /// `None` for the log, where any ring may mean more.
    cursor: Option<Cursor>,
}

impl Subscription {
    pub fn start(files: &Arc<Files>, readers: Readers, topic: Topic, on_change: Waker) -> Result<Self> {
        let (cursor, depth) = match topic {
            Topic::Contexts => (Some(readers.with(Cursor::at_end)?), RecursiveMode::NonRecursive),
            Topic::Log => (None, RecursiveMode::Recursive),
        };
        let listener = Arc::new(Mutex::new(Some(Listener { files: files.clone(), readers, on_change, cursor })));
        let shared = listener.clone();
        let handler = move |event| {
            if let Some(listener) = lock(&shared).as_mut() {
                listener.hear(event);
            }
        };
        // These are the writes, and the closing of files that were open for writing, so reading the
        // folder wakes nobody. Other systems do not always say what kind of change they saw.
        let kinds = EventKindMask::MODIFY_DATA | EventKindMask::ACCESS_CLOSE;
        let config =
            Config::default().with_event_kinds(if cfg!(target_os = "linux") { kinds } else { EventKindMask::CORE });
        let mut watcher = RecommendedWatcher::new(handler, config).map_err(Error::storage)?;
        watcher.watch(&files.folder, depth).map_err(Error::storage)?;
        Ok(Self { _watcher: watcher, listener })
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        lock(&self.listener).take();
    }
}

impl Listener {
    fn hear(&mut self, event: notify::Result<notify::Event>) {
        let Some(cursor) = &mut self.cursor else { return (self.on_change)(None) };
        let changed = match event {
            Ok(event) if matches!(event.kind, EventKind::Access(_)) => {
                if !event.paths.iter().any(|path| has_crashed(path)) {
                    return;
                }
                None
            }
            Ok(event) if !event.need_rescan() => {
                let advance = |()| self.readers.with(|reader| cursor.advance(reader));
                self.files.check_lately().and_then(advance).ok().flatten()
            }
            _ => None,
        };
        match changed {
            Some(contexts) => contexts.iter().for_each(|context| (self.on_change)(Some(context))),
            None => (self.on_change)(None),
        }
    }
}

/// Whether a file that was just closed is that of an owner which did not get to delete it. Linux
/// reports the close before it drops the lock, and the dying process may be off the CPU in between.
fn has_crashed(path: &Path) -> bool {
    let has_let_go = |tries: u32| {
        std::thread::sleep(Duration::from_millis(1 << (tries / 2)));
        !is_locked(path)
    };
    is_owner_file(path) && path.exists() && (0..20).any(has_let_go)
}
