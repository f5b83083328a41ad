//! The writes that a plan consists of: a new entry, or changes to one that exists.

use std::collections::{BTreeMap, BTreeSet};

use kaniward_api::identity::{JoinStrategy, record::Record};

use crate::{
    desired::{Desired, Requirement},
    entry::Map,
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
    format!("Created by Kaniward for resource {uid}")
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
