//! KanidmBackupSchedule: when a Kanidm is backed up to a repository, and how long the backups stay.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::Named;

/// What to back up, where to and when.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "kaniop.rs",
    version = "v1alpha1",
    kind = "KanidmBackupSchedule",
    shortname = "kbs",
    category = "kaniop",
    namespaced,
    status = "ScheduleStatus",
    doc = "Regular backups of a Kanidm to a repository. Deleting this resource erases none of them.",
    attr = "allow(missing_docs)",
    printcolumn = r#"{"name": "Kanidm", "type": "string", "jsonPath": ".spec.kanidmRef.name"}"#,
    printcolumn = r#"{"name": "Schedule", "type": "string", "jsonPath": ".spec.schedule"}"#,
    printcolumn = r#"{"name": "Suspended", "type": "boolean", "jsonPath": ".spec.suspend"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name": "Last backup", "type": "date", "jsonPath": ".status.lastSuccessfulBackupTime"}"#,
    printcolumn = r#"{"name": "Last drill", "type": "date", "jsonPath": ".status.lastSuccessfulDrillTime"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleSpec {
    /// The Kanidm, in this namespace.
    pub kanidm_ref: Named,
    /// The KanidmBackupRepository, in this namespace.
    pub repository_ref: Named,
    /// When to back up: cron with 5 fields, 6 with seconds or 7 with a year too, or @hourly, @daily or @weekly.
    pub schedule: String,
    /// The zone of the schedules and of retention's days, such as Europe/Oslo. The default is UTC.
    pub time_zone: Option<String>,
    /// Each scheduled backup starts up to this much later, at random. The default is 0.
    pub jitter_seconds: Option<i64>,
    /// Make no backup or drill, and prune nothing.
    pub suspend: Option<bool>,
    /// A backup is not started while the last scheduled one runs.
    pub concurrency_policy: Option<ConcurrencyPolicy>,
    /// How many unencrypted copies to keep in /data/backups of the server as well. The default is none.
    pub local_versions: Option<i64>,
    /// Which backups stay. Without it, its defaults still prune.
    pub retention: Option<Retention>,
    /// The regular proof that the newest backup restores.
    pub drill: Option<Drill>,
}

/// What happens when a backup is due while the last one runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[allow(missing_docs)]
pub enum ConcurrencyPolicy {
    Forbid,
}

/// Which backups stay. One does if any of these rules keeps it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    /// This many of the newest. The default is 8.
    pub keep_last: Option<i32>,
    /// The newest of each of this many days that have one. The default is 7.
    pub daily: Option<i32>,
    /// The same for weeks. The default is 4.
    pub weekly: Option<i32>,
    /// The same for months. The default is 12.
    pub monthly: Option<i32>,
    /// All that are younger than this, such as 36h or 2d. The default is 24h.
    pub min_age: Option<String>,
}

/// The regular proof that the newest backup restores.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drill {
    /// When, in the same form as the backups' schedule. The default is @weekly.
    pub schedule: Option<String>,
    /// Run no drill.
    pub suspend: Option<bool>,
}

/// How the backups and the drills have gone.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScheduleStatus {
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
    /// Ready, DrillPassed, Pruned and Suspended.
    pub conditions: Vec<Condition>,
    /// When the newest backup was made that has been read back from the bucket.
    pub last_successful_backup_time: Option<Time>,
    /// Its id.
    pub last_backup_id: Option<String>,
    /// When a drill last passed.
    pub last_successful_drill_time: Option<Time>,
    /// The id of the backup that it restored.
    pub last_drilled_backup_id: Option<String>,
}

impl ScheduleSpec {
    /// Whether nothing is to run.
    pub fn is_suspended(&self) -> bool {
        self.suspend == Some(true)
    }

    /// When drills run, unless they are suspended on their own.
    pub fn drill_schedule(&self) -> Option<&str> {
        let drill = self.drill.as_ref();
        let schedule = drill.and_then(|drill| drill.schedule.as_deref()).unwrap_or("@weekly");
        drill.is_none_or(|drill| drill.suspend != Some(true)).then_some(schedule)
    }
}
