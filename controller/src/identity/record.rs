//! The record on a resource, which says which entry is its own. No I/O.
//!
//! Tenants can edit their own annotations, so a record counts only if it is signed.

use std::sync::Arc;

use kaniward_api::{
    annotations::{self, RECORD},
    identity::{
        Kind,
        record::{Record, Rename},
    },
};
use kaniward_certs::{digest, keyed_digest};
use kaniward_directory::{Attribute, Entry, creation_mark};
use kaniward_index::Identity;
use secrecy::{ExposeSecret, SecretString};

use super::owners::DIGITS;

/// Finds the live entry with a name or UUID.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Option<Arc<Entry>>;

/// The key that signs records. It is kept in Kanidm, and so goes wherever the domain goes.
#[derive(Clone)]
pub struct RecordKey(pub SecretString);

/// A digest of whom a record is valid for. The uid and the Kanidm's name are left out, since a restore may change them.
pub fn subject(identity: &Identity) -> String {
    subject_of(identity.kind, identity.namespace(), identity.name(), &identity.target.entry)
}

/// The same for any resource and entry.
pub fn subject_of(kind: Kind, namespace: &str, name: &str, entry: &str) -> String {
    digest([kind.name(), namespace, name, entry])
}

/// The live entry that a record stands for. One that has no UUID yet stands for the entry `name`, if that has its mark.
pub fn recorded_entry(record: &Record, name: &str, live: Lookup<'_>) -> Option<Arc<Entry>> {
    match &record.uuid {
        Some(uuid) => live(uuid),
        None => live(name).filter(|entry| entry.has(Attribute::Description, &creation_mark(&record.uid))),
    }
}

impl RecordKey {
    pub fn sign(&self, identity: &Identity, record: &Record) -> String {
        let json = serde_json::json!(record).to_string();
        format!("{json} {}", self.mac("record", &subject(identity), &json))
    }

    /// The record in a text, if it was signed for this resource in this domain.
    pub fn verify(&self, identity: &Identity, text: &str) -> Option<Record> {
        self.verify_for(&subject(identity), text)
    }

    fn verify_for(&self, subject: &str, text: &str) -> Option<Record> {
        let (json, signature) = Record::split(text)?;
        // Digests are compared, so that the time which the comparison takes says nothing about the right signature.
        let is_genuine = digest([signature]) == digest([self.mac("record", subject, json)]);
        Record::unverified(text).filter(|_| is_genuine)
    }

    /// The record in a text that was signed for `subject` and the entry's name `from`, as `identity` takes it over.
    pub fn inherit(&self, identity: &Identity, subject: String, from: &str, text: &str) -> Option<Record> {
        let record = self.verify_for(&subject, text)?;
        let subject = record.renamed.as_ref().and_then(|earlier| earlier.subject.clone()).or(Some(subject));
        Some(Record {
            renamed: Some(Rename { from: from.to_owned(), to: identity.target.entry.clone(), subject }),
            ..record
        })
    }

    /// The record on a resource, if it is genuine. It may still be signed for the name that the entry had.
    pub fn record_of(&self, identity: &Identity) -> Option<Record> {
        let text = annotations::get(&identity.metadata, RECORD)?;
        let under = |entry: String| {
            let subject = subject_of(identity.kind, identity.namespace(), identity.name(), &entry);
            self.inherit(identity, subject, &entry, text)
        };
        self.verify(identity, text)
            .or_else(|| under(identity.former_target()?.entry))
            .or_else(|| under(Record::unverified(text)?.renamed?.to))
    }

    /// The UUID and the names under which a resource's entry may be.
    pub fn possible_ids(&self, identity: &Identity) -> Vec<String> {
        let uuid = self.record_of(identity).and_then(|record| record.uuid);
        let former = identity.former_target().map(|former| former.entry);
        uuid.into_iter().chain([identity.target.entry.clone()]).chain(former).collect()
    }

    /// What the list of owners has for an entry that is this resource's.
    pub fn owner_signature(&self, identity: &Identity, uuid: &str, created: bool) -> String {
        format!("{:.DIGITS$}", self.mac("owner", &subject(identity), &format!("{uuid} {created}")))
    }

    /// The record that a resource had for an entry, if `signature` is its own.
    pub fn recover(&self, identity: &Identity, uuid: &str, signature: &str) -> Option<Record> {
        let created =
            [true, false].into_iter().find(|created| self.owner_signature(identity, uuid, *created) == signature)?;
        Some(Record {
            uuid: Some(uuid.to_owned()),
            created,
            recovered: identity.kind == Kind::Person,
            ..Record::default()
        })
    }

