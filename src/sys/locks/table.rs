//! The files whose locks are OFD locks, and the descriptors that SQLite has open.

use std::collections::BTreeMap;
use std::ffi::{OsStr, c_int};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_RDLCK, F_SETLK, F_UNLCK, F_WRLCK};

use super::Kind;
use super::hooks::{identify, lock};
use crate::sys::fork::{Process, Unshared};

/// A device and an inode.
pub type Id = (u64, u64);

/// The start and the length of a lock. A length of 0 has no end.
pub type Range = (i64, i64);

/// The first byte that SQLite locks in a database. All its versions agree on these offsets.
const PENDING_BYTE: i64 = 0x4000_0000;
/// The first of the eight bytes of a `-shm` file that transactions and checkpoints lock.
const WAL_WRITE_LOCK: i64 = 120;
/// Every byte that SQLite locks, in either file.
pub const SQLITE_BYTES: Range = (0, PENDING_BYTE + 512);

/// The bytes on which a connection in WAL mode holds a shared lock until it closes.
fn held_while_open(kind: Kind) -> Range {
    match kind {
        Kind::Database => (PENDING_BYTE + 2, 510),
        Kind::WalIndex => (WAL_WRITE_LOCK + 8, 1),
    }
}

pub struct Table {
    process: Process,
    /// The process that installed the hooks, which opened any descriptor that they did not see.
    first_process: Process,
    pub files: BTreeMap<Id, Entry>,
    /// SQLite's descriptors, of any file, and the process that opened each.
    descriptors: BTreeMap<RawFd, (Id, Process)>,
    /// How many ancestors of this process had each file in their table when they forked.
    inherited: BTreeMap<Id, u8>,
}

pub struct Entry {
    kind: Kind,
    /// The descriptor that every connection is given. It holds no locks, because a mapping of it
    /// would keep them alive in a forked child.
    pub data: Arc<File>,
    /// The descriptor that holds the locks. There is one, as SQLite expects of a process.
    pub locks: Unshared<File>,
    /// How many handles and connections use `data`.
    pub users: usize,
    /// Whether a thread of this process holds the opening lock.
    pub is_opening: bool,
    /// False on a kernel without them, where SQLite's locks are left as they are.
    pub has_ofd_locks: bool,
    /// False while a connection that came before the entry may hold POSIX locks, which OFD locks
    /// would conflict with.
    is_routed: bool,
    /// Whether such a connection now depends on `locks`.
    is_adopted: bool,
    /// The bytes from [`WAL_WRITE_LOCK`] on that it may have locked before that, one bit each.
    posix_bytes: u8,
}

/// What becomes of one of SQLite's lock requests.
pub enum Route {
    Unchanged,
    /// The connection was inherited through `fork`, and must not act on locks that it does not hold.
    Refused,
    To(RawFd, Range),
}

pub fn table() -> MutexGuard<'static, Table> {
    static TABLE: LazyLock<Mutex<Table>> = LazyLock::new(|| {
        let (process, files, descriptors, inherited) =
            (Process::current(), BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        Mutex::new(Table { process, first_process: process, files, descriptors, inherited })
    });
    let mut table = crate::sync::lock(&TABLE);
    if table.process.is_parent() {
        table.process = Process::current();
        for (id, entry) in std::mem::take(&mut table.files) {
            let times = table.inherited.entry(id).or_default();
            *times = times.saturating_add(1);
            // Inherited connections still have the number of its descriptor.
            std::mem::forget(entry);
        }
    }
    table
}

fn id_of(path: &Path) -> io::Result<Id> {
    path.metadata().map(|found| (found.dev(), found.ino()))
}

impl Table {
    /// Finds or makes the entry of a file, and counts one more user. With a mode, it creates the file.
    pub fn enter(&mut self, path: &Path, kind: Kind, create: Option<u32>) -> io::Result<(Id, &mut Entry)> {
        let open = || {
            let mut options = File::options();
            options.read(true).write(true).create(create.is_some()).mode(create.unwrap_or(0));
            let file = options.custom_flags(libc::O_NOFOLLOW).open(path)?;
            // A stray print must not land in the database, so the standard streams' numbers are avoided.
            if file.as_raw_fd() > 2 { Ok(file) } else { file.try_clone() }
        };
        let id = match id_of(path) {
            Ok(id) if self.files.contains_key(&id) => id,
            _ => {
                let (data, locks) = (Arc::new(open()?), Unshared::open(open)?);
                let id = identify(data.as_raw_fd()).filter(|id| Some(*id) == identify(locks.as_raw_fd()));
                let id = id.ok_or(io::ErrorKind::NotFound)?;
                self.files.entry(id).or_insert(Entry {
                    has_ofd_locks: lock(data.as_raw_fd(), F_OFD_GETLK, F_RDLCK, SQLITE_BYTES).is_ok(),
                    kind,
                    data,
                    locks,
                    users: 0,
                    is_opening: false,
                    is_routed: false,
                    is_adopted: false,
                    posix_bytes: 0,
                });
                id
            }
        };
        let entry = self.files.get_mut(&id).ok_or(io::ErrorKind::NotFound)?;
        entry.users += 1;
        Ok((id, entry))
    }

