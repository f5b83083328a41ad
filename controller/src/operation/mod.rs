//! What backups and restores share. Each is an operation: it runs once, through phases that have a deadline.
//!
//! A pass takes at most one step, and all progress is in the status, the Job or the pin. [`run`] is the
//! controller, and a [`Kind`] supplies the part that differs.

pub mod apply;
mod controller;
pub mod copies;
pub mod observe;
pub mod plan;
mod state;
pub mod status;
#[cfg(test)]
pub mod testing;

pub use controller::{Kind, run};
pub use state::{Operation, Purpose, Verdict};
