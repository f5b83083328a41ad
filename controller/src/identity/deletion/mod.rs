//! What happens to an entry before our finalizer lets its resource go.
//!
//! `finalize` observes and acts, and `decide` says whether the entry is deleted, kept or waited for. The `brake` limits
//! how many are deleted, and `held` deletes the rest once that is confirmed.

mod brake;
mod decide;
mod finalize;
mod held;

pub use brake::Brakes;
pub use finalize::finalize;
pub use held::Held;
