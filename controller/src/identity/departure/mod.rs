//! A departure is what is kept of a deleted resource, so that a successor of the same name can have its entry back.
//!
//! It is a Secret in the Kanidm's namespace, where no tenant can touch it and no GitOps prune takes it along.
//! It has no owner, since it must outlast a Kanidm that is created again over its volumes.

mod format;
mod store;

pub use format::{
    Departure, FormerHolder, Mark, deleted_at, entry_uuid, holding_kanidm, may_inherit, resource, secret_name,
};
pub use store::{
    delete, forget_departures, former_holders, marked, predecessors, prune, read, remark, restore_secrets, write,
};
