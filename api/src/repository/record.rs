//! KanidmBackup as Kaniop has it: the record of a backup that is in a repository.
//!
//! It shares its CRD with the request in [`crate::backup`]. Both versions of that CRD have the fields of both, since the
//! API server converts by changing `apiVersion` alone. So an object's fields say which of the two it is.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::backup::{Named, RestoreTarget};

/// Kaniop's finalizer on a record. Kaniward only ever removes it.
pub const RECORD_FINALIZER: &str = "kanidmbackups.kaniop.rs/finalizer";

/// Whether the KanidmBackup with this spec is a record.
pub fn is_record(spec: &Value) -> bool {
    spec["targetRef"].is_null() && ["backupId", "kanidmRef", "manifestKey"].iter().any(|field| !spec[field].is_null())
}

/// A backup that is in a repository. It cannot be changed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1alpha1",
    kind = "KanidmBackup",
    root = "BackupRecord",
    shortname = "kb",
    namespaced,
    status = "RecordStatus",
    doc = "The record of a backup in a repository. Deleting this resource erases nothing.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Kanidm", "type": "string", "jsonPath": ".spec.kanidmRef.name"}"#,
    printcolumn = r#"{"name": "Backup Date", "type": "string", "jsonPath": ".status.createdAt"}"#,
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".status.kanidmVersion"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Consistency", "type": "string", "jsonPath": ".status.consistency"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RecordSpec {
    /// For a record: the id of the backup.
    pub backup_id: String,
    /// For a record: the Kanidm that it was made of.
    pub kanidm_ref: RestoreTarget,
    /// The KanidmBackupRepository that has it.
    pub repository_ref: Named,
    /// For a record: the whole key of its manifest.json.
    pub manifest_key: String,
}

/// What is known of a recorded backup. `Deleting` and `Deleted` are only ever Kaniop's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs)]
pub enum RecordPhase {
    #[default]
    Discovering,
    Ready,
    Deleting,
    Deleted,
    Invalid,
}

/// What the backup's manifest says.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RecordStatus {
    /// Ready once the backup has been read from the bucket.
    pub phase: RecordPhase,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready.
    pub conditions: Vec<Condition>,
    /// For a record: whether the server was running.
    pub consistency: Option<String>,
    /// For a record: why the backup was made.
    pub reason: Option<String>,
    /// The version of Kanidm that made it.
    pub kanidm_version: Option<String>,
    /// For a record: the digest of Kanidm's image, if that is known.
    pub image_digest: Option<String>,
    /// For a record: the file's size before encryption.
    pub size_bytes: Option<u64>,
    /// For a record: its SHA-256 before encryption.
    pub payload_sha256: Option<String>,
    /// For a record: when the backup was made.
    pub created_at: Option<Time>,
}
