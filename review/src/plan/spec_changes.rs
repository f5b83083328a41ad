//! The changes to a spec that no entry shows.

use std::collections::BTreeSet;

use kaniward_directory::Difference;
use serde_json::Value;

use super::model::CREDENTIAL_FIELDS;
use crate::resource::Resource;

/// The fields that set neither an attribute nor a credential.
const OTHER_FIELDS: [&str; 11] = [
    "deletionPolicy",
    "membersPolicy",
    "credentialBootstrapDelivery",
    "credentialsTokenTtl",
    "credentialsRotation",
    "apiTokenRotation",
    "secretRotation",
    "secretName",
    "secretTemplate",
    "secretKeyAliases",
    "image",
];

/// The changes to fields whose effect no entry shows, such as where a password comes from.
pub fn changes_beside_attributes(earlier: Option<&Resource>, resource: &Resource) -> Vec<Difference> {
    if earlier.is_some_and(|earlier| earlier.spec == resource.spec) {
        return vec![];
    }
    let old = earlier.map(Resource::written_spec).unwrap_or_default();
    let new = resource.written_spec();
    let texts = |value: &Value| -> BTreeSet<_> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().filter(|item| !item.is_null()).map(|item| item.to_string().replace('"', "")).collect()
    };
    let compare = |field: &str| {
        let old = texts(&old[field]);
        let new = texts(&new[field]);
        (old != new).then(|| Difference {
            field: field.to_owned(),
            removed: old.difference(&new).cloned().collect(),
            added: new.difference(&old).cloned().collect(),
        })
    };
    CREDENTIAL_FIELDS.into_iter().chain(OTHER_FIELDS).filter_map(compare).collect()
}
