//! When the credential in a Secret must be replaced, going by the Secret's annotations. No I/O.
//!
//! Users ask for a rotation or a reset link with an annotation on the resource. Each such request is given an id, and
//! a Secret notes the id that its content was made for. So a request counts once for each credential, however often a
//! pass crashes or another credential fails.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{
    annotations::{self, FORCE_ROTATION, REQUEST_ID},
    identity::Rotation,
};
use kaniward_index::Identity;
use serde_json::{Value, json};

pub const ENABLED: &str = "kaniop.rs/rotation-enabled";
pub const PERIOD: &str = "kaniop.rs/rotation-period-days";
pub const LAST_ROTATION: &str = "kaniop.rs/last-rotation-time";
/// The id of the request for which the content was made.
pub const ISSUED_FOR: &str = "kaniop.rs/issued-for";

pub fn annotation<'a>(secret: Option<&'a Secret>, key: &str) -> Option<&'a str> {
    annotations::get(&secret?.metadata, key)
}

/// Whether the credential must be replaced, by its age or on request.
pub fn is_due(secret: Option<&Secret>, identity: &Identity, rotation: Option<Rotation>, now: Timestamp) -> bool {
    let last = annotation(secret, LAST_ROTATION).filter(|_| annotation(secret, ENABLED) == Some("true"));
    let last = last.and_then(|time| time.parse::<Timestamp>().ok());
    let is_older_than =
        |days: i64| last.is_none_or(|last| now.duration_since(last) >= SignedDuration::from_hours(days * 24));
    is_requested(secret, identity, FORCE_ROTATION)
        || (secret.is_some() && rotation.and_then(Rotation::days).is_some_and(is_older_than))
}

/// Whether the resource has the annotation `request`, and this Secret has yet to be filled for it.
pub fn is_requested(secret: Option<&Secret>, identity: &Identity, request: &str) -> bool {
    annotations::get(&identity.metadata, request).is_some()
        && annotation(secret, ISSUED_FOR) != annotations::get(&identity.metadata, REQUEST_ID)
}

/// The patch that gives a new request its id, or that removes the id of one which the user has taken back.
pub fn request_id_patch(identity: &Identity, request: &str) -> Option<Value> {
    let metadata = &identity.metadata;
    let id = match (annotations::get(metadata, request), annotations::get(metadata, REQUEST_ID)) {
        (Some(_), None) => metadata.resource_version.as_ref(),
        (None, Some(_)) => None,
        _ => return None,
    };
    Some(json!({"metadata": {"annotations": {REQUEST_ID: id}}}))
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::Kind;

    use super::*;
    use crate::identity::testing::{minute, resource, secret};

    const DAY: i64 = 24 * 60;

    fn annotated(annotations: &Value) -> Identity {
        resource(Kind::ServiceAccount, &json!({"metadata": {"resourceVersion": "7", "annotations": annotations}}))
    }

    #[test]
    fn a_credential_is_due_after_its_period_and_when_rotation_is_switched_on() {
        let daily = Some(Rotation { enabled: Some(true), period_days: Some(1) });
        let rotated = Some(json!({ENABLED: "true", LAST_ROTATION: minute(0)}));
        let cases = [
            (&rotated, daily, DAY - 1, false),
            (&rotated, daily, DAY, true),
            (&rotated, None, 1000 * DAY, false),
            (&Some(json!({LAST_ROTATION: minute(0)})), daily, 0, true),
            (&Some(json!({ENABLED: "true", LAST_ROTATION: "never"})), daily, 0, true),
            (&None, daily, DAY, false),
        ];
        for (row, (annotations, rotation, now, expected)) in cases.into_iter().enumerate() {
            let stored = annotations.as_ref().map(|annotations| secret(&json!({"annotations": annotations})));
            assert_eq!(is_due(stored.as_ref(), &annotated(&json!({})), rotation, minute(now)), expected, "row {row}");
        }
    }

    #[test]
    fn a_request_counts_once_for_each_secret() {
        let asking = annotated(&json!({FORCE_ROTATION: "true", REQUEST_ID: "7"}));
        for (issued_for, expected) in [(None, true), (Some("6"), true), (Some("7"), false)] {
            let stored = issued_for.map(|id| secret(&json!({"annotations": {ISSUED_FOR: id}})));
            assert_eq!(is_due(stored.as_ref(), &asking, None, minute(0)), expected, "{issued_for:?}");
        }
    }

    #[test]
    fn a_request_has_one_id_for_as_long_as_it_stands() {
        let cases = [
            (json!({}), None),
            (json!({FORCE_ROTATION: "true"}), Some(json!({REQUEST_ID: "7"}))),
            (json!({FORCE_ROTATION: "true", REQUEST_ID: "5"}), None),
            (json!({REQUEST_ID: "5"}), Some(json!({REQUEST_ID: null}))),
        ];
        for (annotations, expected) in cases {
            let patch = request_id_patch(&annotated(&annotations), FORCE_ROTATION);
            assert_eq!(patch.map(|patch| patch["metadata"]["annotations"].clone()), expected);
        }
    }
}
