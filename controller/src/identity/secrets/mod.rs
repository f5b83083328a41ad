//! The Secrets that an identity owns: what they hold, when that is due for rotation, and reading and writing them.

pub mod content;
pub mod rotation;
pub mod store;
