//! A copy of a directory's entries, and what changes in it from one search to the next. No I/O.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use kaniward_api::identity::reserved::is_owners_page;
use kaniward_client::kanidm::builtin::IDM_ADMIN;
use kaniward_directory::{Attribute, Class, Entry};

use super::table::Table;
use crate::identity::owners::Owners;

#[derive(Default)]
pub struct Snapshot {
    /// The groups among the entries that list owners.
    pub owners: Owners,
    table: Table,
    /// While a search for everything is under way: the names and UUIDs that other searches have settled since it began.
    newer: Option<HashSet<String>>,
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
        self.table.get(id)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.table.entries()
    }

    /// An entry in the form in which it is kept. If it has not changed, that is the copy which is here already.
    pub fn share(&self, entry: Entry) -> Arc<Entry> {
        // Only the groups of service accounts are ever looked at, and those of everyone else would fill memory.
        let entry = if entry.is(Class::ServiceAccount) { entry } else { entry.without(Attribute::MemberOf) };
        self.get(entry.uuid()).filter(|known| ***known == entry).cloned().unwrap_or_else(|| Arc::new(entry))
    }

    /// Takes the result of a search, which would have found each of `asked` if it still existed.
    pub fn update(&mut self, asked: &[String], found: Vec<Arc<Entry>>) -> Delta {
        let concerned =
            || asked.iter().map(String::as_str).chain(found.iter().flat_map(|entry| [entry.uuid(), entry.name()]));
        let mut old: HashMap<_, _> =
            concerned().filter_map(|id| self.remove(id)).map(|entry| (entry.uuid().to_owned(), entry)).collect();
        if let Some(newer) = &mut self.newer {
            newer.extend(concerned().map(str::to_owned).chain(old.keys().cloned()));
        }
        let mut delta = Delta::default();
        for mut entry in found {
            let before = old.remove(entry.uuid());
            // Only idm_admin's own session shows its groups, and a search without that must not erase them.
            if let Some(before) = &before
                && entry.name() == IDM_ADMIN
                && entry.first(Attribute::MemberOf).is_none()
            {
                entry = Arc::new(Entry::clone(&entry).with(Attribute::MemberOf, &before.to_vec(Attribute::MemberOf)));
            }
            delta.note(before.as_deref(), Some(&entry));
            if is_owners_page(entry.name()) && entry.is(Class::Group) {
                self.owners.0.insert(entry.name().to_owned(), entry.clone());
            }
            self.table.insert(entry);
        }
        for gone in old.values() {
            delta.note(Some(gone), None);
        }
        delta
    }

    /// Notes that a search for everything begins, beside which others may run.
    pub fn begin_full_search(&mut self) {
        self.newer = Some(HashSet::new());
    }

    /// The UUIDs of the entries that it has not found, and that no other search has settled meanwhile.
    pub fn missing_from(&self, found: &[Arc<Entry>]) -> Vec<String> {
        let present: HashSet<_> = found.iter().map(|entry| entry.uuid()).collect();
        let is_settled = |uuid: &str| self.newer.as_ref().is_some_and(|newer| newer.contains(uuid));
        let is_missing = |uuid: &&str| !present.contains(uuid) && !is_settled(uuid);
        self.entries().map(|entry| entry.uuid()).filter(is_missing).map(str::to_owned).collect()
    }

    /// Takes its result. What the other searches have found meanwhile stays.
    pub fn end_full_search(&mut self, mut found: Vec<Arc<Entry>>) -> Delta {
        let gone = self.missing_from(&found);
        let newer = self.newer.take().unwrap_or_default();
        found.retain(|entry| {
            let is_known = self.get(entry.uuid()).is_some_and(|known| Arc::ptr_eq(known, entry));
            !is_known && !newer.contains(entry.uuid()) && !newer.contains(entry.name())
        });
        self.update(&gone, found)
    }

    fn remove(&mut self, id: &str) -> Option<Arc<Entry>> {
        let entry = self.table.remove(id)?;
        self.owners.0.remove(entry.name());
        Some(entry)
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

    /// Each is a UUID and a name.
    type Found<'a> = &'a [(&'a str, &'a str)];

    fn shared(snapshot: &Snapshot, found: Found<'_>) -> Vec<Arc<Entry>> {
        let entry = |(uuid, name): &(&str, &str)| {
            snapshot.share(Entry::default().with(Attribute::Uuid, &[uuid]).with(Attribute::Name, &[name]))
        };
        found.iter().map(entry).collect()
    }

    fn update(snapshot: &mut Snapshot, asked: &[&str], found: Found<'_>) -> String {
        let asked: Vec<_> = asked.iter().map(ToString::to_string).collect();
        snapshot.update(&asked, shared(snapshot, found)).ids.join(" ")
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

    #[test]
    fn a_full_search_never_undoes_what_was_read_while_it_ran() {
        let before = [("1", "ada"), ("2", "bob")];
        // What is asked for and found meanwhile, what the full search finds, and the result.
        let cases: [(&[&str], Found<'_>, Found<'_>, &str); 7] = [
            (&[], &[], &[("1", "eve"), ("3", "kim")], "1 eve, 3 kim"),
            (&[], &[], &[("1", "bob"), ("2", "ada")], "1 bob, 2 ada"),
            (&["kim"], &[("3", "kim")], &before, "1 ada, 2 bob, 3 kim"),
            (&["bob"], &[], &before, "1 ada"),
            (&["1"], &[("1", "eve")], &before, "1 eve, 2 bob"),
            (&["bob"], &[("3", "bob")], &before, "1 ada, 3 bob"),
            (&["eve"], &[], &[("1", "eve"), ("2", "bob")], "1 ada, 2 bob"),
        ];
        for (asked, meanwhile, all, expected) in cases {
            let mut snapshot = Snapshot::default();
            update(&mut snapshot, &[], &before);
            snapshot.begin_full_search();
            let all = shared(&snapshot, all);
            update(&mut snapshot, asked, meanwhile);
            snapshot.end_full_search(all);
            assert!(snapshot.entries().all(|entry| snapshot.get(entry.name()) == Some(entry)));
            let mut left: Vec<_> = snapshot.entries().map(|each| format!("{} {}", each.uuid(), each.name())).collect();
            left.sort();
            assert_eq!(left.join(", "), expected);
        }
    }
}
