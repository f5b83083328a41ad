//! A record is Ready once a Job has read its backup. Deleting one erases nothing, unlike under Kaniop.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kaniward_api::{
    Finding,
    backup::KanidmBackup,
    decode,
    repository::{RECORD_FINALIZER, RecordPhase, RecordSpec, RecordStatus, is_record},
    rules::check_record,
    task::{TaskResult, Work},
};
use kube::{ResourceExt, api::ApiResource};
use serde_json::json;

use crate::{
    kanidm::{observe::repository, render},
    polling::{Kind, Pass, Report, WAITING},
    runtime::{Error, backoff::Backoff, conditions::Blocker, finalizers, kube::Mode},
};

const RETRY: Backoff = Backoff { first: Duration::from_secs(30), factor: 4, max: Duration::from_hours(1) };
const JOB_TTL_SECONDS: i64 = 60 * 60;

pub struct Records;

impl Kind for Records {
    const CONTROLLER: &str = "kanidm-backup-record";
    type Status = RecordStatus;

    fn resource() -> ApiResource {
        ApiResource::erase::<KanidmBackup>(&())
    }

    async fn reconcile(pass: &Pass<'_, RecordStatus>) -> Result<Option<Report<RecordStatus>>, Error> {
        let metadata = &pass.object.metadata;
        // It means that Kaniop erases the backup with the record, which must not happen if that is started by mistake.
        if (pass.is_terminating() || !pass.is_paused) && finalizers::has(metadata, RECORD_FINALIZER) {
            let api = pass.context.kube.untyped(pass.namespace(), &Self::resource());
            api.patch(&pass.object.name_any(), &finalizers::removing(metadata, RECORD_FINALIZER), Mode::Real).await?;
        }
        let is_open = pass.stored.phase == RecordPhase::Discovering && !pass.is_terminating() && !pass.is_paused;
        if !is_record(&pass.object.data["spec"]) || !is_open {
            return Ok(None);
        }
        let (mut status, blocker) = match verify(pass).await? {
            Ok(result) => found(result),
            Err(blocker) => (RecordStatus::default(), Some(blocker)),
        };
        let mut conditions = pass.conditions(&pass.stored.conditions);
        conditions.good("Ready", blocker.as_ref(), "ReadBack", "The backup has been read from the bucket");
        status.conditions = conditions.list;
        status.observed_generation = metadata.generation;
        Ok(Some(Report { status, last_activity: None, readings: vec![] }))
    }
}

async fn verify(pass: &Pass<'_, RecordStatus>) -> Result<Result<TaskResult, Blocker>, Error> {
    let kube = &pass.context.kube;
    let spec = decode::<RecordSpec>(&pass.object.data, "spec").map_err(Finding::from);
    let spec = match spec.and_then(|spec| check_record(&spec).into_iter().next().map_or(Ok(spec), Err)) {
        Ok(spec) => spec,
        Err(finding) => return Ok(Err(Blocker::new("InvalidSpec", finding.to_string()))),
    };
    let repository = match repository::read(kube, pass.namespace(), &spec.repository_ref.name).await? {
        Ok(found) => found.spec,
        Err(blocker) => return Ok(Err(blocker)),
    };
    let mut job = render::repository::job(&pass.context.settings, &repository, None, &Work::Verify(spec.manifest_key));
    job["ttlSecondsAfterFinished"] = json!(JOB_TTL_SECONDS);
    let inputs = json!([job, repository::input_versions(kube, pass.namespace(), &repository).await?]);
    let mut series = pass.series("verify", &inputs).await?;
    if series.is_due(&RETRY, Duration::MAX, pass.now) {
        series.start(kube, &job).await?;
    }
    Ok(match series.last() {
        Some(last) => last.outcome.clone().map_err(|cause| Blocker::new("ValidationFailed", cause)),
        None => Err(Blocker::new(WAITING, "The backup is being read")),
    })
}

fn found(result: TaskResult) -> (RecordStatus, Option<Blocker>) {
    let Some(backup) = result.stored else {
        let damage = Blocker::new("BackupDamaged", format!("The backup cannot be used: {}", result.damaged.join("; ")));
        return (RecordStatus { phase: RecordPhase::Invalid, ..RecordStatus::default() }, Some(damage));
    };
    let status = RecordStatus {
        phase: RecordPhase::Ready,
        consistency: Some(backup.consistency),
        reason: Some(backup.reason),
        kanidm_version: Some(result.contents.kanidm_version),
        size_bytes: Some(result.contents.size as u64),
        payload_sha256: Some(result.contents.checksum),
        created_at: Some(Time(backup.created_at)),
        ..RecordStatus::default()
    };
    (status, None)
}
