//! Locking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic elsewhere ends the process, so there is no need to spread it.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
