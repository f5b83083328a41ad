//! An entry of Kanidm's directory, as far as the account that read it may see it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kaniward_api::identity::{JoinStrategy, Kind};

use crate::{
    schema::{Attribute, Class},
    values::Values,
};

/// The expiry of an account that `disabled` has locked. Nobody else would choose it, so the entry itself shows that the
/// lock is ours to lift, even after a restore. Users have it stored, so it must never change.
pub const DISABLED: Timestamp = Timestamp::constant(1, 0);

/// How the description starts that marks a new entry as made for a resource.
pub(crate) const CREATION_MARK: &str = "Created by Kaniward for resource ";

/// A tag and a key. A tag that was chosen in Kanidm may have a colon, and so may the key's comment.
pub(crate) fn split_ssh_key(text: &str) -> Option<(&str, &str)> {
    let starts_key = |rest: &str| rest.split(' ').nth(1).is_some_and(|key| key.starts_with("AAAA"));
    text.match_indices(": ").map(|(at, _)| (&text[..at], &text[at + 2..])).find(|(_, rest)| starts_key(rest))
}

/// The classes and attributes of one entry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    classes: Box<[Class]>,
    values: Values,
    mappings: Box<[Mapping]>,
}

/// One of the maps of an OAuth2 client, which give the members of a group scopes or the values of a claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Map {
    /// The scopes that they may ask for.
    Scopes,
    /// The scopes that they get without asking.
    SupScopes,
    /// The values of the claim with this name.
    Claim(String),
}

/// What one map gives one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The map.
    pub map: Map,
    /// The name of the group.
    pub group: String,
    /// The scopes, or the values of the claim.
    pub values: Box<[String]>,
    /// How the values are written in a token. Only a claim has this.
    pub join: Option<JoinStrategy>,
}

impl Entry {
    /// An entry with these classes and attributes. Of an attribute that is given twice, the last counts.
    pub fn new(classes: &[Class], attributes: impl IntoIterator<Item = (Attribute, Box<[String]>)>) -> Self {
        let lists = BTreeMap::from_iter(attributes);
        let values = lists.iter().flat_map(|(attribute, list)| list.iter().map(|value| (*attribute, value.as_str())));
        Self { classes: classes.into(), values: values.collect(), mappings: Box::default() }
    }

    /// The same entry with these values for an attribute.
    #[must_use]
    pub fn with(self, attribute: Attribute, values: &[impl ToString]) -> Self {
        let texts: Vec<_> = values.iter().map(ToString::to_string).collect();
        let added = texts.iter().map(|text| (attribute, text.as_str()));
        let kept = self.values.iter().filter(|(own, _)| *own != attribute);
        Self { values: kept.chain(added).collect(), ..self }
    }

    /// The same entry without an attribute.
    #[must_use]
    pub fn without(self, attribute: Attribute) -> Self {
        Self { values: self.values.iter().filter(|(own, _)| *own != attribute).collect(), ..self }
    }

    /// The same entry with these scope and claim maps.
    #[must_use]
    pub fn with_mappings(self, mappings: impl IntoIterator<Item = Mapping>) -> Self {
        Self { mappings: mappings.into_iter().collect(), ..self }
    }

    /// Adds what another account sees of the same entry. Where both show an attribute, `other` wins.
    pub fn merge(&mut self, other: Self) {
        let kept = self.values.iter().filter(|(attribute, _)| other.first(*attribute).is_none());
        self.values = kept.chain(other.values.iter()).collect();
        if !other.classes.is_empty() {
            self.classes = other.classes;
        }
    }

    /// The same entry with one more class.
    #[must_use]
    pub fn with_class(self, class: Class) -> Self {
        Self { classes: self.classes.into_iter().filter(|own| *own != class).chain([class]).collect(), ..self }
    }

    /// The kind of resource that can stand for it.
    pub fn kind(&self) -> Option<Kind> {
        Kind::ALL.into_iter().zip(Class::IDENTITIES).find(|(_, class)| self.is(*class)).map(|(kind, _)| kind)
    }

    /// Whether it has a class.
    pub fn is(&self, class: Class) -> bool {
        self.classes.contains(&class)
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.values.bytes()
    }

    /// The values of an attribute.
    pub fn all(&self, attribute: Attribute) -> impl ExactSizeIterator<Item = &str> + Clone {
        self.values.of(attribute)
    }

    /// A copy of the values of an attribute.
    pub fn to_vec(&self, attribute: Attribute) -> Vec<String> {
        self.all(attribute).map(str::to_owned).collect()
    }

    /// The first value of an attribute.
    pub fn first(&self, attribute: Attribute) -> Option<&str> {
        self.all(attribute).next()
    }

    /// The first value of an attribute, as a time.
    pub fn time(&self, attribute: Attribute) -> Option<Timestamp> {
        self.first(attribute)?.parse().ok()
    }

    /// Whether an attribute has this value.
    pub fn has(&self, attribute: Attribute, value: &str) -> bool {
        self.all(attribute).any(|each| each == value)
    }

    /// Whether an attribute refers to the entry with this name.
    pub fn refers(&self, attribute: Attribute, name: &str) -> bool {
        self.names(attribute).any(|own| own == name)
    }

    /// The names of the entries that an attribute refers to.
    pub fn names(&self, attribute: Attribute) -> impl Iterator<Item = &str> {
        self.all(attribute).filter_map(|spn| spn.split('@').next())
    }

    /// The scope and claim maps of an OAuth2 client.
    pub fn mappings(&self) -> &[Mapping] {
        &self.mappings
    }

    /// Its name.
    pub fn name(&self) -> &str {
        self.first(Attribute::Name).unwrap_or_default()
    }

    /// Its UUID.
    pub fn uuid(&self) -> &str {
        self.first(Attribute::Uuid).unwrap_or_default()
    }

    /// Its description, unless that is only the mark of its resource.
    pub fn description(&self) -> Option<&str> {
        self.first(Attribute::Description).filter(|text| !text.starts_with(CREATION_MARK))
    }

    /// Whether it is an account that `disabled` has locked.
    pub fn is_disabled(&self) -> bool {
        self.time(Attribute::Expire) == Some(DISABLED)
    }

    /// Whether it is an account with a password or a passkey.
    pub fn has_credential(&self) -> bool {
        let kinds = [Attribute::PrimaryCredential, Attribute::Passkeys, Attribute::AttestedPasskeys];
        kinds.into_iter().any(|kind| self.first(kind).is_some())
    }

    /// An account's SSH keys, each after its tag.
    pub fn ssh_keys(&self) -> impl Iterator<Item = (&str, &str)> {
        self.all(Attribute::SshKeys).filter_map(split_ssh_key)
    }

    /// Whether Kanidm made it itself, in the range of UUIDs that it keeps for that.
    pub fn is_built_in(&self) -> bool {
        self.uuid().starts_with("00000000-0000-0000-0000-")
    }

    /// Whether it is a service account of which Kanidm hides most attributes from us.
    ///
    /// Every service account has a display name, so one that shows none is not shown whole.
    pub fn is_mostly_hidden(&self) -> bool {
        self.is(Class::ServiceAccount) && self.first(Attribute::DisplayName).is_none()
    }
}
