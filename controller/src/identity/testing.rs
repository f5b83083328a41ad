//! Resources, entries and Secrets for the tests of this controller's decisions.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::identity::Kind;
use kaniward_directory::{Attribute, Class, Desired, Entry};
use kaniward_index::Identity;
use serde_json::{Value, json};

/// A UUID in the range of Kanidm's own entries.
pub const BUILT_IN: &str = "00000000-0000-0000-0000-000000000001";

/// The resource `apps/ada` of the Kanidm `idm`, with the uid `new` and these changes.
pub fn resource(kind: Kind, changes: &Value) -> Identity {
    let mut object = json!({
        "metadata": {"namespace": "apps", "name": "ada", "uid": "new", "generation": 1},
        "spec": {"kanidmRef": {"name": "idm"}},
    });
    json_patch::merge(&mut object, changes);
    Identity::new(kind, serde_json::from_value(object).unwrap())
}

/// What a resource with this spec asks of its entry.
pub fn desired(kind: Kind, spec: &Value) -> Desired {
    kaniward_directory::desired("ada", &resource(kind, &json!({"spec": spec})).spec.unwrap())
}

/// The entry `ada` with the UUID `1`.
pub fn entry(classes: &[Class]) -> Entry {
    Entry::new(classes, []).with(Attribute::Name, &["ada"]).with(Attribute::Uuid, &["1"])
}

/// A Secret with this metadata.
pub fn secret(metadata: &Value) -> Secret {
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

/// This many minutes after the Unix epoch.
pub fn minute(minute: i64) -> Timestamp {
    Timestamp::from_second(60 * minute).unwrap()
}
