//! Applying an object only if it differs from what is stored.

use kaniward_api::annotations;
use kaniward_certs::digest;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{error::Error, kube::Api, owned::Owned};

/// A digest of what was applied, which differs when a field must be removed.
const SPEC_HASH: &str = "kaniop.rs/spec-hash";

/// Returns the object as it is now stored.
pub async fn if_changed(
    api: &Api<DynamicObject>,
    target: &Owned<DynamicObject>,
    manager: &str,
    mut object: Value,
) -> Result<DynamicObject, Error> {
    let hash = format!("{:.16}", digest([object.to_string()]));
    let is_current = |stored: &&DynamicObject| {
        annotations::get(&stored.metadata, SPEC_HASH) == Some(&hash)
            && has_all(&json!(stored.metadata), &object["metadata"])
            && has_all(&stored.data["spec"], &object["spec"])
    };
    if let Some(stored) = target.stored().filter(is_current) {
        return Ok(stored.clone());
    }
    object["metadata"]["annotations"][SPEC_HASH] = json!(hash);
    api.apply(target, manager, &object).await
}

/// Whether `stored` has every value of `desired`. The API server adds defaults.
fn has_all(stored: &Value, desired: &Value) -> bool {
    match desired {
        Value::Object(fields) => fields.iter().all(|(key, value)| has_all(&stored[key], value)),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| has_all(&stored[index], item)),
        value => stored == value,
    }
}
