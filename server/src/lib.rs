//! The HTTP plumbing that the webhook and the agent share.

mod accept;
mod connections;
mod probes;

pub use accept::{bind, close_connections_when, serve_http, serve_https};
pub use probes::{Health, probes};
