//! Kanidm's HTTP API, as typed calls.
//!
//! This is the only place that knows a route, the name of an attribute or a class, or what an error means.
//!
//! Each module below builds the calls for one kind of thing. A call is a value: a [`Query`] changes nothing, and a
//! [`Command`] does, whatever its HTTP method. A [`Server`] sends it and decodes the answer:
//!
//! ```text
//! let found: Vec<Entry> = server.query(&token, groups::search("staff")).await?;
//! server.execute(&token, groups::add_member("staff", "ada")).await?;
//! ```
//!
//! # Versions
//!
//! Kanidm 1.10 and 1.11 take the same calls. They differ in what they show: 1.10 shows most attributes of a service
//! account only to its manager. Callers go by what an entry shows (`Entry::is_mostly_hidden`), not by the version.

pub mod builtin;
mod call;
pub mod domain;
pub mod entries;
mod errors;
pub mod groups;
mod login;
mod metered;
pub mod oauth2;
pub mod parts;
pub mod persons;
mod scan;
mod server;
pub mod service_accounts;
#[cfg(test)]
mod tests;
mod wire;

pub use call::{Command, Query};
pub use login::Login;
pub use server::Server;
pub use service_accounts::{ApiToken, token_id};
pub use wire::attribute_name;
