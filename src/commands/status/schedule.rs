//! What `status` says of a KanidmBackupSchedule.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kaniward_api::{decode, identity::KanidmKey, repository::ScheduleStatus};
use kube::{ResourceExt, api::DynamicObject};
use serde::Serialize;

use super::summary::Problem;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    pub name: String,
    pub last_backup: Option<Timestamp>,
    pub last_drill: Option<Timestamp>,
    #[serde(skip)]
    conditions: Vec<Condition>,
}

impl Schedule {
    /// Nothing if it is another Kanidm's.
    pub fn new(object: &DynamicObject, of: &KanidmKey) -> Option<Self> {
        let status: ScheduleStatus = decode(&object.data, "status").unwrap_or_default();
        let is_its = object.namespace()? == of.namespace && object.data["spec"]["kanidmRef"]["name"] == of.name;
        is_its.then(|| Self {
            name: object.name_any(),
            last_backup: status.last_successful_backup_time.map(|time| time.0),
            last_drill: status.last_successful_drill_time.map(|time| time.0),
            conditions: status.conditions,
        })
    }

    pub fn problems(&self) -> impl Iterator<Item = Problem> {
        let is_fault =
            |each: &&Condition| ["Ready", "DrillPassed"].contains(&each.type_.as_str()) && each.status == "False";
        self.conditions.iter().filter(is_fault).map(|fault| Problem {
            reason: fault.reason.clone(),
            message: format!("KanidmBackupSchedule {}: {}", self.name, fault.message),
            remedy: None,
        })
    }
}
