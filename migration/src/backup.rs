//! One Secret for each person, in the form that Kaniop's own migration uses.

use std::{collections::BTreeMap, fmt::Write};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kaniward_api::{
    decode,
    identity::IdentityStatus,
    kaniop::{BACKUP_KEY, MIGRATION_LABEL, UNMANAGED, backup_name, migration_selector},
};
use kaniward_certs::sha256;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, Preconditions},
};
use serde_json::{Value, json};

use crate::{
    Error, Migration,
    cluster::{call, delete_if_present, for_each, list, post_params},
};

/// Beyond this, indentation could push a backup past a Secret's 1 MiB.
const INDENT_UP_TO: usize = 100 << 10;

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PersonKey {
    pub namespace: String,
    pub name: String,
}

pub type Backups = BTreeMap<PersonKey, Backup>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backup {
    pub object: Value,
    pub checksum: String,
    /// Kaniop's own migration has already restored this person. If the person is absent now, someone deleted it on
    /// purpose.
    pub was_restored: bool,
    /// Kaniop had an entry for it.
    was_managed: bool,
}

/// The backups that persons should have. One that is being deleted must not come back.
pub fn of_all(persons: &[DynamicObject]) -> Backups {
    persons
        .iter()
        .filter(|person| person.metadata.deletion_timestamp.is_none())
        .map(Backup::of)
        .map(|backup| (backup.key(), backup))
        .collect()
}

pub fn set_checksum(backups: &Backups) -> String {
    let lines = backups
        .iter()
        .map(|(PersonKey { namespace, name }, backup)| format!("{namespace}/{name}/{}\n", backup.checksum));
    sha256(lines.collect::<Vec<_>>().concat().as_bytes())
}

impl Backup {
    pub fn of(person: &DynamicObject) -> Self {
        const DROPPED: &str = "finalizers uid resourceVersion generation creationTimestamp managedFields selfLink \
                               deletionTimestamp deletionGracePeriodSeconds";
        let was_managed = decode::<IdentityStatus>(&person.data, "status").is_ok_and(|status| status.has_entry());
        let mut object = json!(person);
        object.as_object_mut().map(|fields| fields.remove("status"));
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|key, _| !DROPPED.split(' ').any(|dropped| dropped == key));
        }
        Self { checksum: sha256(canonical(&object).as_bytes()), object, was_restored: false, was_managed }
    }

    pub fn key(&self) -> PersonKey {
        let text = |field: &str| self.object["metadata"][field].as_str().unwrap_or_default().to_owned();
        PersonKey { namespace: text("namespace"), name: text("name") }
    }

    pub fn source(&self) -> String {
        let PersonKey { namespace, name } = self.key();
        format!("{namespace}/{name}")
    }

    pub fn secret_name(&self) -> String {
        backup_name(&sha256(self.source().as_bytes()))
    }

    /// Reads a backup from its Secret. The checksum must match, and so must the Secret's name, which rules out a second
    /// copy.
    pub fn read(secret: &Secret) -> Result<Self, String> {
        let bytes = |key: &str| {
            secret.data.as_ref().and_then(|data| data.get(key)).map(|value| &value.0[..]).unwrap_or_default()
        };
        let fault = |what: &str| format!("Secret {}: {what}", secret.name_any());
        let object: Value = serde_json::from_slice(bytes(BACKUP_KEY))
            .map_err(|error| fault(&format!("{BACKUP_KEY} is not JSON: {error}")))?;
        let backup = Self {
            checksum: sha256(canonical(&object).as_bytes()),
            object,
            was_restored: bytes("restored") == b"true",
            was_managed: !secret.annotations().contains_key(UNMANAGED),
        };
        if backup.checksum.as_bytes() != bytes("checksum") {
            Err(fault(&format!("the checksum of {} does not match", backup.source())))
        } else if backup.secret_name() != secret.name_any() {
            Err(fault(&format!("it is a second copy of {}", backup.source())))
        } else {
            Ok(backup)
        }
    }

    fn secret(&self) -> Secret {
        let compact = self.object.to_string();
        let text = if compact.len() > INDENT_UP_TO { compact } else { format!("{:#}", self.object) };
        let data = [(BACKUP_KEY, text), ("checksum", self.checksum.clone())];
        let mut secret = Secret {
            data: Some(data.map(|(key, value)| (key.to_owned(), ByteString(value.into()))).into()),
            ..Secret::default()
        };
        let namespace_hash = format!("{:.20}", sha256(self.key().namespace.as_bytes()));
        secret.metadata.name = Some(self.secret_name());
        secret.labels_mut().insert(MIGRATION_LABEL.0.to_owned(), MIGRATION_LABEL.1.to_owned());
        secret.labels_mut().insert("kaniop.rs/migration-source-namespace-hash".to_owned(), namespace_hash);
        secret.annotations_mut().insert("kaniop.rs/migration-source".to_owned(), self.source());
        secret.annotations_mut().extend((!self.was_managed).then(|| (UNMANAGED.to_owned(), true.to_string())));
        secret
    }
}

