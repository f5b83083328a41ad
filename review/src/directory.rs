//! One Kanidm's entries, together with the resources that refer to it.

use std::collections::{BTreeSet, HashMap};

use kaniward_api::identity::{KanidmKey, Kind, record::Applied, reserved};
use kaniward_directory::{Class, Entries, Entry, Requirement, desired, keep_groups_of_cycles};

use crate::resource::Resource;

/// What is known of one Kanidm.
#[derive(Clone)]
pub struct Directory {
    /// Which one.
    pub kanidm: KanidmKey,
    /// Its entries.
    pub entries: Entries,
    /// The resources that refer to it.
    pub resources: Vec<Resource>,
    /// The account whose token Kaniward has, if the entries are a real server's.
    pub(crate) account: Option<String>,
    /// Offline, the groups that may have members which no manifest lists, and the names that no manifest defines.
    pub(crate) incomplete: BTreeSet<String>,
    /// What Kaniward has put into each entry, by the entry's name.
    pub(crate) applied: HashMap<String, Applied>,
}

impl Directory {
    /// The entries that `account` has read from a server.
    pub fn live(kanidm: KanidmKey, account: String, entries: Vec<Entry>, resources: Vec<Resource>) -> Self {
        let mut entries =
            keep_groups_of_cycles(entries.into_iter().map(|entry| (entry.name().to_owned(), entry)).collect());
        for resource in resources.iter().filter(|each| each.kind == Kind::ServiceAccount && each.status.ready) {
            if let Some(entry) = entries.get_mut(&resource.target.entry) {
                add_hidden_values(entry, resource);
            }
        }
        let applied = |resource: &Resource| Some((resource.target.entry.clone(), resource.record()?.applied));
        let applied = resources.iter().filter(|resource| resource.status.has_entry()).filter_map(applied).collect();
        Self { kanidm, entries, resources, account: Some(account), incomplete: BTreeSet::new(), applied }
    }

    /// Whether Kaniward keeps the entry with this name for itself.
    pub(crate) fn is_kaniwards(&self, name: &str) -> bool {
        reserved::is_kaniwards(name, &self.kanidm.name) || self.account.as_deref() == Some(name)
    }

    pub(crate) fn is_reserved(&self, name: &str) -> bool {
        self.is_kaniwards(name) || reserved::is_reserved(name, &self.kanidm.name)
    }

    /// The persons and service accounts, but for Kaniward's own.
    pub(crate) fn accounts(&self) -> impl Iterator<Item = &Entry> {
        let is_account = |entry: &&Entry| entry.is(Class::Person) || entry.is(Class::ServiceAccount);
        self.entries.values().filter(is_account).filter(|entry| !self.is_kaniwards(entry.name()))
    }

    /// The resource that has each live entry, by the entry's name.
    pub(crate) fn owners(&self) -> HashMap<&str, &Resource> {
        let has_entry = |resource: &&Resource| {
            let entry = self.entries.get(&resource.target.entry);
            entry.is_some_and(|entry| resource.status.uuid.as_deref() == Some(entry.uuid()))
        };
        self.resources.iter().filter(has_entry).map(|resource| (resource.target.entry.as_str(), resource)).collect()
    }
}

/// Kanidm shows much of a service account only to its manager. A Ready resource vouches for the rest.
fn add_hidden_values(entry: &mut Entry, resource: &Resource) {
    let Ok(spec) = &resource.spec else { return };
    let is_mostly_hidden = entry.is_mostly_hidden();
    for requirement in desired(&resource.target.entry, spec).requirements() {
        if let Some((attribute, text)) = requirement.as_sent()
            && entry.first(attribute).is_none()
            && (is_mostly_hidden || matches!(requirement, Requirement::Time(..)))
        {
            *entry = entry.clone().with(attribute, &text.lines().collect::<Vec<_>>());
        }
    }
}

/// A kind as people call it.
pub(crate) fn noun(kind: Kind) -> &'static str {
    match kind {
        Kind::Person => "person",
        Kind::Group => "group",
        Kind::OAuth2Client => "client",
        Kind::ServiceAccount => "service account",
    }
}
