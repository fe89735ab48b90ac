//! Naming, creating, sharing and syncing plain files.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::{Path, PathBuf};

pub use self::platform::{changed_at, read_at, share, share_group, write_at};

pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Options for writing a file that, if it is created, only its user may open.
pub fn private() -> OpenOptions {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}

pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    path.parent().filter(|_| cfg!(unix)).map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

#[cfg(unix)]
mod platform {
    use std::fs::{File, Metadata, Permissions};
    use std::io;
    use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, fchown, lchown};
    use std::path::Path;
    use std::time::{Duration, SystemTime};

    /// When a file was last changed in any way. Unlike its time of modification, `cp -p` cannot set that back.
    pub fn changed_at(file: &Metadata) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32))
    }

    pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        file.read_at(bytes, offset)
    }

    pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.write_all_at(bytes, offset)
    }

    /// Gives a new file the database's owner, group and permissions, so that neither an operator's
    /// `sudo` nor another user of the group locks the agent out. Only root can give a file away, so
    /// the group is set by itself, and failure is normal.
    pub fn share(file: &File, database: &Path, is_folder: bool) {
        if let Ok(database) = database.metadata() {
            let mode = database.mode() & 0o666;
            let searchable = if is_folder { (mode & 0o444) >> 2 } else { 0 };
            let _ = fchown(file, None, Some(database.gid()));
            let _ = file.set_permissions(Permissions::from_mode(mode | searchable));
            let _ = fchown(file, Some(database.uid()), None);
        }
    }

    /// Gives SQLite's own files the database's group, which SQLite does only for root.
    pub fn share_group(database: &Path) {
        let group = |path: &Path| path.metadata().ok().map(|found| found.gid());
        for path in ["-wal", "-shm"].map(|suffix| super::beside(database, suffix)) {
            if group(&path) != group(database) {
                let _ = lchown(path, None, group(database));
            }
        }
    }
}

#[cfg(windows)]
mod platform {
    use std::fs::{File, Metadata};
    use std::io;
    use std::os::windows::fs::FileExt;
    use std::path::Path;
    use std::time::SystemTime;

    pub fn changed_at(file: &Metadata) -> Option<SystemTime> {
        file.modified().ok()
    }

    pub fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        file.seek_read(bytes, offset)
    }

    pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        file.seek_write(bytes, offset).map(drop)
    }

    /// A new file inherits its folder's permissions.
    pub fn share(_: &File, _: &Path, _: bool) {}

    pub fn share_group(_: &Path) {}
}
