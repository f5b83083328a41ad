//! The writes that a plan consists of: a new entry, or changes to one that exists.

use std::collections::{BTreeMap, BTreeSet};

use kaniward_api::identity::{JoinStrategy, record::Record};

use crate::{
    desired::{Desired, Requirement},
    entry::{CREATION_MARK, Entry, Map, Mapping, split_ssh_key},
    plan::device_names,
    schema::{Attribute, Class},
};

/// One change to an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Gives it a class.
    AddClass(Class),
    /// Replaces all values of an attribute. With no values, it removes the attribute.
    Replace(Attribute, Vec<String>),
    /// Adds one value.
    Add(Attribute, String),
    /// Removes one value.
    Remove(Attribute, String),
    /// Sets what a map gives the group with this name.
    SetMapping(Map, String, BTreeSet<String>),
    /// Takes the group with this name out of a map.
    RemoveMapping(Map, String),
    /// Sets how the values of the claim with this name are written.
    SetJoinStrategy(String, JoinStrategy),
    /// Adds an SSH key under a tag that is free.
    AddSshKey(String, String),
    /// Removes the SSH key with this tag.
    RemoveSshKey(String),
}

/// An entry to create.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewEntry {
    /// Its classes.
    pub classes: &'static [Class],
    /// Its attributes.
    pub attributes: BTreeMap<Attribute, Vec<String>>,
}

/// The description of a new entry whose UUID we cannot choose. After a crash, it shows which resource that was for.
pub fn creation_mark(uid: &str) -> String {
    format!("{CREATION_MARK}{uid}")
}

impl NewEntry {
    /// The entry that `record` announces, with as much as Kanidm allows from the start.
    ///
    /// `resolve` gives the name of the entry with a name or UUID, if there is one.
    pub fn of(desired: &Desired, record: &Record, resolve: impl Fn(&str) -> Option<String>) -> Self {
        let mut attributes = BTreeMap::from([
            (Attribute::Uuid, Vec::from_iter(record.uuid.clone())),
            (Attribute::Description, vec![creation_mark(&record.uid)]),
            // Kanidm's own tools start a client with this switched on.
            (Attribute::StrictRedirectUrl, vec![true.to_string()]),
        ]);
        attributes.extend(desired.requirements().filter_map(|requirement| match requirement {
            // The mark must stay until the record names the entry.
            Requirement::Values(Attribute::Description, _) => None,
            Requirement::Values(attribute, values) => Some((*attribute, values.clone())),
            Requirement::Mail(addresses) => Some((Attribute::Mail, addresses.clone())),
            Requirement::Time(attribute, time) => Some((*attribute, vec![time.to_string()])),
            Requirement::Flag { attribute, value, .. } => Some((*attribute, vec![value.to_string()])),
            Requirement::References(attribute, ids) => {
                Some((*attribute, ids.iter().filter_map(|id| resolve(id)).collect()))
            }
            _ => None,
        }));
        attributes.retain(|attribute, values| desired.creatable.contains(attribute) && !values.is_empty());
        Self { classes: desired.classes, attributes }
    }
}

impl From<NewEntry> for Entry {
    fn from(new: NewEntry) -> Self {
        Self::new(new.classes, new.attributes.into_iter().map(|(attribute, values)| (attribute, values.into())))
    }
}

impl Entry {
    /// The entry as Kanidm has it after these changes. What Kanidm would choose by itself, such as an id, is absent.
    #[must_use]
    pub fn changed(mut self, changes: &[Change]) -> Self {
        let mut mappings = self.mappings().to_vec();
        // A group may gain thousands of members, so each list is rebuilt once.
        let mut references: BTreeMap<Attribute, BTreeSet<String>> = BTreeMap::new();
        for change in changes {
            match change {
                Change::AddClass(class) => self = self.with_class(*class),
                Change::Replace(Attribute::AttestationCaList, lists) => {
                    let devices: Vec<_> = lists.iter().flat_map(|list| device_names(list)).collect();
                    self = self.with(Attribute::AttestationCaList, &devices);
                }
                Change::Replace(attribute, values) => self = self.with(*attribute, values),
                Change::Add(attribute, name) | Change::Remove(attribute, name) => {
                    let stored = || self.names(*attribute).map(str::to_owned).collect();
                    let names = references.entry(*attribute).or_insert_with(stored);
                    if matches!(change, Change::Add(..)) {
                        names.insert(name.clone())
                    } else {
                        names.remove(name)
                    };
                }
                Change::AddSshKey(tag, key) => {
                    let mut keys = self.to_vec(Attribute::SshKeys);
                    keys.push(format!("{tag}: {key}"));
                    self = self.with(Attribute::SshKeys, &keys);
                }
                Change::RemoveSshKey(tag) => {
                    let mut keys = self.to_vec(Attribute::SshKeys);
                    keys.retain(|text| split_ssh_key(text).is_none_or(|(own, _)| own != tag));
                    self = self.with(Attribute::SshKeys, &keys);
                }
                Change::SetMapping(map, group, values) => {
                    let sibling = mappings.iter().find(|old| old.map == *map).map(|old| old.join);
                    let join = sibling.unwrap_or(matches!(map, Map::Claim(_)).then(JoinStrategy::default));
                    mappings.retain(|old| old.map != *map || old.group != *group);
                    let values = values.iter().cloned().collect();
                    mappings.push(Mapping { map: map.clone(), group: group.clone(), values, join });
                }
                Change::RemoveMapping(map, group) => mappings.retain(|old| old.map != *map || old.group != *group),
                Change::SetJoinStrategy(claim, join) => {
                    let map = Map::Claim(claim.clone());
                    for mapping in mappings.iter_mut().filter(|mapping| mapping.map == map) {
                        mapping.join = Some(*join);
                    }
                }
            }
        }
        for (attribute, names) in references {
            self = self.with(attribute, &Vec::from_iter(names));
        }
        self.with_mappings(mappings)
    }
}

impl Entry {
    /// The entry as Kanidm shows it once other entries, or this one, have new names.
    #[must_use]
    pub fn with_new_names(mut self, new_names: &BTreeMap<String, String>) -> Self {
        let renamed = |name: &str| new_names.get(name).map_or(name, String::as_str).to_owned();
        for attribute in [Attribute::Name, Attribute::Member, Attribute::MemberOf, Attribute::ManagedBy] {
            if self.names(attribute).any(|name| new_names.contains_key(name)) {
                let names: Vec<_> = self.names(attribute).map(renamed).collect();
                self = self.with(attribute, &names);
            }
        }
        let mappings = self.mappings().to_vec();
        self.with_mappings(mappings.into_iter().map(|mapping| Mapping { group: renamed(&mapping.group), ..mapping }))
    }
}
