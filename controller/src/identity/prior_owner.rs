//! Inheriting entries from an operator that ran before Kaniward.

use futures::future::BoxFuture;
use jiff::Timestamp;
use kaniward_index::Identity;

use crate::runtime::Error;

/// An operator that managed identities before Kaniward did, and left no record on them.
pub trait PriorOwner: Send + Sync {
    /// Whether it managed this resource's entry until `taken_over`. That entry then counts as created for it.
    fn has_managed<'a>(&'a self, identity: &'a Identity, taken_over: Timestamp) -> BoxFuture<'a, Result<bool, Error>>;
}
