//! Which entry is a resource's own, and how it gets one.
//!
//! `claim` gathers the facts, with `rename`, and carries out one step at a time, and `decide` chooses each step.

mod alone;
mod claim;
mod decide;
mod rename;
#[cfg(test)]
mod tests;

pub use claim::claim;
pub use rename::Reservations;
