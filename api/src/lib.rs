//! Resource types, object names, and the rules that need only the object. No I/O.

pub mod annotations;
pub mod backup;
pub mod crd;
mod decode;
pub mod finding;
pub mod identity;
mod json;
pub mod kanidm;
pub mod kaniop;
pub mod layout;
pub mod names;
mod pod_metadata;
pub mod pods;
pub mod quantity;
pub mod radius;
pub mod repository;
pub mod rules;
pub mod schedule;
pub mod task;
pub mod tenancy;
pub mod version;

pub use decode::{DecodeError, decode};
pub use finding::{Finding, Findings, Rule, Severity};
pub use json::without_nulls;
pub use kanidm::{Kanidm, KanidmSpec, KanidmStatus};
pub use pod_metadata::PodMetadata;

/// The API group of every kind that Kaniward serves.
pub const GROUP: &str = "kaniop.rs";
