//! Locking that outlives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No lock in this crate is held while its data is half changed, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
