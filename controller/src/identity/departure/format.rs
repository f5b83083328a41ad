//! What the Secret of a departure holds, and when it must be written or may be deleted. No I/O.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::{
    annotations::{self, RECORD},
    identity::{Target, record::Record},
    names::SECRET_TYPE_LABEL,
    tenancy::Access,
};
use kaniward_certs::digest;
use kaniward_index::Identity;
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;

use crate::{
    identity::{
        cache::RecycleBin,
        record::{self, RecordKey},
    },
    runtime::secrets,
};

/// The label whose value is the name of the Kanidm. With its usual label, each departure would trigger a pass of it.
pub const DEPARTED_FROM: &str = "kaniop.rs/departed-from";
/// The label whose value is a digest of the entry's name.
pub const DEPARTED_ENTRY: &str = "kaniop.rs/departed-entry";
/// The label whose value is a [`Mark`].
pub const DELETION: &str = "kaniop.rs/deletion";
const DEPARTED_AT: &str = "kaniop.rs/departed-at";
/// The annotation with the resource's kind, namespace and name.
const RESOURCE: &str = "kaniop.rs/resource";
/// The key with the resource's Secrets, which go with it and hold the only copies of the entry's credentials.
const SECRETS_KEY: &str = "secrets.json";
/// The time of a departure starts the revive window, and may be this much too early.
const MAX_AGE: SignedDuration = SignedDuration::from_secs(10);

/// What the deletion brake has made of a deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The entry was deleted, which counts against the limit.
    Counted,
    /// The same, in a window in which the limit was then passed. So it may have been an accident.
    Suspect,
    /// The entry stays until its deletion is confirmed.
    Held,
}

impl Mark {
    /// The value of [`DELETION`].
    pub fn label(self) -> &'static str {
        match self {
            Self::Counted => "counted",
            Self::Suspect => "suspect",
            Self::Held => "held",
        }
    }

    pub fn of(departure: &ObjectMeta) -> Option<Self> {
        let label = departure.labels.as_ref()?.get(DELETION)?;
        [Self::Counted, Self::Suspect, Self::Held].into_iter().find(|mark| mark.label() == label)
    }
}

/// The departure of a resource's predecessor, with a record that has been verified.
pub struct Departure {
    pub record: Record,
    pub deleted_at: Timestamp,
    /// The name of that resource.
    pub(super) resource: String,
    pub(super) secret: Secret,
}

/// Another resource that had an entry's name, and has been deleted.
#[derive(Clone)]
pub struct FormerHolder {
    /// The UUID of its entry.
    pub uuid: String,
    pub deleted_at: Timestamp,
    pub is_same_namespace: bool,
}

impl Departure {
    pub(super) fn parse(secret: Secret, identity: &Identity, key: &RecordKey) -> Option<Self> {
        let record = key.verify(identity, annotations::get(&secret.metadata, RECORD)?)?;
        Some(Self { record, deleted_at: deleted_at(&secret.metadata)?, resource: identity.name().to_owned(), secret })
    }

    /// That of a resource which had the entry `former`, if `heir` is of its kind and may have what it had.
    pub(super) fn inherit(
        secret: Secret,
        heir: &Identity,
        key: &RecordKey,
        former: &str,
        access: Access,
    ) -> Option<Self> {
        let (_, resource) = annotations::get(&secret.metadata, RESOURCE)?.split_once(' ')?;
        let (namespace, name) =
            resource.split_once('/').filter(|(namespace, _)| may_inherit(heir, namespace, access))?;
        let subject = record::subject_of(heir.kind, namespace, name, former);
        let record = key.inherit(heir, subject, former, annotations::get(&secret.metadata, RECORD)?)?;
        Some(Self { record, deleted_at: deleted_at(&secret.metadata)?, resource: name.to_owned(), secret })
    }

    /// The name of its Secret.
    pub fn name(&self) -> String {
        self.secret.name_any()
    }

