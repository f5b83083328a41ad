//! Finding out how a Kanidm is doing. Nothing here changes anything.
//!
//! [`Observed::read`] reads the objects live and asks every agent, so that nothing is ever deleted or overwritten on
//! the strength of a stale cache. [`cluster_state`] reduces that to the plain data that plans take.

pub mod children;
pub mod claims;
mod cluster_state;
pub mod events;
pub mod nodes;
mod objects;
pub mod pods;
pub mod repository;
pub mod snapshots;
pub mod target;
mod volumes;

pub use cluster_state::{cluster_state, groups};
pub use objects::Observed;
