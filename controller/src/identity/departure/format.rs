//! What the Secret of a departure holds, and when it must be written or may be deleted. No I/O.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::{
    annotations::{self, RECORD},
    identity::record::Record,
    names::SECRET_TYPE_LABEL,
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
const DEPARTED_AT: &str = "kaniop.rs/departed-at";
/// The annotation with the resource's kind, namespace and name.
const RESOURCE: &str = "kaniop.rs/resource";
/// The key with the resource's Secrets, which go with it and hold the only copies of the entry's credentials.
const SECRETS_KEY: &str = "secrets.json";
/// The time of a departure starts the revive window, and may be this much too early.
const MAX_AGE: SignedDuration = SignedDuration::from_secs(10);

/// The departure of a resource's own predecessor, with a record that has been verified.
pub struct Departure {
    pub record: Record,
    pub deleted_at: Timestamp,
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
        Some(Self { record, deleted_at: deleted_at(&secret.metadata)?, secret })
    }
}

impl FormerHolder {
    pub(super) fn parse(departure: &ObjectMeta, identity: &Identity) -> Option<Self> {
        let is_same_namespace = annotations::get(departure, RESOURCE)?.contains(&format!(" {}/", identity.namespace()));
        Some(Self { uuid: entry_uuid(departure)?, deleted_at: deleted_at(departure)?, is_same_namespace })
    }
}

pub fn secret_name(identity: &Identity) -> String {
    format!("{}-departed-{:.20}", identity.target.kanidm.name, record::subject(identity))
}

/// The value of [`DEPARTED_ENTRY`].
pub fn entry_label(identity: &Identity) -> String {
    format!("{:.32}", digest([&identity.target.kanidm.name, &identity.target.entry]))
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
    if earlier.is_some_and(|stored| stored.data == data && is_recent(stored)) {
        return None;
    }
    let labels = [
        (SECRET_TYPE_LABEL, "departed-identity"),
        (DEPARTED_FROM, &identity.target.kanidm.name),
        (DEPARTED_ENTRY, &entry_label(identity)),
    ];
    let annotations = [(RECORD, signed_record), (DEPARTED_AT, &now.to_string()), (RESOURCE, &identity.to_string())];
    let to_map = |pairs: [(&str, &str); 3]| Some(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    let metadata = ObjectMeta { labels: to_map(labels), annotations: to_map(annotations), ..ObjectMeta::default() };
    Some(Secret { metadata, data, ..Secret::default() })
}

/// Whether a departure is for an entry that is neither live nor in the recycle bin, so that nobody can have it back.
pub fn is_obsolete(departure: &ObjectMeta, is_live: impl Fn(&str) -> bool, recycle_bin: &RecycleBin) -> bool {
    entry_uuid(departure).is_some_and(|uuid| !is_live(&uuid) && !recycle_bin.contains_key(&uuid))
}

fn entry_uuid(departure: &ObjectMeta) -> Option<String> {
    Record::unverified(annotations::get(departure, RECORD)?)?.uuid
}

fn deleted_at(departure: &ObjectMeta) -> Option<Timestamp> {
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
        render(stored, &resource(Kind::ServiceAccount, &json!({})), record, secrets, now)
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
        assert_eq!(departure.secret.labels()[DEPARTED_ENTRY], entry_label(&successor));
        assert_eq!(saved_names(&departure.secret), "leaver-read-api-token");
    }
}
