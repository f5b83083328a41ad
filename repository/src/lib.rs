//! Backups in a bucket, in Kaniop's layout. It needs no Kubernetes.
//!
//! ```text
//! store → bucket                      one client for each role, and transfers in parts
//! layout, manifest, encryption        what is in the bucket
//! listing, choice, retention          what is there, which to restore, and which to prune
//! repository, liveness                the operations
//! ```
//!
//! Files pass through scratch files that have no name, so memory does not grow with them and a crash leaves no
//! plaintext behind. Encryption blocks its thread, so the caller needs Tokio's runtime with several.

mod bucket;
pub mod choice;
mod encryption;
mod error;
mod inputs;
mod layout;
mod listing;
mod liveness;
mod manifest;
mod repository;
mod retention;
mod store;

pub use error::Error;
pub use inputs::Inputs;
pub use listing::{Backup, Listing};
pub use liveness::{ANSWER_PERIOD, Question};
pub use manifest::Manifest;
pub use repository::Repository;
