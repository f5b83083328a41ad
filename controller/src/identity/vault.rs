//! The Secrets that an identity owns, and when what is in them is due for rotation.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::{
    GROUP,
    annotations::{self, FORCE_ROTATION, REQUEST_ID},
    identity::{Kind, Rotation, SecretTemplate},
    names::{Map, selector},
};
use kaniward_index::Identity;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta},
};
use serde_json::json;

use super::{visit::Visit, wakes::Topic};
use crate::runtime::{
    Error,
    conditions::Blocker,
    failure::Failure,
    kube::{Mode, call, list},
    secrets,
};

const ROTATION_ENABLED: &str = "kaniop.rs/rotation-enabled";
const ROTATION_PERIOD: &str = "kaniop.rs/rotation-period-days";
const LAST_ROTATION: &str = "kaniop.rs/last-rotation-time";
/// The request for which the content was made, so that a crash cannot make it count twice.
const ISSUED_FOR: &str = "kaniop.rs/issued-for";
/// The labels and annotations that came from `secretTemplate`, and go when they leave it.
const TEMPLATE_KEYS: &str = "kaniop.rs/template-keys";

fn labels(identity: &Identity) -> Map {
    let (manager, instance) = match identity.kind {
        Kind::OAuth2Client => ("kaniop-oauth2", identity.target.entry.as_str()),
        Kind::ServiceAccount => ("kaniop-service-account", identity.name()),
        Kind::Person | Kind::Group => ("kaniop-person-account", identity.target.entry.as_str()),
    };
    let instance = instance[..instance.floor_char_boundary(63)].trim_end_matches(['-', '_', '.']);
    let labels = [("name", "kanidm"), ("instance", instance), ("managed-by", manager)];
    labels.map(|(key, value)| (format!("app.kubernetes.io/{key}"), value.to_owned())).into()
}

/// Ours is one that this resource or an earlier one of its name owns, or that a restore left with our labels.
fn is_ours(secret: &Secret, identity: &Identity) -> bool {
    match secret.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(owner) => {
            owner.api_version.starts_with(GROUP) && owner.kind == identity.kind.name() && owner.name == identity.name()
        }
        None => labels(identity).iter().all(|(key, value)| secret.labels().get(key) == Some(value)),
    }
}

fn api(visit: &Visit<'_>) -> Api<Secret> {
    visit.kube.api(visit.identity.home())
}

/// Reads any Secret beside the resource, and asks for a visit when it changes.
pub async fn read(visit: &Visit<'_>, name: &str) -> Result<Option<Secret>, Error> {
    visit.hub.wakes.watch(&visit.identity.key(), [Topic::Secret(visit.identity.home().to_owned(), name.to_owned())]);
    call(api(visit).get_opt(name)).await
}

/// The Secrets whose content cannot be read back from Kanidm.
pub async fn only_copies(visit: &Visit<'_>) -> Result<Vec<Secret>, Error> {
    if visit.identity.kind != Kind::ServiceAccount {
        return Ok(vec![]);
    }
    let mut found = list(&api(visit), &selector(&labels(&visit.identity))).await?;
    found.retain(|secret| is_ours(secret, &visit.identity));
    for secret in &mut found {
        secret.metadata.managed_fields = None;
    }
    Ok(found)
}

pub async fn discard(visit: &Visit<'_>, secret: &Secret) -> Result<(), Error> {
    visit.kube.delete(&api(visit), &secret.name_any(), secret.uid(), DeleteParams::default()).await
}

/// Puts back a Secret that an earlier resource had, unless its name has been taken.
pub async fn restore(visit: &Visit<'_>, mut secret: Secret) -> Result<(), Error> {
    let identity = &visit.identity;
    let name = secret.name_any();
    let stored = call(api(visit).get_opt(&name)).await?;
    if stored.as_ref().is_some_and(|stored| !is_ours(stored, identity)) {
        return Ok(());
    }
    let ObjectMeta { labels, annotations, .. } = secret.metadata;
    secret.metadata = ObjectMeta { name: Some(name), labels, annotations, ..ObjectMeta::default() };
    let mut secret = stored.unwrap_or(secret);
    secret.metadata.owner_references = Some(Vec::from_iter(identity.controller_owner_ref(&identity.kind)));
    visit.kube.put(&api(visit), &secret, Mode::Real).await.map(drop)
}

/// What a Secret should be, beside what every one of ours is.
#[derive(Default)]
pub struct Content {
    pub data: Map,
    pub labels: Map,
    pub annotations: Map,
    pub template: SecretTemplate,
    pub rotation: Option<Rotation>,
    /// Whether the credential has just been made.
    pub is_new: bool,
}

