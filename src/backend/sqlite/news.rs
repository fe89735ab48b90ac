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
use rusqlite::Connection;

use super::connect::Readers;
use super::files::Files;
use super::owners::{is_locked, is_owner_file};
use super::sql::{number, query, run};
use super::write::LAST_SEQUENCE;
use crate::backend::Stirred;
use crate::error::{Error, Result};
use crate::model::ContextId;
use crate::repository::Waker;
use crate::sync::lock;

/// How many changes are kept, and how many a watcher reads. One that is further behind wakes all.
const BACKLOG: u64 = 1024;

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

/// Stores changes other than new inputs, which are found by their sequence.
pub fn record(connection: &Connection, contexts: &Stirred) -> Result<()> {
    for context in contexts {
        run(connection, "INSERT INTO midturn_news (context_id) VALUES (?)", [context.as_str()])?;
        let id = connection.last_insert_rowid();
        // In bulk, so that most commits touch only the last page.
        if id % 64 == 0 {
            run(connection, "DELETE FROM midturn_news WHERE id <= ?", [id - BACKLOG as i64])?;
        }
    }
    Ok(())
}

pub struct Subscription {
    _watcher: RecommendedWatcher,
    /// Emptied on drop, so that the watcher's thread does not keep the database open.
    listener: Arc<Mutex<Option<Listener>>>,
}

struct Listener {
    readers: Readers,
    on_change: Waker,
    last_input: u64,
    last_news: u64,
}

impl Subscription {
    pub fn start(folder: &Path, readers: Readers, on_change: Waker) -> Result<Self> {
        let (last_input, last_news) = positions(&*readers.get()?)?;
        let listener = Arc::new(Mutex::new(Some(Listener { readers, on_change, last_input, last_news })));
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

fn positions(connection: &Connection) -> Result<(u64, u64)> {
    Ok((number(connection, LAST_SEQUENCE, ())?, number(connection, "SELECT max(id) FROM midturn_news", ())?))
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
            Ok(event) if !event.need_rescan() => self.changes().ok().flatten(),
            _ => None,
        };
        match changed {
            Some(contexts) => contexts.iter().for_each(|context| (self.on_change)(Some(context))),
            None => (self.on_change)(None),
        }
    }

    /// The contexts that changed since the last call, or `None` if there were too many changes.
    fn changes(&mut self) -> Result<Option<Stirred>> {
        let connection = self.readers.get()?;
        let sql = "SELECT sequence, 0, context_id FROM midturn_inputs WHERE sequence > ? \
                   UNION ALL SELECT 0, id, context_id FROM midturn_news WHERE id > ? LIMIT ?";
        let changes = query(&connection, sql, (self.last_input, self.last_news, BACKLOG), |row| {
            self.last_input = self.last_input.max(row.get(0).unwrap_or(0));
            self.last_news = self.last_news.max(row.get(1).unwrap_or(0));
            Ok(Some(row.get::<_, String>(2).ok().and_then(|id| ContextId::new(id).ok())))
        })?;
        if changes.len() as u64 == BACKLOG {
            (self.last_input, self.last_news) = positions(&connection)?;
            return Ok(None);
        }
        Ok(Some(changes.into_iter().flatten().collect()))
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
