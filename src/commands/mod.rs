//! The commands that people run, a file for each. The private modules and `output` are what they share.

pub mod backup;
pub mod backups;
pub mod check;
mod cluster;
pub mod credentials;
pub mod import;
pub mod migrate;
mod operation;
pub mod output;
mod repository;
pub mod restore;
pub mod status;
mod tunnel;