    /// Gives SQLite the entry's descriptor, if the path leads to a known database or to its `-shm` file.
    pub fn lend(&mut self, path: &Path, flags: c_int, mode: c_int) -> Option<RawFd> {
        let is_database = |path: &Path| {
            let entry = || self.files.get(&id_of(path).ok()?);
            !self.files.is_empty() && entry().is_some_and(|entry| entry.kind == Kind::Database)
        };
        let kind = match path.as_os_str().as_bytes().strip_suffix(b"-shm") {
            Some(database) if is_database(OsStr::from_bytes(database).as_ref()) => Kind::WalIndex,
            _ if is_database(path) => Kind::Database,
            _ => return None,
        };
        let (id, entry) = self.enter(path, kind, (flags & libc::O_CREAT != 0).then_some(mode as u32)).ok()?;
        // SQLite opens a `-shm` file only when none of its connections has it open.
        entry.is_routed |= kind == Kind::WalIndex && entry.has_ofd_locks;
        let fd = entry.data.as_raw_fd();
        self.descriptors.insert(fd, (id, self.process));
        Some(fd)
    }

    /// Notes a descriptor that SQLite opened by itself.
    pub fn opened(&mut self, fd: RawFd) {
        self.descriptors.extend(identify(fd).map(|id| (fd, (id, self.process))));
    }

    /// The file of a descriptor, and whether that is a queue's file that was opened before a fork.
    fn file_of(&mut self, fd: RawFd) -> Option<(Id, bool)> {
        let (id, process) = match self.descriptors.get(&fd) {
            Some(known) => *known,
            None => *self.descriptors.entry(fd).or_insert((identify(fd)?, self.first_process)),
        };
        Some((id, process.is_parent() && self.inherited.contains_key(&id)))
    }

    pub fn route(&mut self, fd: RawFd, kind: c_int, (start, length): Range) -> Route {
        let entry = match self.file_of(fd) {
            Some((_, true)) => return Route::Refused,
            file => file.and_then(|(id, _)| self.files.get_mut(&id)),
        };
        let Some(entry) = entry else { return Route::Unchanged };
        // SQLite makes this request only when it holds no lock on the database.
        entry.is_routed |= (kind, start) == (c_int::from(F_RDLCK), PENDING_BYTE) && entry.has_ofd_locks;
        if !entry.is_routed {
            return Route::Unchanged;
        }
        if entry.posix_bytes != 0 && kind == c_int::from(F_UNLCK) {
            for bit in (0..8).filter(|bit| (start..start + length).contains(&(WAL_WRITE_LOCK + bit))) {
                if entry.posix_bytes & (1 << bit) != 0 {
                    let _ = lock(fd, F_SETLK, F_UNLCK, (WAL_WRITE_LOCK + bit, 1));
                    entry.posix_bytes &= !(1 << bit);
                }
            }
        }
        // Unlocking the whole file must spare the opening lock.
        Route::To(entry.locks.as_raw_fd(), if (start, length) == (0, 0) { SQLITE_BYTES } else { (start, length) })
    }

    /// Notes that SQLite is done with a descriptor, and says whether it has to stay open.
    pub fn closing(&mut self, fd: RawFd) -> bool {
        let Some((id, is_inherited)) = self.file_of(fd) else { return false };
        if is_inherited {
            return true;
        }
        let Some(entry) = self.files.get_mut(&id) else {
            self.descriptors.remove(&fd);
            return false;
        };
        if entry.kind == Kind::WalIndex {
            // SQLite leaves it to `close` to drop its last lock on this file.
            let _ = lock(entry.locks.as_raw_fd(), F_OFD_SETLK, F_UNLCK, SQLITE_BYTES);
        }
        let is_lent = fd == entry.data.as_raw_fd();
        if is_lent {
            entry.users = entry.users.saturating_sub(1);
        } else {
            // SQLite closes a descriptor only once it holds no lock on the file.
            entry.is_adopted = false;
            self.descriptors.remove(&fd);
        }
        self.close_unused();
        is_lent
    }

    /// Closes the files that nothing here uses. A second copy of SQLite in this process would lose
    /// its POSIX locks by that, so a file on which anybody holds a lock stays open until a later call.
    pub fn close_unused(&mut self) {
        let descriptors = &mut self.descriptors;
        self.files.retain(|id, entry| {
            let data = entry.data.as_raw_fd();
            let is_kept = entry.users > 0
                || entry.is_adopted
                || descriptors.iter().any(|(fd, (file, process))| file == id && *fd != data && !process.is_parent())
                // Nobody can take a lock between this one and the closing, which releases it.
                || lock(entry.locks.as_raw_fd(), F_OFD_SETLK, F_WRLCK, (0, 0)).is_err();
            if !is_kept {
                descriptors.remove(&data);
            }
            is_kept
        });
    }

    pub fn times_inherited(&self, id: Id) -> u8 {
        self.inherited.get(&id).copied().unwrap_or(0)
    }
}

impl Entry {
    /// See [`Handle::adopt`](super::Handle::adopt).
    pub fn adopt(&mut self) -> io::Result<()> {
        if self.has_ofd_locks && !self.is_routed {
            lock(self.locks.as_raw_fd(), F_OFD_SETLK, F_RDLCK, held_while_open(self.kind))?;
            (self.is_routed, self.is_adopted) = (true, true);
            self.posix_bytes = if self.kind == Kind::WalIndex { u8::MAX } else { 0 };
            lock(self.data.as_raw_fd(), F_SETLK, F_UNLCK, held_while_open(self.kind))?;
        }
        Ok(())
    }
}
