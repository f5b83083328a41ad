//! Plain data about one Kanidm. Observing fills it, and plans read it.

mod cluster;
mod node;
mod ownership;
mod pin;

pub use cluster::ClusterState;
pub use node::{Claim, Node, Outdated, PeerCertificate, PendingOrder, Pod, names_of};
pub use ownership::Ownership;
pub use pin::{Bootstrap, History, Pin, Refusal, Restore, TakeoverRecord};
