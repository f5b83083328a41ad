//! The controller of Kanidms.
//!
//! ```text
//! watches → controller → reconcile:  observe → state
//!                                    plan → render → apply     the children
//!                                    plan → apply              the steps: pods, orders, the pin
//!                                    provision → status
//! ```
//!
//! The children go first, because a pod is outdated only once its StatefulSet has changed.
//!
//! Watches only say when to look. A pass never sleeps and keeps no progress in memory, so the process may stop
//! after any write.

mod agent;
pub mod apply;
mod brake;
mod context;
mod controller;
mod external;
mod failover;
mod finalizer;
pub mod jobs;
pub mod observe;
pub mod plan;
pub mod preview;
pub mod provision;
mod reconcile;
pub mod render;
pub mod secrets;
pub mod state;
mod status;
#[cfg(test)]
mod stored_formats;
pub mod takeover;
mod watches;

pub use context::{Context, Pass};
pub use controller::run;
