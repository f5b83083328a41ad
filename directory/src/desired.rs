//! What a spec asks of its entry, in a form that is the same for every kind.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
};

use jiff::Timestamp;
use kaniward_api::identity::{JoinStrategy, bare_name};

use crate::{
    entry::Map,
    schema::{Attribute, Class},
};

/// The scopes or claim values of each group.
pub type Grants = BTreeMap<String, BTreeSet<String>>;

/// All that a reconciler needs to know of a kind and its spec.
#[derive(Debug)]
pub struct Desired {
    /// The classes of a new entry. The last tells it from every other kind.
    pub classes: &'static [Class],
    /// The attributes that Kanidm allows on a new entry. If the UUID is among them we choose it. Otherwise the
    /// description marks the entry as ours.
    pub creatable: &'static [Attribute],
    /// What must hold.
    pub sections: Vec<Section>,
    /// Conditions that only say whether the entry has a class.
    pub class_conditions: &'static [(&'static str, Class)],
}

/// Requirements that are written together, and that one condition reports on.
#[derive(Clone, Debug)]
pub struct Section {
    /// The type of that condition.
    pub condition: &'static str,
    /// The requirements.
    pub requirements: Vec<Requirement>,
    /// Whether only the entry's manager can write them.
    pub needs_manager: bool,
}

/// One thing that must hold. Values are in the form in which Kanidm gives them back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Requirement {
    /// The entry has this class.
    Class(Class),
    /// Exactly these values, in any order.
    Values(Attribute, Vec<String>),
    /// Exactly these addresses, with the first as the primary one.
    Mail(Vec<String>),
    /// This time.
    Time(Attribute, Timestamp),
    /// A switch has this value.
    Flag {
        /// The switch.
        attribute: Attribute,
        /// The value.
        value: bool,
        /// What it means when the entry does not have the attribute.
        default: bool,
    },
    /// Exactly the entries with these names or UUIDs.
    References(Attribute, Vec<String>),
    /// Some members, whoever else is one.
    Members {
        /// The names or UUIDs of those that it has.
        present: Vec<String>,
        /// The names of those that it does not have, unless they are among the first.
        absent: Vec<String>,
    },
    /// Some SSH keys, whichever others it has.
    SshKeys {
        /// Those that it has, by tag.
        present: BTreeMap<String, String>,
        /// The tags that it does not have.
        absent: BTreeSet<String>,
    },
    /// Exactly these groups and scopes in a map.
    Scopes(Map, Grants),
    /// Exactly these claims.
    Claims(BTreeMap<String, (JoinStrategy, Grants)>),
    /// The JSON of attestation CAs. Kanidm gives back only the names of their devices.
    CaList(String),
}

impl Desired {
    /// The requirements of every section.
    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.sections.iter().flat_map(|section| &section.requirements)
    }

    /// The names or UUIDs of the other entries that it refers to.
    pub fn references(&self) -> BTreeSet<&String> {
        let mut names = BTreeSet::new();
        for requirement in self.requirements() {
            match requirement {
                Requirement::References(_, ids) | Requirement::Members { present: ids, .. } => names.extend(ids),
                Requirement::Scopes(_, grants) => names.extend(grants.keys()),
                Requirement::Claims(claims) => names.extend(claims.values().flat_map(|(_, grants)| grants.keys())),
                _ => {}
            }
        }
        names
    }

    /// Makes it refer to entries by the names that they have now, which `current` gives for those that have another.
    pub fn follow_renames(&mut self, current: impl Fn(&str) -> Option<String>) {
        let follow = |name: String| current(&name).unwrap_or(name);
        let follow_keys = |grants: &mut Grants| {
            *grants = take(grants).into_iter().map(|(group, values)| (follow(group), values)).collect();
        };
        for requirement in self.sections.iter_mut().flat_map(|section| &mut section.requirements) {
            match requirement {
                Requirement::References(_, ids) | Requirement::Members { present: ids, .. } => {
                    *ids = take(ids).into_iter().map(follow).collect();
                }
                Requirement::Scopes(_, grants) => follow_keys(grants),
                Requirement::Claims(claims) => claims.values_mut().for_each(|(_, grants)| follow_keys(grants)),
                _ => {}
            }
        }
    }

    /// The time that it asks for in an attribute.
    pub fn time(&self, attribute: Attribute) -> Option<Timestamp> {
        self.requirements().find_map(|requirement| match requirement {
            Requirement::Time(own, time) if *own == attribute => Some(*time),
            _ => None,
        })
    }

    /// Those of `requirements` that Kanidm may not show once they are written, as [`Requirement::as_sent`] gives them.
    ///
    /// That is all of a service account's, since it can get another manager at any time.
    pub fn write_only<'a>(&self, requirements: impl IntoIterator<Item = &'a Requirement>) -> Vec<(Attribute, String)> {
        let is_service_account = self.classes.contains(&Class::ServiceAccount);
        let may_be_hidden = |each: &&Requirement| is_service_account || matches!(each, Requirement::CaList(_));
        requirements.into_iter().filter(may_be_hidden).filter_map(Requirement::as_sent).collect()
    }
}

impl Section {
    /// Nothing if the spec omits every field of the section, and then there is no condition either.
    pub(crate) fn of(
        condition: &'static str,
        requirements: impl IntoIterator<Item = Option<Requirement>>,
    ) -> Option<Self> {
        let requirements: Vec<_> = requirements.into_iter().flatten().collect();
        (!requirements.is_empty()).then_some(Self { condition, requirements, needs_manager: false })
    }

    pub(crate) fn by_manager(self) -> Self {
        Self { needs_manager: true, ..self }
    }
}

impl Requirement {
    /// The attribute and its value as one text, for remembering what was sent where it cannot be read back.
    ///
    /// Fingerprints of these texts are stored on users' resources, so their form must never change.
    pub fn as_sent(&self) -> Option<(Attribute, String)> {
        match self {
            Self::Values(attribute, values) | Self::References(attribute, values) => {
                Some((*attribute, values.join("\n")))
            }
            Self::Mail(addresses) => Some((Attribute::Mail, addresses.join("\n"))),
            Self::Time(attribute, time) => Some((*attribute, time.to_string())),
            Self::CaList(list) => Some((Attribute::AttestationCaList, list.clone())),
            _ => None,
        }
    }

    pub(crate) fn text(attribute: Attribute, value: Option<impl ToString>) -> Option<Self> {
        value.map(|value| Self::Values(attribute, vec![value.to_string()]))
    }

    /// An empty text asks for none.
    pub(crate) fn description(text: Option<&String>) -> Option<Self> {
        Some(Self::Values(Attribute::Description, Vec::from_iter(Some(text?.clone()).filter(|text| !text.is_empty()))))
    }

    pub(crate) fn time(attribute: Attribute, value: Option<&String>) -> Option<Self> {
        Some(Self::Time(attribute, value?.parse().ok()?))
    }

    pub(crate) fn references<'a>(attribute: Attribute, names: impl IntoIterator<Item = &'a String>) -> Self {
        Self::References(attribute, names.into_iter().map(|name| bare_name(name)).collect())
    }
}
