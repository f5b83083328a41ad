//! A copy of a directory's entries, and what changes in it from one search to the next. No I/O.

use std::{collections::HashMap, sync::Arc};

use kaniward_api::identity::reserved::is_owners_page;
use kaniward_client::kanidm::builtin::IDM_ADMIN;
use kaniward_directory::{Attribute, Class, Entry};

use crate::identity::owners::Owners;

#[derive(Default)]
pub struct Snapshot {
    /// The groups among the entries that list owners.
    pub owners: Owners,
    by_uuid: HashMap<String, Arc<Entry>>,
    /// The UUID of each name.
    uuids: HashMap<String, String>,
}

/// The changes in an update that a resource may be waiting for.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Delta {
    /// The names and UUIDs that have come or gone.
    pub ids: Vec<String>,
    /// Whether a group with an account policy has changed.
    pub policy_changed: bool,
}

impl Snapshot {
    /// The entry with this name or UUID.
    pub fn get(&self, id: &str) -> Option<&Arc<Entry>> {
        self.by_uuid.get(self.uuids.get(id).map_or(id, String::as_str))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.by_uuid.values()
    }

    /// Takes the result of a search, which would have found each of `asked` if it still existed.
    pub fn update(&mut self, asked: &[String], found: Vec<Entry>) -> Delta {
        let concerned =
            asked.iter().map(String::as_str).chain(found.iter().flat_map(|entry| [entry.uuid(), entry.name()]));
        let mut old: HashMap<_, _> =
            concerned.filter_map(|id| self.remove(id)).map(|entry| (entry.uuid().to_owned(), entry)).collect();
        let mut delta = Delta::default();
        for mut entry in found {
            let before = old.remove(entry.uuid());
            // Only idm_admin's own session shows its groups, and a search without that must not erase them.
            if let Some(before) = &before
                && entry.name() == IDM_ADMIN
                && entry.all(Attribute::MemberOf).is_empty()
            {
                entry = entry.with(Attribute::MemberOf, before.all(Attribute::MemberOf));
            }
            // Only the groups of service accounts are ever looked at, and those of everyone else would fill memory.
            let entry = if entry.is(Class::ServiceAccount) { entry } else { entry.without(Attribute::MemberOf) };
            delta.note(before.as_deref(), Some(&entry));
            // Keeping the old copy lets the allocator reuse the new one whole at the next resync.
            let entry = before.filter(|before| **before == entry).unwrap_or_else(|| Arc::new(entry));
            if is_owners_page(entry.name()) && entry.is(Class::Group) {
                self.owners.0.insert(entry.name().to_owned(), entry.clone());
            }
            self.uuids.insert(entry.name().to_owned(), entry.uuid().to_owned());
            self.by_uuid.insert(entry.uuid().to_owned(), entry);
        }
        for gone in old.values() {
            delta.note(Some(gone), None);
        }
        delta
    }

    fn remove(&mut self, id: &str) -> Option<Arc<Entry>> {
        let entry = self.get(id)?.clone();
        self.uuids.remove(entry.name());
        self.owners.0.remove(entry.name());
        self.by_uuid.remove(entry.uuid())
    }
}

impl Delta {
    fn note(&mut self, old: Option<&Entry>, new: Option<&Entry>) {
        let either = || old.into_iter().chain(new);
        // With `idm_admin` as a member, a group lets us manage the service accounts that it manages.
        let relevant = |entry: &Entry| (entry.name().to_owned(), entry.refers(Attribute::Member, IDM_ADMIN));
        if old.map(relevant) != new.map(relevant) {
            self.ids.extend(either().flat_map(|entry| [entry.name(), entry.uuid()]).map(str::to_owned));
        }
        self.policy_changed |= old != new && either().any(|entry| entry.is(Class::AccountPolicy));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(snapshot: &mut Snapshot, asked: &[&str], found: &[(&str, &str)]) -> String {
        let entry = |(uuid, name): &(&str, &str)| {
            Entry::default().with(Attribute::Uuid, &[uuid]).with(Attribute::Name, &[name])
        };
        let asked: Vec<_> = asked.iter().map(ToString::to_string).collect();
        snapshot.update(&asked, found.iter().map(entry).collect()).ids.join(" ")
    }

    #[test]
    fn only_what_comes_goes_or_is_renamed_is_in_the_delta() {
        let mut snapshot = Snapshot::default();
        assert_eq!(update(&mut snapshot, &[], &[("1", "ada"), ("2", "bob")]), "ada 1 bob 2");
        assert_eq!(update(&mut snapshot, &["ada", "nobody"], &[("1", "ada")]), "");
        assert_eq!(update(&mut snapshot, &["1"], &[("1", "eve")]), "ada 1 eve 1");
        assert_eq!(update(&mut snapshot, &["bob"], &[("3", "bob")]), "bob 3 bob 2");
        assert_eq!(update(&mut snapshot, &["eve"], &[]), "eve 1");
        let found = ["1", "2", "ada", "eve", "bob"].map(|id| snapshot.get(id).map(|entry| entry.uuid()));
        assert_eq!(found, [None, None, None, None, Some("3")]);
    }
}
