//! The HTTP plumbing that the webhook and the agent share.

mod accept;
mod connections;
mod probes;

pub use accept::{bind, serve_http, serve_https, shedding};
pub use probes::{Health, probes};
