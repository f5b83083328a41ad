//! The entries that a change renames.
//!
//! They get their new names before anything else is compared, so that nobody seems to lose what a namesake gains.

use std::collections::{BTreeMap, HashMap, HashSet};

use kaniward_api::tenancy::Access;
use kaniward_directory::{Difference, desired};

use super::{
    Manifests,
    model::{Action, EntryChange},
};
use crate::{
    directory::{Directory, noun},
    resource::Resource,
};

/// Each resource of a change that renames an entry, by the entry's old name.
pub struct Renames<'a>(BTreeMap<String, &'a Resource>);

impl<'a> Renames<'a> {
    /// Those that the controller would carry out.
    pub fn find(before: &Directory, new: &'a Manifests<'_>) -> Self {
        let earlier: HashMap<_, _> = before.resources.iter().map(|each| (each.key(), each)).collect();
        let holders: HashMap<_, _> = before.resources.iter().map(|each| (&each.target.entry, each)).collect();
        let staying: HashSet<_> = new.resources.iter().map(Resource::key).collect();
        let rename = |resource: &'a Resource| {
            let name = &resource.target.entry;
            // A revert has no renamedFrom of its own.
            let reverted = earlier.get(&resource.key()).filter(|own| own.renamed_from().as_ref() == Some(name));
            let former = reverted.map(|own| own.target.entry.clone()).or_else(|| resource.renamed_from())?;
            let entry = before.entries.get(&former).filter(|_| !before.entries.contains_key(name))?;
            let is_of_kind = desired(name, resource.spec.as_ref().ok()?).classes.iter().all(|class| entry.is(*class));
            let access = new.tenants.access(resource).unwrap_or(Access::All);
            let is_free = match holders.get(&former) {
                Some(holder) if holder.key() == resource.key() => true,
                Some(holder) if staying.contains(&holder.key()) => false,
                holder => access == Access::All || holder.is_some_and(|each| each.namespace() == resource.namespace()),
            };
            (is_of_kind && is_free && access != Access::None && !resource.is_paused()).then_some((former, resource))
        };
        Self(new.resources.iter().rev().filter_map(rename).collect())
    }

    /// The directory with the new names, in which each renamed entry belongs to its new resource. Nothing if that is
    /// the same.
    pub fn apply(&self, before: &Directory) -> Option<Directory> {
        let mut after = (!self.0.is_empty()).then(|| before.clone())?;
        let names: BTreeMap<_, _> = self.0.iter().map(|(old, new)| (old.clone(), new.target.entry.clone())).collect();
        let renamed = |name: String| names.get(&name).cloned().unwrap_or(name);
        after.entries =
            after.entries.into_iter().map(|(name, entry)| (renamed(name), entry.with_new_names(&names))).collect();
        after.incomplete = after.incomplete.into_iter().map(renamed).collect();
        after.applied = after.applied.into_iter().map(|(name, applied)| (renamed(name), applied)).collect();
        // Offline a member is noted by its name.
        for applied in after.applied.values_mut() {
            applied.members = std::mem::take(&mut applied.members).into_iter().map(renamed).collect();
        }
        for resource in &mut after.resources {
            if let Some(heir) = self.0.get(&resource.target.entry) {
                resource.metadata.name.clone_from(&heir.metadata.name);
                resource.metadata.namespace.clone_from(&heir.metadata.namespace);
                resource.target = heir.target.clone();
            }
        }
        Some(after)
    }

    /// A change to each entry that has only its name.
    pub fn changes(&self) -> Vec<EntryChange> {
        let change = |(old, resource): (&String, &&Resource)| {
            let name = resource.target.entry.clone();
            let field = Difference { field: "name".to_owned(), removed: vec![old.clone()], added: vec![name.clone()] };
            EntryChange { action: Action::Update, kind: noun(resource.kind), name, fields: vec![field] }
        };
        self.0.iter().map(change).collect()
    }
}

/// Puts the change of each name in front of the other changes to its entry.
pub fn merge(renames: Vec<EntryChange>, changes: Vec<EntryChange>) -> Vec<EntryChange> {
    let mut renames: BTreeMap<_, _> = renames.into_iter().map(|each| (each.name.clone(), each)).collect();
    let mut others = vec![];
    for change in changes {
        match renames.get_mut(&change.name) {
            Some(rename) => rename.fields.extend(change.fields),
            None => others.push(change),
        }
    }
    renames.into_values().chain(others).collect()
}
