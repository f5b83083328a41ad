//! Small directories for tests.

use jiff::Timestamp;
use kaniward_api::{annotations::RECORD, identity::KanidmKey};
use kaniward_directory::Attribute;
use serde_json::{Value, json};

use crate::{
    Directory, Resource, Tenants,
    plan::{Manifests, simulate},
};

pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
pub const PAST: &str = "2020-01-01T00:00:00Z";
pub const SOON: &str = "2027-01-20T00:00:00Z";

pub fn kanidm() -> KanidmKey {
    KanidmKey { namespace: "home".to_owned(), name: "idm".to_owned() }
}

/// `more` is merged into the spec.
fn object(kind: &str, name: &str, mut spec: Value, more: &Value) -> Value {
    spec["kanidmRef"] = json!({"name": "idm", "namespace": "home"});
    spec["kanidmName"] = json!(name);
    json_patch::merge(&mut spec, more);
    let metadata = json!({"name": name.replace('_', "-"), "namespace": "home"});
    json!({"apiVersion": "kaniop.rs/v1beta1", "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn person(name: &str, more: &Value) -> Value {
    object("KanidmPersonAccount", name, json!({"personAttributes": {"displayname": name}}), more)
}

pub fn group(name: &str, members: &[&str], more: &Value) -> Value {
    object("KanidmGroup", name, json!({"members": members}), more)
}

/// One that gives each group its scopes, which are separated by spaces.
pub fn client(name: &str, scopes: &[(&str, &str)], more: &Value) -> Value {
    let mapping =
        |(group, scopes): &(&str, &str)| json!({"group": group, "scopes": scopes.split(' ').collect::<Vec<_>>()});
    let spec = json!({
        "displayname": name, "origin": "https://app.example.com", "redirectUrl": ["https://app.example.com/back"],
        "scopeMap": scopes.iter().map(mapping).collect::<Vec<_>>(),
    });
    object("KanidmOAuth2Client", name, spec, more)
}

pub fn manifests<'a>(objects: &[Value], tenants: &'a Tenants) -> Manifests<'a> {
    Manifests { resources: objects.iter().filter_map(Resource::of).collect(), tenants }
}

/// A live directory with the entries that `made` asks for. Each of `stored` has its entry, which it has created or found.
pub fn live(made: &[Value], stored: &[(&Value, bool)]) -> Directory {
    let tenants = Tenants::default();
    let entries =
        simulate::apply(&simulate::empty(kanidm(), &[], &[]), manifests(made, &tenants), NOW).directory.entries;
    let with_uuid = entries
        .into_iter()
        .map(|(name, entry)| if entry.is_built_in() { entry } else { entry.with(Attribute::Uuid, &[name]) });
    let as_stored = |(object, created): &(&Value, bool)| {
        let mut object = Value::clone(object);
        let uuid = object["spec"]["kanidmName"].clone();
        object["metadata"]["annotations"] =
            json!({RECORD: format!("{} signature", json!({"uuid": uuid, "created": created}))});
        object["status"] = json!({"uuid": uuid, "ready": true});
        Resource::of(&object)
    };
    Directory::live(kanidm(), "operator".to_owned(), with_uuid.collect(), stored.iter().filter_map(as_stored).collect())
}
