//! The commands that people run, a file for each. The private modules and `output` are what they share.

pub mod adopt;
pub mod audit;
pub mod backup;
pub mod backups;
pub mod check;
mod cluster;
pub mod credentials;
pub mod export;
pub mod import;
mod live;
pub mod migrate;
mod operation;
pub mod output;
pub mod plan;
mod repository;
pub mod restore;
pub mod status;
mod tunnel;
