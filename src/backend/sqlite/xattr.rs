//! The extended attributes by which a database that was renamed finds its WAL again. They follow a
//! file when it is moved. Where the file system has none, they are never found.

use std::path::{Path, PathBuf};

use uuid::Uuid;

/// A random id that a database and its WAL share.
const ID: &str = "user.midturn.id";
/// The path under which a database was last opened.
const PATH: &str = "user.midturn.path";
/// On a WAL, the change counter that its database had at the last opening or checkpoint.
const COUNTER: &str = "user.midturn.counter";

pub fn id(file: &Path) -> Option<Uuid> {
    Uuid::try_parse(&get(file, ID)?).ok()
}

pub fn set_id(file: &Path, id: Uuid) {
    set(file, ID, &id.to_string());
}

pub fn last_path(database: &Path) -> Option<PathBuf> {
    get(database, PATH).map(PathBuf::from)
}

pub fn note_path(database: &Path) {
    set(database, PATH, &database.to_string_lossy());
}

pub fn counter(wal: &Path) -> Option<u32> {
    get(wal, COUNTER)?.parse().ok()
}

pub fn set_counter(wal: &Path, counter: u32) {
    set(wal, COUNTER, &counter.to_string());
}

cfg_select! {
    any(target_os = "linux", target_vendor = "apple") => {
        fn get(file: &Path, name: &str) -> Option<String> {
            let mut value = [0; 4096];
            let length = rustix::fs::getxattr(file, name, &mut value[..]).ok()?;
            String::from_utf8(value.get(..length)?.to_vec()).ok()
        }

        fn set(file: &Path, name: &str, value: &str) {
            if get(file, name).is_none_or(|old| old != value) {
                let _ = rustix::fs::setxattr(file, name, value.as_bytes(), rustix::fs::XattrFlags::empty());
            }
        }
    }
    _ => {
        fn get(_: &Path, _: &str) -> Option<String> {
            None
        }

        fn set(_: &Path, _: &str, _: &str) {}
    }
}
