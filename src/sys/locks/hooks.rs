//! The system calls that SQLite makes through us, installed with its `xSetSystemCall`. Each passes
//! the call on unchanged unless the table knows the file.

use std::cell::Cell;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::io;
use std::mem::{transmute, transmute_copy};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::{MutexGuard, OnceLock};

use rusqlite::ffi;

use super::table::{Id, Range, Route, Table, table};
use crate::sys::fork::Process;

/// The functions that SQLite called before.
struct Originals {
    open: unsafe extern "C" fn(*const c_char, c_int, c_int) -> c_int,
    close: unsafe extern "C" fn(c_int) -> c_int,
    fcntl: unsafe extern "C" fn(c_int, c_int, ...) -> c_int,
    stat: unsafe extern "C" fn(*const c_char, *mut libc::stat) -> c_int,
    fstat: unsafe extern "C" fn(c_int, *mut libc::stat) -> c_int,
}

static ORIGINALS: OnceLock<Originals> = OnceLock::new();

/// Installs the hooks, once for the process.
pub fn install() -> io::Result<()> {
    static INSTALLED: OnceLock<Option<()>> = OnceLock::new();
    // SAFETY: a VFS lives as long as the process. Each name is paired with the type that SQLite's
    // `aSyscall` table gives it, and a hook can serve descriptors that were opened before it.
    let installed = INSTALLED.get_or_init(|| unsafe {
        let vfs = ffi::sqlite3_vfs_find(c"unix".as_ptr());
        let (get, set) = (vfs.as_ref()?.xGetSystemCall?, vfs.as_ref()?.xSetSystemCall?);
        let originals = Originals {
            open: transmute_copy(&get(vfs, c"open".as_ptr())?),
            close: transmute_copy(&get(vfs, c"close".as_ptr())?),
            fcntl: transmute_copy(&get(vfs, c"fcntl".as_ptr())?),
            stat: transmute_copy(&get(vfs, c"stat".as_ptr())?),
            fstat: transmute_copy(&get(vfs, c"fstat".as_ptr())?),
        };
        ORIGINALS.set(originals).ok()?;
        // The handlers of `fork` are registered first, so that they take their lock after ours.
        Process::current();
        libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork));
        // `close` comes first, so that the table never remembers a descriptor that has been closed.
        for (name, hook) in [
            (c"close", close as *const ()),
            (c"open", open as *const ()),
            (c"fcntl", fcntl as *const ()),
            (c"stat", stat as *const ()),
            (c"fstat", fstat as *const ()),
        ] {
            set(vfs, name.as_ptr(), transmute::<*const (), ffi::sqlite3_syscall_ptr>(hook));
        }
        Some(())
    });
    installed.ok_or_else(|| io::Error::other("this SQLite does not let its system calls be replaced"))
}

/// Sets, clears or tests a lock, and gives the type of the lock that a test found.
pub fn lock(fd: RawFd, command: c_int, kind: impl Into<c_int>, (start, length): Range) -> io::Result<c_int> {
    // SAFETY: zeros are a valid `flock`, and it outlives the call.
    unsafe {
        let mut lock: libc::flock = std::mem::zeroed();
        (lock.l_type, lock.l_start, lock.l_len) = (kind.into() as _, start, length);
        if libc::fcntl(fd, command, &raw mut lock) == 0 { Ok(lock.l_type.into()) } else { Err(io::Error::last_os_error()) }
    }
}

pub fn identify(fd: RawFd) -> Option<Id> {
    // SAFETY: zeros are a valid `stat`, and it outlives the call.
    unsafe {
        let mut found: libc::stat = std::mem::zeroed();
        (libc::fstat(fd, &raw mut found) == 0).then_some((found.st_dev as _, found.st_ino))
    }
}

// SAFETY, for the hooks: SQLite calls each with the arguments of the function that it replaces, and
// each passes them on to that function. SQLite reads errno, so a call that can fail comes last.

unsafe extern "C" fn open(path: *const c_char, flags: c_int, mode: c_int) -> c_int {
    let name = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
    if let Some(fd) = table().lend(name.as_ref(), flags, mode) {
        return fd;
    }
    let fd = unsafe { (ORIGINALS.wait().open)(path, flags, mode) };
    if fd >= 0 {
        table().opened(fd);
    }
    fd
}

