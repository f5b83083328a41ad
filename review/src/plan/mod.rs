//! What a change of manifests does: to access first, and then to entries and servers.

mod consequences;
mod model;
mod renames;
mod render;
pub(crate) mod simulate;
mod spec_changes;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use kaniward_api::{annotations::PAUSED, identity::KanidmKey};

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
pub fn offline(kanidm: KanidmKey, mut old: Manifests<'_>, new: Manifests<'_>, now: Timestamp) -> Plan {
    let mut doubts = vec![];
    for resource in &mut old.resources {
        if let Err(fault) = &resource.spec {
            doubts.push(format!("{resource} is invalid in the base, and is taken never to have been applied: {fault}"));
        } else if resource.is_paused() {
            doubts.push(format!("{resource} is paused in the base, and its entry is taken to match it all the same"));
            resource.metadata.annotations.get_or_insert_default().remove(PAUSED);
        }
    }
    let withdraws = |side: &Manifests<'_>| side.tenants.policy(&kanidm).unwrap_or_default().withdraws();
    if withdraws(&new) && !withdraws(&old) && !old.resources.is_empty() {
        doubts.push("Withdraw also takes back the fields that earlier commits removed. --live shows those".to_owned());
    }
    let empty = simulate::empty(kanidm, &old.resources, &new.resources);
    let before = simulate::apply(&empty, old, now).directory;
    let mut plan = against(&before, new, now);
    plan.notes.extend(doubts);
    plan
}

/// The plan for making `new` the resources of a directory. Any that it has and `new` lacks is deleted.
pub fn against(before: &Directory, new: Manifests<'_>, now: Timestamp) -> Plan {
    let renames = renames::Renames::find(before, &new);
    let renamed = renames.apply(before);
    let renames = renames.changes();
    let before = renamed.as_ref().unwrap_or(before);
    let outcome = simulate::apply(before, new, now);
    let (access, possible) = consequences::between(before, &outcome, now);
    Plan {
        kanidm: before.kanidm.to_string(),
        access,
        possible,
        entries: renames::merge(renames, outcome.changes),
        found: outcome.found,
        servers: vec![],
        notes: outcome.notes,
    }
}
