//! The controller of persons, groups, OAuth2 clients and service accounts. One reconciler serves all four kinds.
//!
//! `run` starts a pass for each resource that has changed, as the `queue` allows. `reconcile` takes it through these steps:
//!
//! ```text
//! preconditions   may this resource be acted on at all?
//! ownership       which entry is its own? Find, revive, inherit or create it
//! history         what must go because an earlier spec put it there?
//! attributes      compare that entry with the spec (kaniward_directory::plan), and send the changes
//! credentials     secrets, tokens, passwords, reset links and logos
//! status          report what was found
//! ```
//!
//! A resource that is being deleted goes through `deletion` instead, which leaves a `departure` for a successor.
//! Whichever step changes an entry says so in the `trail`.
//!
//! Each step observes, calls a pure function to decide, and applies the result. Entries are observed through the
//! `cache`, which all resources of a Kanidm share. So a pass that finds nothing to do costs Kanidm nothing: one search
//! for each resync serves them all.

mod attributes;
mod cache;
mod controller;
mod credentials;
mod deletion;
mod departure;
mod history;
mod managed;
mod memory;
mod owners;
mod ownership;
mod pass;
mod preconditions;
mod prior_owner;
mod queue;
mod reconcile;
mod record;
mod run;
mod secrets;
mod status;
#[cfg(test)]
mod testing;
mod trail;
mod triggers;

pub use controller::Controller;
pub use deletion::Held;
pub use departure::{forget_departures, holding_kanidm};
pub use prior_owner::PriorOwner;