    pub fn is_suspect(&self) -> bool {
        Mark::of(&self.secret.metadata) == Some(Mark::Suspect)
    }
}

impl FormerHolder {
    pub(super) fn parse(departure: &ObjectMeta, identity: &Identity) -> Option<Self> {
        let is_same_namespace = annotations::get(departure, RESOURCE)?.contains(&format!(" {}/", identity.namespace()));
        Some(Self { uuid: entry_uuid(departure)?, deleted_at: deleted_at(departure)?, is_same_namespace })
    }
}

/// Whether a resource may have the entry that one in `namespace` had.
pub fn may_inherit(heir: &Identity, namespace: &str, access: Access) -> bool {
    heir.namespace() == namespace || access == Access::All
}

pub fn secret_name(identity: &Identity) -> String {
    format!("{}-departed-{:.20}", identity.target.kanidm.name, record::subject(identity))
}

/// The value of [`DEPARTED_ENTRY`].
pub fn entry_label(target: &Target) -> String {
    format!("{:.32}", digest([&target.kanidm.name, &target.entry]))
}

pub fn is_ours(departure: &ObjectMeta) -> bool {
    departure.labels.as_ref().is_some_and(|labels| labels.contains_key(DEPARTED_FROM))
}

pub fn saved_secrets(departure: Option<&Secret>) -> Vec<Secret> {
    secrets::bytes(departure, SECRETS_KEY).and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
}

