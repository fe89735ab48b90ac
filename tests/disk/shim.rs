//! The functions through which SQLite changes files. The linker prefers these to the C library's.
//! Outside a folder that a [`Disk`] watches, they only make the system call.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use midturn::{LoggedEvent, Uuid};

/// One thing that happened, in the order in which it did. Files are named within their folder.
#[derive(Clone)]
pub enum Step {
    Write(String, usize, Vec<u8>),
    Truncate(String, usize),
    Unlink(String),
    /// It ended here, and covers only this many steps: those from before it began.
    Sync(String, usize),
    /// The writes that it should have flushed are lost, as they are on Linux.
    FailedSync(String),
    SyncFolder,
    /// `enqueue` returned `Ok`.
    Stored(Uuid),
    /// `ack_with` returned `Ok`.
    Acked(Uuid),
    /// The follower has dealt with an event, and has saved its cursor.
    Followed(LoggedEvent),
}

#[derive(Default)]
pub struct State {
    pub steps: Vec<Step>,
    /// How many writes and syncs were tried.
    pub calls: u64,
    /// The number of the call that fails, and its errno. After `ENOSPC`, every write fails.
    pub fault: Option<(u64, c_int)>,
    /// Whether the next sync to end fails, even one that is waiting at the gate.
    pub next_sync_fails: bool,
}

pub struct Disk {
    folder: tempfile::TempDir,
    state: Mutex<State>,
    /// No sync ends while this is locked.
    pub gate: Mutex<()>,
}

static DISKS: Mutex<Vec<(PathBuf, Weak<Disk>)>> = Mutex::new(Vec::new());

impl Disk {
    pub fn new() -> Arc<Self> {
        let folder = tempfile::tempdir().unwrap();
        let disk = Arc::new(Self { folder, state: Mutex::default(), gate: Mutex::default() });
        let mut disks = DISKS.lock().unwrap();
        disks.retain(|(_, disk)| disk.strong_count() > 0);
        disks.push((disk.folder.path().canonicalize().unwrap(), Arc::downgrade(&disk)));
        disk
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join("agent.db")
    }

    /// How many syncs of a file have ended.
    pub fn syncs(&self) -> usize {
        self.state().steps.iter().filter(|step| matches!(step, Step::Sync(..))).count()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// Records a call to a file that is watched, and makes it unless it is to fail. `describe` takes the
/// file's name, which is empty for the folder. The shared-memory index is no part of what lasts.
fn intercept(path: &Path, describe: impl FnOnce(String) -> Step, call: impl FnOnce() -> libc::c_long) -> libc::c_long {
    let find = |(folder, disk): &(PathBuf, Weak<Disk>)| {
        Some((path.strip_prefix(folder).ok()?.to_str()?.to_owned(), disk.upgrade()?))
    };
    let found = DISKS.lock().unwrap().iter().find_map(find);
    let Some((name, disk)) = found.filter(|(name, _)| !name.contains("-shm") && !name.contains("-midturn")) else {
        return call();
    };

    let (mut state, step) = (disk.state(), describe(name));
    if matches!(step, Step::Write(..) | Step::Sync(..)) {
        state.calls += 1;
        let stays_full = |errno| errno == libc::ENOSPC && matches!(step, Step::Write(..));
        if let Some((_, errno)) =
            state.fault.filter(|&(at, errno)| state.calls == at || (state.calls > at && stays_full(errno)))
        {
            if let Step::Sync(name, _) = step {
                state.steps.push(Step::FailedSync(name));
            }
            return fail(errno);
        }
    }
    if let Step::Sync(name, _) = step {
        let covers = state.steps.len();
        drop(state);
        drop(disk.gate.lock());
        let (result, mut state) = (call(), disk.state());
        let fails = std::mem::take(&mut state.next_sync_fails);
        state.steps.push(if fails { Step::FailedSync(name) } else { Step::Sync(name, covers) });
        drop(state);
        return if fails { fail(libc::EIO) } else { result };
    }
    let result = call();
    state.steps.extend((result >= 0).then_some(step));
    result
}

fn fail(errno: c_int) -> libc::c_long {
    // SAFETY: the pointer is to this thread's errno.
    unsafe { *libc::__errno_location() = errno };
    -1
}

fn path_of(fd: c_int) -> PathBuf {
    std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default()
}

// SAFETY, for the rest of this file: each function has the signature and the contract of the C
// function that it replaces, and passes its arguments to the same system call.

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(fd: c_int, bytes: *const c_void, length: usize, offset: i64) -> isize {
    let describe =
        |name| Step::Write(name, offset as usize, unsafe { std::slice::from_raw_parts(bytes.cast(), length) }.to_vec());
    intercept(&path_of(fd), describe, || unsafe { libc::syscall(libc::SYS_pwrite64, fd, bytes, length, offset) })
        as isize
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ftruncate64(fd: c_int, length: i64) -> c_int {
    intercept(
        &path_of(fd),
        |name| Step::Truncate(name, length as usize),
        || unsafe { libc::syscall(libc::SYS_ftruncate, fd, length) },
    ) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn unlink(path: *const c_char) -> c_int {
    let name = Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes()));
    intercept(name, Step::Unlink, || unsafe { libc::syscall(libc::SYS_unlinkat, libc::AT_FDCWD, path, 0) }) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fsync(fd: c_int) -> c_int {
    let describe = |name: String| if name.is_empty() { Step::SyncFolder } else { Step::Sync(name, 0) };
    intercept(&path_of(fd), describe, || unsafe { libc::syscall(libc::SYS_fsync, fd) }) as c_int
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fdatasync(fd: c_int) -> c_int {
    unsafe { fsync(fd) }
}
