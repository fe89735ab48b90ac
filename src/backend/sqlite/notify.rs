//! Waking other processes without polling.
//!
//! After a commit the writer writes a byte to the *bell* file. Those who watch it then ask the
//! database which contexts have changed since they last asked, so a ring that is lost or merged
//! with another loses nothing.

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use notify::{Config, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use super::connect::Readers;
use super::files::Files;
use super::owners::{is_locked, is_owner_file};
use super::tables::Cursor;
use crate::error::{Error, Result};
use crate::repository::Waker;
use crate::sync::lock;

pub struct Bell(File);

impl Bell {
    pub fn open(files: &Files) -> Result<Self> {
        files.open_in_folder("bell").map(Self)
    }

    /// If this fails, waiters find the change when they next look by themselves.
    pub fn ring(&self) {
        #[cfg(unix)]
        let _ = std::os::unix::fs::FileExt::write_at(&self.0, b"!", 0);
        #[cfg(windows)]
        let _ = std::os::windows::fs::FileExt::seek_write(&self.0, b"!", 0);
    }
}

pub struct Subscription {
    _watcher: RecommendedWatcher,
    /// Emptied on drop, so that the watcher's thread does not keep the database open.
    listener: Arc<Mutex<Option<Listener>>>,
}

struct Listener {
    readers: Readers,
    on_change: Waker,
    cursor: Cursor,
}

impl Subscription {
    pub fn start(folder: &Path, readers: Readers, on_change: Waker) -> Result<Self> {
        let cursor = Cursor::at_end(&*readers.get()?)?;
        let listener = Arc::new(Mutex::new(Some(Listener { readers, on_change, cursor })));
        let shared = listener.clone();
        let handler = move |event| {
            if let Some(listener) = lock(&shared).as_mut() {
                listener.hear(event);
            }
        };
        let config = Config::default().with_event_kinds(EventKindMask::MODIFY_DATA | EventKindMask::ACCESS_CLOSE);
        let mut watcher = RecommendedWatcher::new(handler, config).map_err(Error::storage)?;
        watcher.watch(folder, RecursiveMode::NonRecursive).map_err(Error::storage)?;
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
        let changed = match event {
            Ok(event) if matches!(event.kind, EventKind::Access(_)) => {
                if !event.paths.iter().any(|path| has_crashed(path)) {
                    return;
                }
                None
            }
            Ok(event) if !event.need_rescan() => {
                self.readers.get().and_then(|reader| self.cursor.advance(&reader)).ok().flatten()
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
/// reports the close a moment before it drops the lock.
fn has_crashed(path: &Path) -> bool {
    let has_let_go = |_| {
        std::thread::sleep(Duration::from_millis(1));
        !is_locked(path)
    };
    is_owner_file(path) && path.exists() && (0..20).any(has_let_go)
}
