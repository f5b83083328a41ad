//! The agent in a Job. `transfer` moves one backup, and `repository` does all other work on a bucket.

mod bootstrap;
mod database;
mod proof;
mod repository;
mod servers;
mod transfer;

pub use repository::work_on_repository;
pub use transfer::perform;