/// JSON with sorted keys and no spaces. Its escapes are Kaniop's, which are not serde's.
fn canonical(value: &Value) -> String {
    let quoted = |text: &str| {
        let escaped = text.chars().fold(String::new(), |mut out, c| {
            match c {
                '"' | '\\' | '\n' | '\r' | '\t' => out.extend(c.escape_default()),
                c if c.is_control() => drop(write!(out, "\\u{:04x}", u32::from(c))),
                c => out.push(c),
            }
            out
        });
        format!("\"{escaped}\"")
    };
    match value {
        Value::String(text) => quoted(text),
        Value::Array(items) => format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let sorted: BTreeMap<_, _> = fields.iter().collect();
            format!(
                "{{{}}}",
                sorted
                    .iter()
                    .map(|(key, value)| format!("{}:{}", quoted(key), canonical(value)))
                    .collect::<Vec<_>>()
                    .join(",")
            )
        }
        other => other.to_string(),
    }
}

impl Migration {
    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub(crate) async fn backup_secrets(&self) -> Result<Vec<Secret>, Error> {
        list("the backups", &self.secrets(), &migration_selector()).await
    }

    /// The backups that are whole, and what is wrong with the others.
    pub(crate) async fn backups(&self) -> Result<(Backups, Vec<String>), Error> {
        let mut whole = Backups::new();
        let mut faults = vec![];
        for secret in self.backup_secrets().await? {
            match Backup::read(&secret) {
                Ok(backup) => drop(whole.insert(backup.key(), backup)),
                Err(fault) => faults.push(fault),
            }
        }
        Ok((whole, faults))
    }

    /// Writes each backup that `stored` lacks, and returns the Secrets that are left over.
    ///
    /// `stored` must have been read before the persons were: a write then fails rather than undo a newer one.
    pub(crate) async fn write_backups(&self, stored: Vec<Secret>, wanted: &Backups) -> Result<Vec<Secret>, Error> {
        let mut stored: BTreeMap<_, _> = stored.into_iter().map(|secret| (secret.name_any(), secret)).collect();
        let outdated = wanted.values().filter_map(|backup| match stored.remove(&backup.secret_name()) {
            Some(old) if Backup::read(&old).as_ref() == Ok(backup) => None,
            old => Some((backup, old.and_then(|old| old.metadata.resource_version))),
        });
        let outdated = outdated.collect();
        let api = self.secrets();
        let write = async |(backup, version): (&Backup, Option<String>)| {
            let mut secret = backup.secret();
            let what = format!("back up {}", backup.source());
            secret.metadata.resource_version = version;
            match secret.resource_version() {
                Some(_) => call(&what, api.replace(&secret.name_any(), &post_params(), &secret)).await.map(drop),
                None => call(&what, api.create(&post_params(), &secret)).await.map(drop),
            }
        };
        for_each("backing up", outdated, write).await.map(|()| stored.into_values().collect())
    }

    pub(crate) async fn delete_backups(&self, secrets: Vec<Secret>) -> Result<(), Error> {
        let api = self.secrets();
        let delete = async |secret: Secret| {
            let params = DeleteParams::default()
                .preconditions(Preconditions { uid: None, resource_version: secret.resource_version() });
            delete_if_present("delete a backup", api.delete(&secret.name_any(), &params)).await
        };
        for_each("deleting backups", secrets, delete).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_taken_over_kaniops_form_of_json() {
        let value = json!({"b": [1, true, null], "a": "é\"\\\n\t\u{8}\u{7f}\u{85}'"});
        assert_eq!(canonical(&value), r#"{"a":"é\"\\\n\t\u0008\u007f\u0085'","b":[1,true,null]}"#);
    }

    #[test]
    fn a_damaged_or_copied_backup_is_named() {
        let person = json!({"metadata": {"namespace": "a", "name": "b", "uid": "1"}, "spec": {}, "status": {}});
        let backup = Backup::of(&serde_json::from_value(person).unwrap());
        assert_eq!(backup.object, json!({"metadata": {"namespace": "a", "name": "b"}, "spec": {}}));
        assert_eq!(Backup::read(&backup.secret()).as_ref(), Ok(&backup));

        let mut copy = backup.secret();
        copy.metadata.name = Some("copy".to_owned());
        assert_eq!(Backup::read(&copy).unwrap_err(), "Secret copy: it is a second copy of a/b");
        let damaged = Backup { checksum: String::new(), ..backup }.secret();
        assert!(Backup::read(&damaged).unwrap_err().ends_with("the checksum of a/b does not match"));
    }
}
