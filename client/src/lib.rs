//! Thin clients for Kanidm's HTTP API, its admin socket, and the agent beside it.

pub mod agent;
pub mod disk;
mod error;
mod guard;
pub mod heartbeat;
mod http;
pub mod image;
pub mod kanidm;
pub mod roster;
pub mod socket;

pub use error::Error;
pub use reqwest::Method;
