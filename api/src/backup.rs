//! The two kinds that each do one thing once: KanidmBackup and KanidmRestore.
//!
//! Doc comments on fields are what `kubectl explain` shows, up to about 200 characters.

use k8s_openapi::{
    api::core::v1::PersistentVolumeClaimSpec,
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
};
use kube::{
    CustomResource,
    core::{ApiResource, GroupVersionKind, ObjectMeta},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::annotations;

/// The label that Velero puts on what it brings back.
pub const VELERO_LABEL: &str = "velero.io/restore-name";
/// The finalizer that keeps a deleted restore until what it began is finished or withdrawn.
pub const RESTORE_FINALIZER: &str = "kanidmrestores.kaniop.rs/finalizer";
/// As the name of a data source: the newest ready snapshot that Kaniward took of this Kanidm.
pub const LATEST: &str = "$(latest)";
/// The API group of snapshots.
pub const SNAPSHOT_GROUP: &str = "snapshot.storage.k8s.io";
/// Their kind.
pub const SNAPSHOT_KIND: &str = "VolumeSnapshot";

/// VolumeSnapshots, whose CRD may be absent.
pub fn snapshots() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(SNAPSHOT_GROUP, "v1", SNAPSHOT_KIND))
}

/// What to export, and where to. It cannot be changed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1beta1",
    kind = "KanidmBackup",
    shortname = "idmbackup",
    category = "kaniop",
    namespaced,
    status = "OperationStatus",
    doc = "One export of a Kanidm to a repository or a claim, proven by a trial restore.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".spec.targetRef.name"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Entries", "type": "integer", "jsonPath": ".status.entryCount"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct BackupSpec {
    /// The Kanidm, in this namespace.
    pub target_ref: Named,
    /// With ldif, persons, groups and service accounts are also written as LDIF, without credentials.
    pub format: Option<Format>,
    /// The KanidmBackupRepository to write to, in place of a claim. For a record, the one that has the backup.
    pub repository_ref: Option<Named>,
    /// An existing claim to write to. The default is a new one, named after this resource, which outlives it.
    pub claim_name: Option<String>,
    /// The spec of that new claim. The default is that of the Kanidm's own claims.
    pub volume_claim_spec: Option<PersistentVolumeClaimSpec>,
    /// Export from a clone made with this snapshot class, rather than from a running server.
    pub volume_snapshot_class_name: Option<String>,
    /// How long each phase may take. Without it, a phase fails only after 900 s in which nothing was at work.
    pub timeout_seconds: Option<i64>,
}

/// An object in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Named {
    /// Its name.
    pub name: String,
}

/// What a backup writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Format {
    Json,
    Ldif,
}

/// What to restore, and where to. It cannot be changed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1beta1",
    kind = "KanidmRestore",
    shortname = "idmrestore",
    category = "kaniop",
    namespaced,
    status = "OperationStatus",
    doc = "One replacement of a Kanidm's data with that of a backup.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".spec.targetRef.name"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct RestoreSpec {
    /// The Kanidm, in this namespace.
    pub target_ref: RestoreTarget,
    /// The backup. Set exactly one.
    pub source: Source,
    /// If set, it must be the target's image, which is always the one that is used.
    pub restore_image: Option<String>,
    /// Where the current data is saved first. The default is /data/backups of a server.
    pub safety_backup: Option<SafetyBackup>,
    /// Leave the target as it is, and make a VolumeSnapshot that new clusters can start from.
    pub to_snapshot: Option<ToSnapshot>,
    /// How long each phase may take. Without it, a phase fails only after 900 s in which nothing was at work.
    pub timeout_seconds: Option<i64>,
}

/// One particular Kanidm.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct RestoreTarget {
    /// Its name.
    pub name: String,
    /// Its metadata.uid, so that a restore left in Git or in a cluster backup never hits a successor.
    pub uid: String,
}

/// Where a backup is.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// A file in /data/backups of one of the target's servers.
    pub local: Option<LocalFile>,
    /// A KanidmBackup.
    pub backup: Option<Named>,
    /// A file on a claim.
    pub claim: Option<ClaimFile>,
    /// A KanidmBackup, as Kaniop calls this field.
    pub backup_ref: Option<Named>,
    /// A backup in a KanidmBackupRepository.
    pub repository: Option<RepositorySource>,
}

impl Source {
    /// The KanidmBackup that it names, under either name of the field.
    pub fn named_backup(&self) -> Option<&Named> {
        self.backup.as_ref().or(self.backup_ref.as_ref())
    }
}

/// A backup in a repository. Set exactly one of backupId and before.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepositorySource {
    /// The KanidmBackupRepository, in this namespace.
    pub name: String,
    /// The backup with this id.
    pub backup_id: Option<String>,
    /// The newest backup of the target's domain from before this time, such as 2026-03-14T09:00:00Z.
    pub before: Option<String>,
}

