//! The commands that people run, a file for each. `cluster` and `output` are what they share.

pub mod backup;
pub mod check;
mod cluster;
pub mod credentials;
pub mod import;
pub mod migrate;
pub mod output;
pub mod status;
