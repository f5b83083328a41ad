//! Which Secrets are an identity's own, and what one of them must hold. No I/O.

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::{
    GROUP,
    annotations::{self, REQUEST_ID},
    identity::{Kind, Rotation, SecretTemplate, Spec, password_secret_name},
    names::Map,
};
use kaniward_index::Identity;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::rotation::{self, annotation};
use crate::runtime::secrets;

/// The labels and annotations that came from `secretTemplate`, and go when they leave it.
const TEMPLATE_KEYS: &str = "kaniop.rs/template-keys";
/// The label whose value is that of the API token in the Secret.
pub const TOKEN_LABEL: &str = "apitoken.kaniop.rs/label";
const MAX_LABEL_VALUE: usize = 63;

/// What one Secret should have, beside what every one of ours has.
#[derive(Default)]
pub struct Content {
    pub data: Vec<(String, SecretString)>,
    pub labels: Map,
    pub annotations: Map,
    pub template: SecretTemplate,
    pub rotation: Option<Rotation>,
    /// Whether the credential has just been made.
    pub is_new: bool,
}

/// The labels on every Secret of a resource.
pub fn labels(identity: &Identity) -> Map {
    let (manager, instance) = match identity.kind {
        Kind::OAuth2Client => ("kaniop-oauth2", identity.target.entry.as_str()),
        Kind::ServiceAccount => ("kaniop-service-account", identity.name()),
        Kind::Person | Kind::Group => ("kaniop-person-account", identity.target.entry.as_str()),
    };
    let instance = instance[..instance.floor_char_boundary(MAX_LABEL_VALUE)].trim_end_matches(['-', '_', '.']);
    let labels = [("name", "kanidm"), ("instance", instance), ("managed-by", manager)];
    labels.map(|(key, value)| (format!("app.kubernetes.io/{key}"), value.to_owned())).into()
}

/// Whether this resource or an earlier one of its name owns a Secret, or a restore left that ownerless with our labels.
pub fn is_ours(secret: &ObjectMeta, identity: &Identity) -> bool {
    let is_orphan = secret.owner_references.iter().flatten().all(|owner| owner.controller != Some(true));
    let has_labels = || labels(identity).iter().all(|label| secret.labels.iter().flatten().any(|each| each == label));
    is_controlled_by(secret, identity.kind, identity.name()) || (is_orphan && has_labels())
}

/// Whether a resource of this kind and name owns a Secret.
pub fn is_controlled_by(secret: &ObjectMeta, kind: Kind, name: &str) -> bool {
    let mut controllers = secret.owner_references.iter().flatten().filter(|owner| owner.controller == Some(true));
    controllers.any(|owner| owner.api_version.starts_with(GROUP) && owner.kind == kind.name() && owner.name == name)
}

/// A Secret of the service account `predecessor`, with the name and the labels by which its heir finds it.
pub fn inherited(mut secret: Secret, predecessor: &str, heir: &Identity) -> Secret {
    let token = secret.labels().get(TOKEN_LABEL);
    let tokens = match &heir.spec {
        Ok(Spec::ServiceAccount(spec)) => spec.api_tokens.as_deref().unwrap_or_default(),
        _ => &[],
    };
    let listed = tokens.iter().find(|each| Some(&each.label) == token).map(|each| each.secret_name(heir.name()));
    let password = (secret.name_any() == password_secret_name(predecessor)).then(|| password_secret_name(heir.name()));
    secret.metadata.name = listed.or(password).or(secret.metadata.name);
    secret.labels_mut().extend(labels(heir));
    secret
}

/// The credential under a key. An empty one counts as none.
pub fn credential(secret: Option<&Secret>, key: &str) -> Option<SecretString> {
    secrets::credential(secret, key).filter(|value| !value.expose_secret().is_empty())
}

