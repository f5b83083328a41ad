//! What every replica knows of identities, Kanidms and namespaces, from watches.
//!
//! The webhook answers from it without a network call, and the leader reconciles from it. It may be
//! a moment behind, so nothing is deleted on its word alone.

mod feed;
mod identity;
mod index;
mod key;
mod notice;
mod packed;
mod resources;
mod scope;
#[cfg(test)]
mod testing;

pub use feed::Feed;
pub use identity::{Identity, weight, weight_with};
pub use index::{Host, Index, OperatorPod};
pub use key::Key;
pub use notice::{Lane, Notice};
pub use scope::{Events, Scope};
