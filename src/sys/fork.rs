//! Keeping a forked child apart from its parent.
//!
//! A child starts with a copy of its parent's memory and descriptors, and with none of its other
//! threads. It must not use a queue that it inherited, and it must not keep the parent's locks and
//! connections open, or the parent would seem to be alive after its death.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering};

static FORKS: AtomicU64 = AtomicU64::new(0);

/// The process in which something was made. Unlike a process id, it costs no system call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Process(u64);

impl Process {
    pub fn current() -> Self {
        #[cfg(unix)]
        unix::install_handlers();
        Self(FORKS.load(Ordering::Relaxed))
    }

    /// Whether the running process is a child that was forked since [`Self::current`] gave this.
    pub fn is_parent(self) -> bool {
        self.0 != FORKS.load(Ordering::Relaxed)
    }
}

#[cfg(unix)]
use std::os::fd::AsRawFd as Descriptor;

#[cfg(not(unix))]
pub trait Descriptor {}

#[cfg(not(unix))]
impl<T> Descriptor for T {}

/// A file or a socket that a forked child does not share. There its descriptor leads to `/dev/null`.
#[derive(Debug)]
pub struct Unshared<T: Descriptor>(Option<T>);

impl<T: Descriptor> Unshared<T> {
    /// Forks wait while `open` runs, so it must not block.
    pub fn open(open: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        #[cfg(unix)]
        let mut unshared = unix::unshared();
        let opened = open()?;
        #[cfg(unix)]
        unshared.insert(opened.as_raw_fd());
        Ok(Self(Some(opened)))
    }
}

impl<T: Descriptor> Deref for Unshared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("present until dropped")
    }
}

impl<T: Descriptor> DerefMut for Unshared<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("present until dropped")
    }
}

#[cfg(unix)]
impl<T: Descriptor> Drop for Unshared<T> {
    /// Closes under the lock, so that no fork comes between forgetting the descriptor and closing it.
    fn drop(&mut self) {
        let mut unshared = unix::unshared();
        if let Some(closing) = self.0.take() {
            unshared.remove(&closing.as_raw_fd());
        }
    }
}

#[cfg(unix)]
mod unix {
    use std::cell::Cell;
    use std::collections::BTreeSet;
    use std::os::fd::RawFd;
    use std::sync::atomic::Ordering;
    use std::sync::{Mutex, MutexGuard, Once};

    use crate::sync::lock;

    type Descriptors = MutexGuard<'static, BTreeSet<RawFd>>;

    static UNSHARED: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

    thread_local! {
        /// The thread that forks holds the lock meanwhile, so that the child finds the set whole.
        static FORKING: Cell<Option<Descriptors>> = const { Cell::new(None) };
    }

    pub fn unshared() -> Descriptors {
        install_handlers();
        lock(&UNSHARED)
    }

    pub fn install_handlers() {
        static INSTALLED: Once = Once::new();
        // SAFETY: the handlers are functions, which live as long as this code does, and never unwind.
        INSTALLED.call_once(|| unsafe {
            libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
        });
    }

    extern "C" fn before() {
        let _ = FORKING.try_with(|forking| forking.set(Some(lock(&UNSHARED))));
    }

    extern "C" fn in_parent() {
        let _ = FORKING.try_with(Cell::take);
    }

    extern "C" fn in_child() {
        super::FORKS.fetch_add(1, Ordering::Relaxed);
        let Ok(Some(unshared)) = FORKING.try_with(Cell::take) else { return };
        // SAFETY: these calls are async-signal-safe. Each descriptor stays open under its number, so
        // that its owner can still close it and no other file is given that number meanwhile.
        unsafe {
            let null = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            for &descriptor in unshared.iter() {
                libc::dup2(null, descriptor);
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            libc::close(null);
        }
    }
}
