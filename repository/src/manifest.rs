//! The manifest of a backup. It is Kaniop's format, with one more key that Kaniop ignores.
#![allow(missing_docs, reason = "the fields are named as in the file, which docs/architecture.md describes")]

use jiff::Timestamp;
use kaniward_api::{
    backup::Contents,
    task::{Reason, StoredBackup, Writer},
};
use serde::{Deserialize, Serialize};

const API_VERSION: &str = "backup.kaniop.rs/v1alpha1";
const KIND: &str = "KanidmBackupManifest";
/// The reason of the backup from before a restore.
pub const RESTORE_SAFETY: &str = "restore-safety";
/// Far more than any manifest needs.
pub const MAX_SIZE: usize = 64 << 10;

/// What a backup is, and how to check and open it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub api_version: String,
    pub kind: String,
    pub backup_id: String,
    pub created_at: Timestamp,
    pub source: Source,
    pub backup: Method,
    pub payload: Payload,
    pub encryption: Option<Encryption>,
    /// Absent if Kaniop wrote the backup.
    pub kaniward: Option<Extension>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The namespace's name, whatever the key says.
    #[serde(rename = "namespaceUid")]
    pub namespace: String,
    pub kanidm_name: String,
    pub kanidm_uid: String,
    pub domain: String,
    /// Kaniop writes the image's tag here, so only the file itself can be trusted on this.
    pub kanidm_version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Method {
    pub mode: String,
    pub consistency: String,
    pub reason: String,
}

/// The size and the digest are those of the file before encryption.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    pub key: String,
    pub size_bytes: u64,
    pub sha256: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Encryption {
    pub transport: String,
    /// The repository's mode.
    pub at_rest: String,
    pub key_id: Option<String>,
    pub client_side: Option<ClientSide>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientSide {
    pub algorithm: String,
    pub wrapped_dek: String,
    pub nonce_salt: String,
    pub chunk_size_bytes: usize,
    pub kek_fingerprint: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Extension {
    pub domain_uuid: String,
    pub entry_count: usize,
    /// The size and the digest of the object, with which it can be checked without a key.
    pub stored_size_bytes: u64,
    pub stored_sha256: String,
    /// The KanidmBackupSchedule that made it, and the only one that prunes it.
    pub schedule: Option<String>,
}

impl Manifest {
    /// The manifest of a new backup, as far as it is known before the file is encrypted.
    pub(crate) fn new(id: String, created_at: Timestamp, writer: &Writer, contents: &Contents) -> Self {
        let (reason, schedule) = match &writer.reason {
            Reason::Manual => ("manual", None),
            Reason::Scheduled(schedule) => ("scheduled", Some(schedule.clone())),
            Reason::RestoreSafety => (RESTORE_SAFETY, None),
        };
        Self {
            api_version: API_VERSION.to_owned(),
            kind: KIND.to_owned(),
            backup_id: id,
            created_at,
            source: Source {
                namespace: writer.namespace.clone(),
                kanidm_name: writer.name.clone(),
                kanidm_uid: writer.uid.clone(),
                domain: writer.domain.clone(),
                kanidm_version: contents.kanidm_version.clone(),
            },
            backup: Method {
                mode: "full".to_owned(),
                consistency: "kanidm-online".to_owned(),
                reason: reason.to_owned(),
            },
            payload: Payload::default(),
            encryption: None,
            kaniward: Some(Extension {
                domain_uuid: contents.domain_uuid.clone(),
                entry_count: contents.entry_count,
                schedule,
                ..Extension::default()
            }),
        }
    }

    pub(crate) fn parse(text: &[u8]) -> Result<Self, String> {
        let manifest: Self = serde_json::from_slice(text)
            .map_err(|error| format!("its manifest is damaged: {:.200}", error.to_string()))?;
        if manifest.api_version != API_VERSION || manifest.kind != KIND {
            return Err(format!("its manifest is a {:.40} of {:.40}", manifest.kind, manifest.api_version));
        }
        Ok(manifest)
    }

    /// What the file must hold. Kaniop notes neither the domain's UUID nor the number of entries, which are then empty.
    pub fn contents(&self) -> Contents {
        let own = self.kaniward.clone().unwrap_or_default();
        Contents {
            size: self.payload.size_bytes.try_into().unwrap_or(usize::MAX),
            checksum: self.payload.sha256.clone(),
            kanidm_version: self.source.kanidm_version.clone(),
            domain_uuid: own.domain_uuid,
            entry_count: own.entry_count,
        }
    }

    /// What a status says of it.
    pub fn summary(&self) -> StoredBackup {
        StoredBackup {
            id: self.backup_id.clone(),
            created_at: self.created_at,
            reason: self.backup.reason.clone(),
            consistency: self.backup.consistency.clone(),
        }
    }
}
