//! What every controller stands on: the Lease, the way to the API server, conditions, retries and finalizers.
//!
//! Nothing here knows any one controller.

pub mod backoff;
pub mod conditions;
pub mod crds;
mod error;
pub mod failure;
pub mod finalizers;
pub mod images;
pub mod kube;
pub mod lease;
pub mod other_operator;
pub mod owned;
pub mod secrets;
mod settings;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use error::Error;
pub use settings::Settings;

/// A panic elsewhere ends the process, so there is no need to spread it.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
