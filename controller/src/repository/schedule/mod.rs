//! The controller of KanidmBackupSchedules.
//!
//! A schedule is two CronJobs, one for backups and one for drills, so that both go on while Kaniward is down. Its third
//! child tells a cluster that is about to start from the same bucket that this one still runs.
//!
//! The controller adds a Job of its own where waiting for the CronJob would leave the bucket without a good backup: at
//! first, after a failure, and after a change such as an upgrade or a restore.

mod children;
mod render;
mod status;

use std::time::Duration;

use kaniward_api::{
    Finding, decode,
    finding::quote,
    repository::{KanidmBackupSchedule, ScheduleSpec, ScheduleStatus},
    rules::check_schedule,
};
use kube::api::ApiResource;
use serde_json::json;

use crate::{
    kanidm::observe::{repository, target::Target},
    polling::{Kind, Pass, Report, WAITING},
    runtime::{Error, backoff::Backoff, conditions::Blocker},
};
use render::{BACKUP, DRILL, Renderer};
use status::Runs;

/// A backup slows a server down, so one that keeps failing is soon tried only twice an hour.
const BACKUP_RETRY: Backoff = Backoff { first: Duration::from_secs(15), factor: 3, max: Duration::from_mins(30) };
const DRILL_RETRY: Backoff = Backoff { first: Duration::from_mins(1), factor: 4, max: Duration::from_hours(12) };

pub struct Schedules;

impl Kind for Schedules {
    const CONTROLLER: &str = "kanidm-backup-schedule";
    type Status = ScheduleStatus;

    fn resource() -> ApiResource {
        ApiResource::erase::<KanidmBackupSchedule>(&())
    }

    async fn reconcile(pass: &Pass<'_, ScheduleStatus>) -> Result<Option<Report<ScheduleStatus>>, Error> {
        if pass.is_terminating() {
            return Ok(None);
        }
        let spec = decode::<ScheduleSpec>(&pass.object.data, "spec").map_err(Finding::from);
        let mut runs = Runs::default();
        let fault = spec.as_ref().map_or_else(
            |finding| Some(finding.clone()),
            |spec| check_schedule(spec).into_iter().find(Finding::is_error),
        );
        let spec = spec.unwrap_or_default();
        // The children of a spec that has become invalid stay, and go on making backups.
        let blocker = match fault {
            Some(finding) => Some(Blocker::new("InvalidSpec", finding.to_string())),
            None => match Box::pin(converge(pass, &spec, &mut runs)).await {
                Err(error @ (Error::Rejected(_) | Error::Precondition(_))) if !error.is_conflict() => {
                    Some(Blocker::new("ReconcileFailed", error.to_string()))
                }
                other => other?,
            },
        };
        let status = status::build(pass.stored, &pass.object.metadata, &spec, &runs, blocker, pass.now);
        let readings = status::readings(&pass.object.metadata, &spec, &status);
        let last_activity = runs.backups.last_activity().max(runs.drills.last_activity());
        Ok(Some(Report { status, last_activity, readings }))
    }
}

/// Applies the children and starts what is due. Returns what keeps backups from being made.
async fn converge(
    pass: &Pass<'_, ScheduleStatus>,
    spec: &ScheduleSpec,
    runs: &mut Runs,
) -> Result<Option<Blocker>, Error> {
    let kube = &pass.context.kube;
    let name = quote(&spec.kanidm_ref.name);
    let stop = async |blocker| children::sync(pass, &[]).await.map(|()| Some(blocker));
    let Some(target) = Target::read(pass.context, pass.namespace(), &spec.kanidm_ref.name).await? else {
        return stop(Blocker::new("KanidmNotFound", format!("Kanidm {name} does not exist"))).await;
    };
    let Some(domain_uuid) = target.pin.uuid.clone() else {
        return stop(Blocker::new(WAITING, format!("Waiting for Kanidm {name} to have data"))).await;
    };
    let repository = match repository::read(kube, pass.namespace(), &spec.repository_ref.name).await? {
        Ok(repository) => repository,
        Err(blocker) if blocker.reason == repository::NOT_FOUND => return stop(blocker).await,
        Err(blocker) => return Ok(Some(blocker)),
    };

    let renderer =
        Renderer::new(&pass.context.settings, &pass.owner, spec, &repository.spec, &target.kanidm, domain_uuid);
    let backup_job = renderer.backup_job();
    let drill_job = renderer.drill_job();
    // An older backup restores only under its own version, and would bring back what a restore has undone.
    let data = json!([target.pin.history.minor().map(|minor| minor.to_string()), target.pin.history.epoch]);
    runs.backups = pass.series(BACKUP, &json!([backup_job, data])).await?;
    runs.drills = pass.series(DRILL, &json!([drill_job, data])).await?;
    let mut desired = vec![renderer.cron_job(BACKUP, &spec.schedule, &backup_job, &runs.backups)];
    desired.extend(spec.drill_schedule().map(|schedule| renderer.cron_job(DRILL, schedule, &drill_job, &runs.drills)));
    desired.extend((!spec.is_suspended()).then(|| renderer.responder()));
    let synced = children::sync(pass, &desired).await;

    let history = &target.pin.history;
    // Until the takeover has ended, a server may have no agent to ask, and Kaniop's sidecar uploads its backups.
    let is_taking_over = history.takeover.as_ref().is_some_and(|takeover| takeover.rolling.is_some());
    let is_available = target.object.data["status"]["availableReplicas"].as_i64() > Some(0);
    let is_serving = is_available && history.restore.is_none() && !is_taking_over;
    if is_serving && repository.unready.is_none() && !spec.is_suspended() && !pass.is_paused {
        if runs.backups.is_due(&BACKUP_RETRY, Duration::MAX, pass.now) {
            runs.backups.start(kube, &backup_job).await?;
        }
        let has_backup = runs.backups.last().is_some_and(|last| last.outcome.is_ok());
        if has_backup && spec.drill_schedule().is_some() && runs.drills.is_due(&DRILL_RETRY, Duration::MAX, pass.now) {
            runs.drills.start(kube, &drill_job).await?;
        }
    }
    synced?;
    // Once there has been a run, its own result says more than either of these.
    let awaited =
        repository.unready.or((!is_serving).then(|| format!("Waiting for Kanidm {name} to have a Ready server")));
    Ok(awaited.filter(|_| runs.backups.last().is_none()).map(|message| Blocker::new(WAITING, message)))
}
