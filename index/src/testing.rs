//! Objects for the unit tests.

use kube::api::DynamicObject;
use serde_json::{Value, json};

/// A person in its second generation, with a merge patch applied.
pub fn person(name: &str, changes: &Value) -> DynamicObject {
    let mut object = json!({
        "apiVersion": "kaniop.rs/v1beta1",
        "kind": "KanidmPersonAccount",
        "metadata": {"name": name, "namespace": "auth", "generation": 2, "resourceVersion": "1"},
        "spec": {"kanidmRef": {"name": "idm"}, "personAttributes": {"displayname": name}},
    });
    json_patch::merge(&mut object, changes);
    serde_json::from_value(object).unwrap()
}