/// Where the current data is saved before a restore.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SafetyBackup {
    /// A KanidmBackupRepository.
    pub repository_ref: Option<Named>,
    /// Make no backup. It needs the two break-glass annotations.
    pub skip: Option<bool>,
}

/// A file in a server's backup folder.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalFile {
    /// Its name, without a folder.
    pub file_name: String,
}

/// A file on a claim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimFile {
    /// The claim, in this namespace.
    pub name: String,
    /// The path from the root of its volume.
    pub file_name: String,
}

/// A VolumeSnapshot to make. It outlives the restore.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ToSnapshot {
    /// Its name. The default is that of this resource.
    pub name: Option<String>,
    /// Its class. The default is the cluster's.
    pub volume_snapshot_class_name: Option<String>,
}

/// How far a backup or a restore has come. The last two are final.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs)]
pub enum Phase {
    #[default]
    Pending,
    Validating,
    Snapshotting,
    Exporting,
    // Only Kaniop writes these two. Like this one, they come before the data is touched.
    #[serde(alias = "SafetyBackup", alias = "PreparingSource")]
    Quiescing,
    RestoringPrimary,
    Verifying,
    RebuildingReplicas,
    Resuming,
    Completed,
    Failed,
}

impl Phase {
    /// Whether nothing more will happen.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed)
    }
}

/// How far it has come.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OperationStatus {
    /// The step that it is at.
    pub phase: Phase,
    /// When that began.
    pub phase_since: Option<Time>,
    /// When a Job or a server was last seen at work on it, to within a minute.
    pub progress_time: Option<Time>,
    /// What it is waiting for, or how it ended.
    pub message: String,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// The uid of the Kanidm.
    pub observed_target_uid: Option<String>,
    /// Ready, Progressing and Failed.
    pub conditions: Vec<Condition>,
    /// The server that is read from, or restored first.
    pub pod_name: Option<String>,
    /// The claim that has the file.
    pub claim_name: Option<String>,
    /// The backup file.
    pub file: Option<String>,
    /// The KanidmBackupRepository that has the backup.
    pub repository_name: Option<String>,
    /// The backup's id there.
    pub backup_id: Option<String>,
    /// The LDIF file beside it.
    pub ldif_file: Option<String>,
    /// What is in the backup file.
    #[serde(flatten)]
    pub contents: Contents,
    /// The VolumeSnapshot that was made.
    pub snapshot_name: Option<String>,
    /// The Job that proves the file restorable.
    pub verify_job_name: Option<String>,
    /// The Job that restores it, for a snapshot. A server's agent does that itself.
    pub restore_job_name: Option<String>,
    /// The file in /data/backups with the data from before the restore.
    pub safety_backup: Option<String>,
    /// The id of the backup of that data, if it went to a repository.
    pub safety_backup_id: Option<String>,
    /// Whether the servers were told to stop for it.
    pub database_mutation_started: Option<bool>,
    /// Whether the other servers have been refilled.
    pub replicas_cleared: Option<bool>,
    /// What is wrong with the data in the file, and the cure. It restores all the same.
    pub warnings: Option<Vec<String>>,
}

/// What is noted on a backup or a restore when it starts. Unlike its status, this comes back with it from a cluster
/// backup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Run {
    /// The uid of the resource that ran.
    pub uid: String,
    /// What a backup wrote, once it has completed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export: Option<Export>,
}

impl Run {
    /// Reads the annotation on a resource. One that does not decode still counts, as it shows that something ran.
    pub fn of(meta: &ObjectMeta) -> Option<Self> {
        annotations::get(meta, annotations::RUN).map(|json| serde_json::from_str(json).unwrap_or_default())
    }
}

/// The files of a completed backup.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Export {
    /// The claim that has them.
    pub claim_name: String,
    /// The backup file.
    pub file: String,
    /// The LDIF file beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ldif_file: Option<String>,
    /// The backup's id, if it went to a repository instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup_id: Option<String>,
    /// What is in the backup file.
    pub contents: Contents,
}

/// Whether a backup or a restore is a copy of an earlier one, as a cluster backup brings back. A copy never runs.
pub fn is_copy(meta: &ObjectMeta) -> bool {
    let is_from_velero = meta.labels.as_ref().is_some_and(|labels| labels.contains_key(VELERO_LABEL));
    is_from_velero || Run::of(meta).is_some_and(|run| Some(&run.uid) != meta.uid.as_ref())
}

/// What is in a backup file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Contents {
    /// The file's size in bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub size: usize,
    /// Its SHA-256, in hex.
    #[serde(skip_serializing_if = "is_default")]
    pub checksum: String,
    /// The minor version of Kanidm that wrote it, and the only one that can restore it.
    #[serde(skip_serializing_if = "is_default")]
    pub kanidm_version: String,
    /// The identity of its domain.
    #[serde(skip_serializing_if = "is_default")]
    pub domain_uuid: String,
    /// How many entries it has, built-in and deleted ones included.
    #[serde(skip_serializing_if = "is_default")]
    pub entry_count: usize,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
