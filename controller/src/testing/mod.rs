//! What the unit tests of several modules share.

pub mod hostile;
pub mod released;

use jiff::Timestamp;
use kaniward_api::Kanidm;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Any type, from its JSON.
#[track_caller]
pub fn from_json<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

#[expect(clippy::needless_pass_by_value, reason = "callers write the patch in place")]
pub fn patched(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

/// The Kanidm `auth/idm` with the uid `idm-uid` and one server on a claim, after a merge patch.
pub fn kanidm(patch: Value) -> Kanidm {
    let claim = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
    let spec = json!({
        "domain": "idm.example.com",
        "image": "kanidm/server:1.10.5",
        "replicaGroups": [{"name": "a", "replicas": 1}],
        "storage": {"volumeClaimTemplate": claim},
    });
    from_json(patched(json!({"metadata": {"namespace": "auth", "name": "idm", "uid": "idm-uid"}, "spec": spec}), patch))
}

pub fn second(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}
