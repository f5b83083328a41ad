//! A repository is Ready only once a Job has written, read and deleted an object there.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kaniward_api::{
    repository::{RepositorySpec, RepositoryStatus},
    task::Work,
};
use kaniward_metrics::METRICS;
use kube::{ResourceExt, api::ApiResource};
use serde_json::json;

use crate::{
    kanidm::{jobs::Series, observe::repository, render},
    polling::{Kind, Pass, Report, WAITING},
    runtime::{Error, backoff::Backoff, conditions::Blocker},
};

const RETRY: Backoff = Backoff { first: Duration::from_secs(10), factor: 2, max: Duration::from_mins(10) };
/// In a bucket that forbids deleting, each check leaves an object behind.
const PERIOD: Duration = Duration::from_hours(24);

pub struct Repositories;

impl Kind for Repositories {
    const CONTROLLER: &str = "kanidm-backup-repository";
    type Status = RepositoryStatus;

    fn resource() -> ApiResource {
        repository::resource()
    }

    async fn reconcile(pass: &Pass<'_, RepositoryStatus>) -> Result<Option<Report<RepositoryStatus>>, Error> {
        if pass.is_terminating() {
            return Ok(None);
        }
        let spec = repository::valid_spec(pass.object);
        let series = match &spec {
            Ok(spec) => check(pass, spec).await?,
            Err(finding) => Err(Blocker::new("InvalidSpec", finding.to_string())),
        };
        let verdict = series.as_ref().map_err(Blocker::clone).and_then(verdict);
        let mut conditions = pass.conditions(&pass.stored.conditions);
        conditions.good("Ready", verdict.as_ref().err(), "Checked", "An object was written, listed and read back");
        if let Ok(undeletable) = &verdict {
            let blocker =
                undeletable.as_ref().map(|why| Blocker::new("DeletionForbidden", format!("Nothing is pruned: {why}")));
            conditions.good("Prunable", blocker.as_ref(), "Checked", "An object was deleted");
        }
        let status = RepositoryStatus {
            observed_generation: pass.object.metadata.generation,
            conditions: conditions.list,
            location: spec.ok().map(|spec| spec.location()),
            last_check_time: series.as_ref().ok().and_then(Series::last).map(|last| Time(last.time)),
        };
        let labels = [("namespace", pass.namespace()), ("repository", &pass.object.name_any())];
        let readings = vec![METRICS.backup_repository_not_ready.reading(&labels, verdict.is_err().into())];
        Ok(Some(Report { status, last_activity: series.ok().and_then(|series| series.last_activity()), readings }))
    }
}

async fn check(pass: &Pass<'_, RepositoryStatus>, spec: &RepositorySpec) -> Result<Result<Series, Blocker>, Error> {
    let kube = &pass.context.kube;
    let job = render::repository::job(&pass.context.settings, spec, None, &Work::Check);
    let inputs = json!([job, repository::input_versions(kube, pass.namespace(), spec).await?]);
    let mut series = pass.series("check", &inputs).await?;
    if !pass.is_paused && series.is_due(&RETRY, PERIOD, pass.now) {
        match series.start(kube, &job).await {
            Err(error @ Error::Rejected(_)) => return Ok(Err(Blocker::new("JobRejected", error.to_string()))),
            started => started?,
        }
    }
    Ok(Ok(series))
}

/// Why deleting is not allowed, if all else works. The last result stands while a Job repeats the check.
fn verdict(series: &Series) -> Result<Option<String>, Blocker> {
    let Some(last) = series.last() else {
        let waits_for = series.active().and_then(|run| run.ending.clone().err()?);
        return Err(Blocker::new(WAITING, waits_for.unwrap_or_else(|| "The store is being checked".to_owned())));
    };
    last.outcome.clone().map(|result| result.undeletable).map_err(|cause| Blocker::new("CheckFailed", cause))
}