/// The departure to write for a signed record and the resource's Secrets. Nothing if the stored one will do.
pub fn render(
    stored: Option<&Secret>,
    identity: &Identity,
    signed_record: &str,
    mut secrets: Vec<Secret>,
    mark: Option<Mark>,
    now: Timestamp,
) -> Option<Secret> {
    // An earlier attempt for the same record may have saved Secrets that have since been garbage collected.
    let earlier = stored.filter(|stored| annotations::get(&stored.metadata, RECORD) == Some(signed_record));
    for saved in saved_secrets(earlier) {
        if secrets.iter().all(|secret| secret.name_any() != saved.name_any()) {
            secrets.push(saved);
        }
    }
    let data = Some([(SECRETS_KEY.to_owned(), ByteString(json!(secrets).to_string().into()))].into());
    // If every leader wrote it again and then died, none would ever get as far as deleting the entry.
    let is_recent = |stored: &Secret| deleted_at(&stored.metadata).is_some_and(|at| now.duration_since(at) < MAX_AGE);
    let earlier_mark = earlier.and_then(|stored| Mark::of(&stored.metadata));
    let mark = mark.or(earlier_mark);
    if earlier.is_some_and(|stored| stored.data == data && mark == earlier_mark && is_recent(stored)) {
        return None;
    }
    let labels = [
        (SECRET_TYPE_LABEL, "departed-identity"),
        (DEPARTED_FROM, &identity.target.kanidm.name),
        (DEPARTED_ENTRY, &entry_label(&identity.target)),
    ];
    let annotations = [(RECORD, signed_record), (DEPARTED_AT, &now.to_string()), (RESOURCE, &identity.to_string())];
    let to_map = |pairs: [(&str, &str); 3]| Some(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    let metadata = ObjectMeta { labels: to_map(labels), annotations: to_map(annotations), ..ObjectMeta::default() };
    let mut departure = Secret { metadata, data, ..Secret::default() };
    departure.annotations_mut().extend(annotations::missing_for_argo_cd(&ObjectMeta::default()));
    departure.labels_mut().extend(mark.map(|mark| (DELETION.to_owned(), mark.label().to_owned())));
    Some(departure)
}

/// Whether a departure is for an entry that is neither live nor in the recycle bin, so that nobody can have it back.
pub fn is_obsolete(departure: &ObjectMeta, is_live: impl Fn(&str) -> bool, recycle_bin: &RecycleBin) -> bool {
    entry_uuid(departure).is_some_and(|uuid| !is_live(&uuid) && !recycle_bin.contains_key(&uuid))
}

/// The name of the Kanidm whose brake holds the deletion, if this is the Secret of such a departure.
pub fn holding_kanidm(secret: &ObjectMeta) -> Option<&String> {
    secret.labels.as_ref()?.get(DEPARTED_FROM).filter(|_| Mark::of(secret) == Some(Mark::Held))
}

/// The kind, namespace and name of the resource.
pub fn resource(departure: &ObjectMeta) -> &str {
    annotations::get(departure, RESOURCE).unwrap_or_default()
}

pub fn entry_uuid(departure: &ObjectMeta) -> Option<String> {
    Record::unverified(annotations::get(departure, RECORD)?)?.uuid
}

pub fn deleted_at(departure: &ObjectMeta) -> Option<Timestamp> {
    annotations::get(departure, DEPARTED_AT)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::Kind;

    use super::*;
    use crate::{
        identity::testing::{minute, resource, secret},
        testing::released::{file, object},
    };

    const SIGNED: &str = r#"{"uuid":"1"} signature"#;

    fn rendered(stored: Option<&Secret>, record: &str, names: &[&str], second: i64) -> Option<Secret> {
        let secrets = names.iter().map(|name| secret(&json!({"name": name}))).collect();
        let now = Timestamp::from_second(second).unwrap();
        render(stored, &resource(Kind::ServiceAccount, &json!({})), record, secrets, None, now)
    }

    fn saved_names(departure: &Secret) -> String {
        saved_secrets(Some(departure)).iter().map(Secret::name_any).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_second_attempt_keeps_collected_secrets_and_writes_only_what_is_new() {
        let stored = rendered(None, SIGNED, &["a"], 0);
        let cases = [
            (SIGNED, &["a"][..], 9, None),
            (SIGNED, &[], 9, None),
            (SIGNED, &[], 10, Some("a")),
            (SIGNED, &["b"], 1, Some("b a")),
            ("another record", &["b"], 1, Some("b")),
        ];
        for (row, (record, names, second, expected)) in cases.into_iter().enumerate() {
            let written = rendered(stored.as_ref(), record, names, second);
            assert_eq!(written.as_ref().map(saved_names).as_deref(), expected, "row {row}");
        }
    }

    #[test]
    fn a_departure_lasts_as_long_as_its_entry_can_be_had_back() {
        let departure = rendered(None, SIGNED, &[], 0).unwrap().metadata;
        let recycled = RecycleBin::from([("1".to_owned(), "ada".to_owned())]);
        assert!(!is_obsolete(&departure, |_| true, &RecycleBin::new()));
        assert!(!is_obsolete(&departure, |_| false, &recycled));
        assert!(is_obsolete(&departure, |_| false, &RecycleBin::new()));
        assert!(!is_obsolete(&ObjectMeta::default(), |_| false, &RecycleBin::new()), "it names no entry");
    }

    #[test]
    fn a_former_holder_is_known_by_its_whole_namespace() {
        let departure = rendered(None, SIGNED, &[], 60).unwrap().metadata;
        for (namespace, expected) in [("apps", true), ("pps", false), ("app", false)] {
            let asking = resource(Kind::Group, &json!({"metadata": {"namespace": namespace}}));
            let former = FormerHolder::parse(&departure, &asking).unwrap();
            assert_eq!((former.uuid.as_str(), former.deleted_at, former.is_same_namespace), ("1", minute(1), expected));
        }
    }

    #[test]
    fn one_that_was_deleted_under_release_0_1_finds_its_record_and_its_token() {
        let successor =
            resource(Kind::ServiceAccount, &json!({"metadata": {"namespace": "released", "name": "leaver"}}));
        let key = RecordKey(file("record-key.txt").trim().into());
        let departure = Departure::parse(object("Secret", &secret_name(&successor)), &successor, &key).unwrap();
        assert_eq!(departure.secret.labels()[DEPARTED_ENTRY], entry_label(&successor.target));
        assert_eq!(saved_names(&departure.secret), "leaver-read-api-token");
    }
}