unsafe extern "C" fn close(fd: c_int) -> c_int {
    let is_kept = table().closing(fd);
    if is_kept { 0 } else { unsafe { (ORIGINALS.wait().close)(fd) } }
}

/// `fcntl` is variadic, which stable Rust cannot define. Its third argument arrives like any other,
/// except on Apple's arm64. There it is on the stack, where a ninth fixed argument would be.
unsafe extern "C" fn fcntl(
    fd: c_int,
    command: c_int,
    #[cfg(all(target_vendor = "apple", target_arch = "aarch64"))] _: u64,
    #[cfg(all(target_vendor = "apple", target_arch = "aarch64"))] _: u64,
    #[cfg(all(target_vendor = "apple", target_arch = "aarch64"))] _: u64,
    #[cfg(all(target_vendor = "apple", target_arch = "aarch64"))] _: u64,
    #[cfg(all(target_vendor = "apple", target_arch = "aarch64"))] _: u64,
    #[cfg(all(target_vendor = "apple", target_arch = "aarch64"))] _: u64,
    argument: *mut c_void,
) -> c_int {
    let original = ORIGINALS.wait().fcntl;
    let ofd_command = match command {
        libc::F_GETLK => libc::F_OFD_GETLK,
        libc::F_SETLK => libc::F_OFD_SETLK,
        libc::F_SETLKW => libc::F_OFD_SETLKW,
        _ => return unsafe { original(fd, command, argument) },
    };
    // SQLite leaves the other fields uninitialised, so the request is used only through its pointer.
    let request = argument.cast::<libc::flock>();
    let (kind, range) = unsafe { ((*request).l_type.into(), ((*request).l_start, (*request).l_len)) };
    let route = table().route(fd, kind, range);
    match route {
        Route::Unchanged => unsafe { original(fd, command, request) },
        Route::Refused => unsafe { original(-1, command, request) },
        Route::To(fd, (_, length)) => unsafe {
            ((*request).l_pid, (*request).l_len) = (0, length);
            original(fd, ofd_command, request)
        },
    }
}

unsafe extern "C" fn stat(path: *const c_char, found: *mut libc::stat) -> c_int {
    unsafe { disguise((ORIGINALS.wait().stat)(path, found), found) }
}

unsafe extern "C" fn fstat(fd: c_int, found: *mut libc::stat) -> c_int {
    unsafe { disguise((ORIGINALS.wait().fstat)(fd, found), found) }
}

/// SQLite records the locks that it holds by device and inode, and a forked child inherits that
/// record without the locks. Another device number makes the child's SQLite start a new record.
unsafe fn disguise(result: c_int, found: *mut libc::stat) -> c_int {
    if result == 0 {
        let found = unsafe { &mut *found };
        found.st_dev ^= libc::dev_t::from(table().times_inherited((found.st_dev as _, found.st_ino))) << 20;
    }
    result
}

/// SQLite's global mutexes, in the order in which it nests them. A child that was forked while
/// another thread held one would wait for it for ever, so the thread that forks holds them all.
const MUTEXES: [c_int; 7] = [
    ffi::SQLITE_MUTEX_STATIC_OPEN,
    ffi::SQLITE_MUTEX_STATIC_VFS1,
    ffi::SQLITE_MUTEX_STATIC_PRNG,
    ffi::SQLITE_MUTEX_STATIC_MASTER,
    ffi::SQLITE_MUTEX_STATIC_LRU,
    ffi::SQLITE_MUTEX_STATIC_PMEM,
    ffi::SQLITE_MUTEX_STATIC_MEM,
];

thread_local! {
    static FORKING: Cell<Option<MutexGuard<'static, Table>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    for id in MUTEXES {
        // SAFETY: a static mutex always exists, and SQLite never forks while it holds one.
        unsafe { ffi::sqlite3_mutex_enter(ffi::sqlite3_mutex_alloc(id)) };
    }
    let _ = FORKING.try_with(|forking| forking.set(Some(table())));
}

extern "C" fn after_fork() {
    let _ = FORKING.try_with(Cell::take);
    for id in MUTEXES {
        // SAFETY: this thread entered the mutex in `before_fork`.
        unsafe { ffi::sqlite3_mutex_leave(ffi::sqlite3_mutex_alloc(id)) };
    }
}
