//! The children of a schedule, and the Jobs that they run. No I/O.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kaniward_api::{
    Kanidm,
    kanidm::address,
    layout::AGENT_PORT,
    names::task_object,
    repository::{RepositorySpec, ScheduleSpec},
    schedule::{CronJobSchedule, time_zone},
    task::{Pruning, Reason, Work, Writer},
};
use serde_json::{Value, json};

use crate::{
    kanidm::{jobs::Series, observe::target::writer, render::repository},
    runtime::Settings,
};

pub const BACKUP: &str = "backup";
pub const DRILL: &str = "drill";
pub const RESPONDER: &str = "responder";

/// A run that was missed, while the cluster was down or the last one took long, is made up for within this time.
/// Without a limit, a CronJob that has missed a hundred runs warns of each further one.
const STARTING_DEADLINE_SECONDS: i64 = 6 * 60 * 60;

/// The spec of one child, under its task.
pub type Child = (&'static str, Value);

pub struct Renderer<'a> {
    settings: &'a Settings,
    owner: &'a OwnerReference,
    spec: &'a ScheduleSpec,
    repository: &'a RepositorySpec,
    kanidm: &'a Kanidm,
    writer: Writer,
}

impl<'a> Renderer<'a> {
    pub fn new(
        settings: &'a Settings,
        owner: &'a OwnerReference,
        spec: &'a ScheduleSpec,
        repository: &'a RepositorySpec,
        kanidm: &'a Kanidm,
        domain_uuid: String,
    ) -> Self {
        let writer = writer(kanidm, domain_uuid, Reason::Scheduled(owner.name.clone()));
        Self { settings, owner, spec, repository, kanidm, writer }
    }

    /// The agents of the servers that take writes. The preferred writer comes last, since a backup would stall it.
    fn servers(&self) -> Vec<String> {
        let names = self.kanidm.names();
        let mut groups: Vec<_> = self.kanidm.spec.replica_groups.iter().collect();
        let is_any_writable = groups.iter().any(|group| !group.is_read_only() && group.replicas > 0);
        groups.retain(|group| !group.is_read_only() || !is_any_writable);
        groups.sort_by_key(|group| !group.is_primary());
        let pods = groups.iter().flat_map(|group| (0..group.replicas).map(|ordinal| names.pod(&group.name, ordinal)));
        let suffix = format!("{}.{}.svc.{}", names.peer_service(), self.writer.namespace, self.settings.cluster_domain);
        pods.rev().map(|pod| address(&format!("{pod}.{suffix}"), AGENT_PORT.into())).collect()
    }

    fn job(&self, work: &Work) -> Value {
        repository::job(self.settings, self.repository, Some(self.kanidm), work)
    }

    pub fn backup_job(&self) -> Value {
        // `spec.backup` rotates the same files, and has the last word on how many stay.
        let local_versions = self.spec.local_versions.filter(|_| self.kanidm.spec.backup.is_none());
        self.job(&Work::BackUp {
            writer: self.writer.clone(),
            servers: self.servers(),
            local_versions: local_versions.and_then(|count| count.try_into().ok()).unwrap_or(0),
            pruning: Pruning {
                retention: self.spec.retention.clone().unwrap_or_default(),
                time_zone: self.spec.time_zone.clone(),
            },
        })
    }

    pub fn drill_job(&self) -> Value {
        self.job(&Work::Drill { writer: self.writer.clone(), servers: self.servers() })
    }

    pub fn cron_job(&self, task: &'static str, schedule: &str, job: &Value, series: &Series) -> Child {
        let (schedule, second) =
            CronJobSchedule::parse(schedule).map(|parsed| (parsed.text, parsed.second)).unwrap_or_default();
        let jitter = self.spec.jitter_seconds.unwrap_or(0);
        let mut job = job.clone();
        job["activeDeadlineSeconds"] = json!(job["activeDeadlineSeconds"].as_i64().map(|deadline| deadline + jitter));
        if let Value::Array(arguments) = &mut job["template"]["spec"]["containers"][0]["args"] {
            arguments.extend([json!(format!("--delay-seconds={second}")), json!(format!("--jitter-seconds={jitter}"))]);
        }
        // Kubernetes takes a zone only in the database's own spelling.
        let zone = time_zone(self.spec.time_zone.as_deref());
        let spec = json!({
            "schedule": schedule,
            "timeZone": zone.as_ref().and_then(|zone| zone.iana_name()).unwrap_or("UTC"),
            "suspend": self.spec.is_suspended(),
            "concurrencyPolicy": "Forbid",
            "startingDeadlineSeconds": STARTING_DEADLINE_SECONDS,
            "jobTemplate": {"metadata": series.job_metadata(), "spec": job},
        });
        (task, spec)
    }

    pub fn responder(&self) -> Child {
        let mut template = repository::pod_template(
            self.settings,
            self.repository,
            Some(self.kanidm),
            &Work::Answer(self.writer.clone()),
        );
        let label = json!({"kaniop.rs/responder": task_object(&self.owner.name, RESPONDER)});
        json_patch::merge(&mut template, &json!({"metadata": {"labels": label}}));
        (
            RESPONDER,
            json!({"replicas": 1, "revisionHistoryLimit": 1, "selector": {"matchLabels": label}, "template": template}),
        )
    }
}