    /// A text that shows whether a value has changed, and is no help in guessing it.
    pub fn fingerprint(&self, identity: &Identity, record: &Record, value: &str) -> String {
        let earlier = record.renamed.as_ref().and_then(|rename| rename.subject.clone());
        format!("{:.32}", self.mac("value", &earlier.unwrap_or_else(|| subject(identity)), value))
    }

    fn mac(&self, purpose: &str, subject: &str, text: &str) -> String {
        keyed_digest(self.0.expose_secret().as_bytes(), [purpose, subject, text])
    }
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::IdentityStatus;
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        identity::testing::resource,
        testing::released::{file, object, read_whole},
    };

    fn identity(kind: Kind, namespace: &str, name: &str, entry: &str) -> Identity {
        let object = json!({"metadata": {"namespace": namespace, "name": name}, "spec": {"kanidmName": entry}});
        Identity::new(kind, serde_json::from_value(object).unwrap())
    }

    #[test]
    fn a_record_holds_only_unchanged_for_its_own_resource_and_domain() {
        let key = RecordKey("key".into());
        let own = identity(Kind::Person, "apps", "ada", "ada");
        let record = Record { uuid: Some("1".to_owned()), ..Record::default() };
        let text = key.sign(&own, &record);
        assert_eq!(key.verify(&own, &text), Some(record));

        assert_eq!(key.verify(&own, &text.replace("false", "true")), None);
        assert_eq!(RecordKey("other".into()).verify(&own, &text), None);
        for other in [
            identity(Kind::Group, "apps", "ada", "ada"),
            identity(Kind::Person, "other", "ada", "ada"),
            identity(Kind::Person, "apps", "other", "ada"),
            identity(Kind::Person, "apps", "ada", "other"),
        ] {
            assert_eq!(key.verify(&other, &text), None, "{other}");
        }
    }

    #[test]
    fn a_record_and_its_fingerprints_follow_a_rename_and_its_revert_and_no_other_change_of_name() {
        let key = RecordKey("key".into());
        let group = |spec: Value, record: &str| {
            resource(Kind::Group, &json!({"metadata": {"annotations": {RECORD: record}}, "spec": spec}))
        };
        let first = group(json!({}), "");
        let record = Record { uuid: Some("1".to_owned()), ..Record::default() };
        let text = key.sign(&first, &record);
        assert_eq!(key.record_of(&group(json!({"kanidmName": "eve"}), &text)), None);
        assert_eq!(key.record_of(&group(json!({"kanidmName": "eve", "renamedFrom": "bob"}), &text)), None);

        let renamed = group(json!({"kanidmName": "eve", "renamedFrom": "Ada"}), &text);
        let carried = key.record_of(&renamed).unwrap();
        let reverted = group(json!({}), &key.sign(&renamed, &carried));
        let back = key.record_of(&reverted).unwrap();
        for (identity, later) in [(&renamed, &carried), (&reverted, &back)] {
            assert_eq!(later.uuid, record.uuid);
            assert_eq!(key.fingerprint(identity, later, "password"), key.fingerprint(&first, &record, "password"));
        }
    }

    #[test]
    fn an_owners_signature_holds_only_for_its_own_resource_and_entry() {
        let key = RecordKey("key".into());
        let own = identity(Kind::Group, "apps", "team", "team");
        for created in [true, false] {
            let signature = key.owner_signature(&own, "1", created);
            assert_eq!(
                key.recover(&own, "1", &signature),
                Some(Record { uuid: Some("1".into()), created, ..Record::default() })
            );
            assert_eq!(key.recover(&own, "2", &signature), None);
            assert_eq!(key.recover(&identity(Kind::Group, "other", "team", "team"), "1", &signature), None);
        }
    }

    /// Users have these stored, so no release may sign differently.
    #[test]
    fn the_format_is_fixed() {
        let text =
            r#"{"created":true,"uid":"2","uuid":"1"} b5b7ae10336f18000ed16c7dcd9f15035cab3e74d3ba7930dbf65b0c09fcae36"#;
        assert!(RecordKey("key".into()).verify(&identity(Kind::Person, "apps", "ada", "ada"), text).unwrap().created);
    }

    #[test]
    fn the_identities_of_release_0_1_still_own_their_entries() {
        let key = RecordKey(file("record-key.txt").trim().into());
        for kind in Kind::ALL {
            let identity = Identity::new(kind, object(kind.name(), ""));
            let record = key.record_of(&identity).unwrap();
            let status: IdentityStatus = read_whole(&object::<Value>(kind.name(), "")["status"].to_string());
            assert!(identity.spec.is_ok() && record.created && status.ready, "{identity}");
            assert_eq!(record.uuid, status.uuid);
        }
    }
}
