//! Having a Job look for a backup in the repository that `spec.bootstrap` names.

use std::time::Duration;

use kaniward_api::{
    annotations::{self, BOOTSTRAP_FROM},
    task::{TaskResult, Work},
};
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::{
    kanidm::{
        context::Pass,
        jobs::Series,
        observe::repository::{self, Repository},
        plan::bootstrap::{BLOCKED, BOOTSTRAPPING, looking, request},
        render,
        state::{ClusterState, Node},
    },
    runtime::{Error, backoff::Backoff, conditions::Blocker},
};

/// Logins wait for this, so a store that has come back must be noticed soon.
const RETRY: Backoff = Backoff { first: Duration::from_secs(5), factor: 2, max: Duration::from_mins(1) };
/// An answer that could not be acted on for this long may no longer be true.
const ANSWER_LIFETIME: Duration = Duration::from_mins(5);
const JOB_TTL_SECONDS: i64 = 60 * 60;

/// What the repository has, or why that is not known yet. A backup that it has is then on `node`'s volume.
pub async fn ask(pass: Pass<'_>, state: &ClusterState, node: &Node) -> Result<TaskResult, Blocker> {
    let name =
        pass.kanidm.spec.bootstrap.as_ref().map(|bootstrap| bootstrap.repository_ref.name.as_str()).unwrap_or_default();
    let answer =
        run_job(pass, state, node, name).await.unwrap_or_else(|error| Err(Blocker::new(BLOCKED, error.to_string())));
    answer.map_err(|blocker| match blocker.reason {
        BOOTSTRAPPING => blocker,
        _ => Blocker::new(
            BLOCKED,
            format!("No volume has data, and repository {name} must say whether it has any. {}", blocker.message),
        ),
    })
}

async fn run_job(
    pass: Pass<'_>,
    state: &ClusterState,
    node: &Node,
    name: &str,
) -> Result<Result<TaskResult, Blocker>, Error> {
    let kube = &pass.context.kube;
    let Repository { spec: repository, unready } = match repository::read(kube, pass.namespace(), name).await? {
        Ok(found) => found,
        Err(blocker) => return Ok(Err(blocker)),
    };
    let annotation = annotations::get(&pass.kanidm.metadata, BOOTSTRAP_FROM);
    let work = Work::Bootstrap(request(state, node, pass.kanidm.uid().unwrap_or_default(), annotation));
    let mut job = render::repository::job(&pass.context.settings, &repository, Some(pass.kanidm), &work);
    job["ttlSecondsAfterFinished"] = json!(JOB_TTL_SECONDS);

    // The file is on this pod's volume, and is used up by the restore that begins the next epoch.
    let versions = repository::input_versions(kube, pass.namespace(), &repository).await?;
    let inputs = json!([job, versions, node.pod.as_ref().map(|pod| &pod.uid), state.pin.history.epoch]);
    let owner = pass.kanidm.controller_owner_ref(&()).unwrap_or_default();
    let mut series = Series::read(kube, pass.namespace(), owner, "bootstrap", &inputs, state.now).await?;
    series.tidy(kube).await?;
    if series.is_due(&RETRY, ANSWER_LIFETIME, state.now) {
        series.start(kube, &job).await?;
    }
    Ok(match (series.last().map(|last| last.outcome.clone()), series.active()) {
        // Any XML passes for an empty listing. So "none" counts only if the repository has listed what was written to it.
        (Some(Ok(found)), None) => match unready.filter(|_| found.stored.is_none()) {
            Some(cause) => {
                Err(Blocker::new(BOOTSTRAPPING, format!("The repository seems to have no backup, but {cause}")))
            }
            None => Ok(found),
        },
        (Some(Err(cause)), _) => Err(Blocker::new(BLOCKED, cause)),
        (_, active) => {
            let waits_for = active.and_then(|run| run.ending.clone().err()?);
            Err(waits_for
                .map_or_else(looking, |cause| Blocker::new(BOOTSTRAPPING, format!("{}. {cause}", looking().message))))
        }
    })
}
