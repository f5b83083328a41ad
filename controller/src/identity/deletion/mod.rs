//! What happens to an entry before our finalizer lets its resource go.
//!
//! `finalize` observes and acts, and `decide` says whether the entry is deleted, kept or waited for.

mod decide;
mod finalize;

pub use finalize::finalize;