/// The place of one Secret, which is free or ours.
pub struct Slot {
    pub name: String,
    pub stored: Option<Secret>,
}

pub const NOT_OURS: &str = "SecretNotOurs";

impl Slot {
    pub async fn open(visit: &Visit<'_>, name: String) -> Result<Self, Failure> {
        match read(visit, &name).await? {
            Some(secret) if !is_ours(&secret, &visit.identity) => Err(Blocker::new(
                NOT_OURS,
                format!("Secret {name} exists and is not this resource's. Remove or rename it"),
            )
            .into()),
            stored => Ok(Self { name, stored }),
        }
    }

    pub fn text(&self, key: &str) -> Option<String> {
        secrets::text(self.stored.as_ref(), key).filter(|text| !text.is_empty())
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        annotations::get(&self.stored.as_ref()?.metadata, key)
    }

    /// Whether the annotation `request` on the resource has yet to be acted on here.
    pub fn is_requested(&self, identity: &Identity, request: &str) -> bool {
        annotations::get(&identity.metadata, request).is_some()
            && self.annotation(ISSUED_FOR) != annotations::get(&identity.metadata, REQUEST_ID)
    }

    /// Whether what is in it must be replaced, by period or on request.
    pub fn is_due(&self, identity: &Identity, rotation: Option<Rotation>, now: Timestamp) -> bool {
        let last = self.annotation(LAST_ROTATION).filter(|_| self.annotation(ROTATION_ENABLED) == Some("true"));
        let is_old = |days: i64| {
            let last = last.and_then(|time| time.parse::<Timestamp>().ok());
            last.is_none_or(|last| now.duration_since(last) >= SignedDuration::from_hours(days * 24))
        };
        self.is_requested(identity, FORCE_ROTATION)
            || (self.stored.is_some() && rotation.and_then(Rotation::days).is_some_and(is_old))
    }

    /// Stores `content`, unless it is there already. Labels and annotations of others stay.
    pub async fn save(&mut self, visit: &Visit<'_>, content: Content, mode: Mode) -> Result<(), Failure> {
        let secret = self.filled(&visit.identity, content, visit.now);
        if self.stored.as_ref() != Some(&secret) {
            let stored = visit.kube.put(&api(visit), &secret, mode).await?;
            self.stored = if mode == Mode::Real { Some(stored) } else { self.stored.take() };
        }
        Ok(())
    }

    fn filled(&self, identity: &Identity, content: Content, now: Timestamp) -> Secret {
        let mut secret = self.stored.clone().unwrap_or_default();
        let earlier: Option<[Vec<String>; 2]> =
            self.annotation(TEMPLATE_KEYS).and_then(|json| serde_json::from_str(json).ok());
        let [old_labels, old_annotations] = earlier.unwrap_or_default();
        let more_labels = content.template.labels.unwrap_or_default();
        let mut more_annotations = content.template.annotations.unwrap_or_default();
        more_annotations.retain(|key, _| !key.starts_with("kaniop.rs/"));
        let keys = json!([&more_labels, &more_annotations].map(|map| map.keys().collect::<Vec<_>>()));

        secret.labels_mut().retain(|key, _| !old_labels.contains(key));
        secret.labels_mut().extend(more_labels.into_iter().chain(labels(identity)).chain(content.labels));
        let notes = secret.annotations_mut();
        notes.retain(|key, _| {
            !old_annotations.contains(key)
                && ![TEMPLATE_KEYS, ROTATION_ENABLED, ROTATION_PERIOD].contains(&key.as_str())
        });
        notes.extend(more_annotations.into_iter().chain(content.annotations));
        let mut note = |key: &str, value: String| notes.insert(key.to_owned(), value);
        if keys != json!([[], []]) {
            note(TEMPLATE_KEYS, keys.to_string());
        }
        if let Some(days) = content.rotation.and_then(Rotation::days) {
            note(ROTATION_ENABLED, true.to_string());
            note(ROTATION_PERIOD, days.to_string());
        }
        if content.is_new {
            note(LAST_ROTATION, format!("{now:.0}"));
            if let Some(id) = annotations::get(&identity.metadata, REQUEST_ID) {
                note(ISSUED_FOR, id.to_owned());
            }
        }
        secret.metadata.annotations.take_if(|notes| notes.is_empty());
        secret.metadata.name = Some(self.name.clone());
        let owners = secret.owner_references_mut();
        owners.retain(|owner| owner.controller != Some(true));
        owners.extend(identity.controller_owner_ref(&identity.kind));
        secret.data =
            Some(content.data.into_iter().map(|(key, value)| (key, ByteString(value.into_bytes()))).collect());
        secret
    }
}
