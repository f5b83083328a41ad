//! What a change of manifests does: to access first, and then to entries and servers.

mod consequences;
mod model;
mod render;
pub(crate) mod simulate;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use kaniward_api::identity::KanidmKey;

pub(crate) use consequences::describe;
pub use model::{AccessChange, Account, Action, Category, EntryChange, Plan, ServerChange, Verb};
pub use render::{to_markdown, to_text};

use crate::{
    directory::Directory,
    resource::{Resource, Tenants},
};

/// One of two sets of manifests.
pub struct Manifests<'a> {
    /// The resources that refer to the Kanidm.
    pub resources: Vec<Resource>,
    /// Who may use it.
    pub tenants: &'a Tenants,
}

/// The plan for going from `old` to `new`, on a Kanidm that has nothing but what `old` asks for.
pub fn offline(kanidm: KanidmKey, old: Manifests<'_>, new: Manifests<'_>, now: Timestamp) -> Plan {
    let empty = simulate::empty(kanidm, &old.resources, &new.resources);
    let before = simulate::apply(&empty, old).directory;
    against(&before, new, now)
}

/// The plan for making `new` the resources of a directory. Any that it has and `new` lacks is deleted.
pub fn against(before: &Directory, new: Manifests<'_>, now: Timestamp) -> Plan {
    let outcome = simulate::apply(before, new);
    let (access, possible) = consequences::between(before, &outcome, now);
    Plan {
        kanidm: before.kanidm.to_string(),
        access,
        possible,
        entries: outcome.changes,
        found: outcome.found,
        servers: vec![],
        notes: outcome.notes,
    }
}
