//! Finding out how a Kanidm is doing. Nothing here changes anything.
//!
//! [`Observed::read`] reads the objects live and asks every agent. [`cluster_state`] reduces that to the plain data that
//! plans take. Only a settled Kanidm has its [`Stored`] objects used again, and no step of a plan is taken on those.

pub mod children;
pub mod claims;
mod cluster_state;
pub mod events;
pub mod nodes;
mod objects;
pub mod pods;
pub mod repository;
pub mod snapshots;
mod stored;
pub mod target;
mod volumes;

pub use cluster_state::{cluster_state, groups};
pub use objects::Observed;
pub use stored::Stored;