/// The Secret that is stored, or a new one, with `content` in it. The labels and annotations of others stay.
pub fn render(stored: Option<&Secret>, identity: &Identity, content: Content, now: Timestamp) -> Secret {
    let Content { data, labels: own_labels, annotations: mut own_annotations, template, rotation, is_new } = content;
    let template_labels = template.labels.unwrap_or_default();
    let mut template_annotations = template.annotations.unwrap_or_default();
    template_annotations.retain(|key, _| !key.starts_with("kaniop.rs/"));

    let mut annotate = |key: &str, value: String| own_annotations.insert(key.to_owned(), value);
    if !template_labels.is_empty() || !template_annotations.is_empty() {
        let keys = [&template_labels, &template_annotations].map(|map| map.keys().collect::<Vec<_>>());
        annotate(TEMPLATE_KEYS, json!(keys).to_string());
    }
    if let Some(days) = rotation.and_then(Rotation::days) {
        annotate(rotation::ENABLED, true.to_string());
        annotate(rotation::PERIOD, days.to_string());
    }
    if is_new {
        annotate(rotation::LAST_ROTATION, format!("{now:.0}"));
        if let Some(id) = annotations::get(&identity.metadata, REQUEST_ID) {
            annotate(rotation::ISSUED_FOR, id.to_owned());
        }
    }

    let old_template = annotation(stored, TEMPLATE_KEYS).and_then(|json| serde_json::from_str(json).ok());
    let [old_labels, old_annotations]: [Vec<String>; 2] = old_template.unwrap_or_default();
    let mut secret = stored.cloned().unwrap_or_default();
    secret.labels_mut().retain(|key, _| !old_labels.contains(key));
    secret.labels_mut().extend(template_labels.into_iter().chain(labels(identity)).chain(own_labels));
    secret.annotations_mut().retain(|key, _| {
        !old_annotations.contains(key) && ![TEMPLATE_KEYS, rotation::ENABLED, rotation::PERIOD].contains(&key.as_str())
    });
    secret.annotations_mut().extend(template_annotations.into_iter().chain(own_annotations));
    // The API server drops an empty map, so keeping one would make every pass see a difference.
    secret.metadata.annotations.take_if(|annotations| annotations.is_empty());
    secret.owner_references_mut().retain(|owner| owner.controller != Some(true));
    secret.owner_references_mut().extend(identity.controller_owner_ref(&identity.kind));
    secret.data = Some(data.into_iter().map(|(key, value)| (key, ByteString(value.expose_secret().into()))).collect());
    secret
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::identity::testing::{minute, resource, secret};

    #[test]
    fn a_secret_is_ours_by_its_controller_and_without_one_by_its_labels() {
        let identity = resource(Kind::ServiceAccount, &json!({}));
        let owner = |kind, name| {
            let version = "kaniop.rs/v1beta1";
            json!([{"apiVersion": version, "kind": kind, "name": name, "uid": "old", "controller": true}])
        };
        let cases = [
            (json!({}), false),
            (json!({"labels": labels(&identity)}), true),
            (json!({"ownerReferences": owner("KanidmServiceAccount", "ada")}), true),
            (json!({"ownerReferences": owner("KanidmServiceAccount", "bob"), "labels": labels(&identity)}), false),
            (json!({"ownerReferences": owner("KanidmOAuth2Client", "ada")}), false),
        ];
        for (metadata, expected) in cases {
            assert_eq!(is_ours(&secret(&metadata).metadata, &identity), expected, "{metadata}");
        }
    }

    #[test]
    fn what_leaves_the_template_goes_and_what_others_added_stays() {
        let identity = resource(Kind::OAuth2Client, &json!({}));
        let templated = || {
            let template = json!({"labels": {"team": "a"}, "annotations": {"note": "b", rotation::ENABLED: "true"}});
            Content { template: serde_json::from_value(template).unwrap(), ..Content::default() }
        };
        let first = render(Some(&secret(&json!({"labels": {"theirs": "c"}}))), &identity, templated(), minute(0));
        assert_eq!(json!(first.annotations()), json!({"note": "b", TEMPLATE_KEYS: r#"[["team"],["note"]]"#}));
        assert_eq!(render(Some(&first), &identity, templated(), minute(1)), first);

        let second = render(Some(&first), &identity, Content::default(), minute(1));
        assert_eq!(["team", "theirs"].map(|key| second.labels().contains_key(key)), [false, true]);
        assert_eq!(second.metadata.annotations, None);
    }

    #[test]
    fn a_new_credential_notes_when_and_for_which_request_it_was_made() {
        let identity = resource(Kind::OAuth2Client, &json!({"metadata": {"annotations": {REQUEST_ID: "7"}}}));
        let made = render(None, &identity, Content { is_new: true, ..Content::default() }, minute(1));
        let expected = json!({rotation::LAST_ROTATION: "1970-01-01T00:01:00Z", rotation::ISSUED_FOR: "7"});
        assert_eq!(json!(made.annotations()), expected);
    }
}
