//! What Kaniop leaves in a cluster, and the names that its migration of the person CRD shares with ours.

use k8s_openapi::{
    api::core::v1::{Pod, PodSpec},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};

/// The plural of the person CRD up to Kaniop 0.10.2.
pub const LEGACY_PLURAL: &str = "kanidmpersonsaccounts";
/// That CRD.
pub const LEGACY_CRD: &str = "kanidmpersonsaccounts.kaniop.rs";
/// The one that replaces it. While either is established, the other cannot be.
pub const CORRECTED_CRD: &str = "kanidmpersonaccounts.kaniop.rs";
/// The label on the migration's marker and backups, and its value.
pub const MIGRATION_LABEL: (&str, &str) = ("kaniop.rs/migration", "person-plural-v1");
/// The key of a person in its backup.
pub const BACKUP_KEY: &str = "object.json";
/// On a person's backup: Kaniop never made an entry for this person, so an entry of that name belongs to someone else.
pub const UNMANAGED: &str = "kaniop.rs/migration-unmanaged";
/// Selects the pods of a Kaniop operator.
pub const OPERATOR_PODS: &str = "app.kubernetes.io/name=kaniop,app.kubernetes.io/component=operator";
/// Selects Kaniop's Jobs.
pub const JOBS: &str = "app.kubernetes.io/managed-by=kaniop,kaniop.rs/operation";
/// What the names of those start with that work on a bucket.
pub const BUCKET_JOB_PREFIX: &str = "kaniop-backup-";
/// The decrypted backup that Kaniop leaves beside the database after a restore from a bucket.
pub const RESTORE_PAYLOAD: &str = "source-payload.json.gz";
/// On a Kanidm: Kaniop is restoring it, or failed to.
pub const RESTORE_IN_PROGRESS: &str = "kanidm.kaniop.rs/restore-in-progress";

/// A selector for [`MIGRATION_LABEL`].
pub fn migration_selector() -> String {
    format!("{}={}", MIGRATION_LABEL.0, MIGRATION_LABEL.1)
}

/// The Secret with a person's backup, from the SHA-256 of its `namespace/name` in hex.
pub fn backup_name(sha256: &str) -> String {
    format!("kaniop-person-backup-{sha256:.20}")
}

/// Whether the API server serves a CRD's objects.
pub fn is_established(crd: &CustomResourceDefinition) -> bool {
    let mut conditions = crd.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Established" && condition.status == "True")
}

/// Whether a pod is Kaniward's. This goes by its arguments, because names and labels can be overridden to match
/// Kaniop's.
pub fn is_kaniward(pod: Option<&PodSpec>) -> bool {
    let containers = pod.iter().flat_map(|pod| &pod.containers);
    let mut arguments = containers.flat_map(|container| container.args.iter().flatten());
    arguments.any(|argument| argument.starts_with("--agent-image") || argument.starts_with("--operator-deployment"))
}

/// Whether a pod with Kaniop's labels is Kaniop, and may act.
pub fn is_live_operator(pod: &Pod) -> bool {
    !crate::pods::has_ended(pod) && !is_kaniward(pod.spec.as_ref())
}
