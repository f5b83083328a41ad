//! Having a Job look for data where `spec.bootstrap` says: in the repository, and then on the claim.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kaniward_api::{
    annotations::{self, BOOTSTRAP_FROM},
    backup::Contents,
    kanidm::DatabaseClaim,
    layout::ARCHIVE_DIR,
    task::{Destination, Origin, Task, TaskResult, Work},
};
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::{
    kanidm::{
        context::Pass,
        jobs::Series,
        observe::repository::{self, Repository},
        plan::bootstrap::{BLOCKED, BOOTSTRAPPING, looking, may_use_claim, request, writer_of},
        render::{self, Mount},
        state::{ClusterState, Node},
    },
    runtime::{Error, backoff::Backoff, conditions::Blocker},
};

/// Logins wait for this, so a store that has come back must be noticed soon.
const RETRY: Backoff = Backoff { first: Duration::from_secs(5), factor: 2, max: Duration::from_mins(1) };
/// An answer that could not be acted on for this long may no longer be true.
const ANSWER_LIFETIME: Duration = Duration::from_mins(5);
const CLAIM_TASK: &str = "bootstrap-claim";
const JOB_TTL_SECONDS: i64 = 60 * 60;

/// What there is to start from, or why that is not known yet. A backup of it is then on `node`'s volume.
pub async fn ask(pass: Pass<'_>, state: &ClusterState, node: &Node) -> Result<TaskResult, Blocker> {
    let sources = pass.kanidm.spec.bootstrap.clone().unwrap_or_default();
    let found = match &sources.repository_ref {
        Some(repository) => ask_repository(pass, state, node, &repository.name).await?,
        None => TaskResult::default(),
    };
    match sources.claim.filter(|_| found.stored.is_none() && may_use_claim(&state.pin)) {
        Some(claim) => ask_claim(pass, state, node, &claim).await,
        None => Ok(found),
    }
}

async fn ask_claim(
    pass: Pass<'_>,
    state: &ClusterState,
    node: &Node,
    claim: &DatabaseClaim,
) -> Result<TaskResult, Blocker> {
    let name = &claim.name;
    let blocked = |cause: String| Blocker::new(BLOCKED, format!("The data is to come from claim {name}: {cause}"));
    let series = read_claim(pass, state, node, claim).await.map_err(|error| blocked(error.to_string()))?;
    match (series.last().map(|last| last.outcome.clone()), series.active()) {
        (Some(Ok(found)), None) => Ok(TaskResult { claim: Some(name.clone()), ..found }),
        (Some(Err(cause)), _) => Err(blocked(cause)),
        (_, active) => {
            let waits_for = active.and_then(|run| run.ending.clone().err()?).map(|cause| format!(". {cause}"));
            let message = format!("The database on claim {name} is being proven{}", waits_for.unwrap_or_default());
            Err(Blocker::new(BOOTSTRAPPING, message))
        }
    }
}

async fn read_claim(pass: Pass<'_>, state: &ClusterState, node: &Node, claim: &DatabaseClaim) -> Result<Series, Error> {
    if pass.api::<PersistentVolumeClaim>().get_metadata(&claim.name).await?.is_none() {
        return Err(Error::Precondition("it does not exist".to_owned()));
    }
    if let Some(pod) = writer_of(&claim.name, &pass.api::<Pod>().list("").await?) {
        // A copy from while that pod was away lacks what it has written since.
        let kube = &pass.context.kube;
        let owner = pass.kanidm.controller_owner_ref(&()).unwrap_or_default();
        Series::read(kube, pass.namespace(), owner, CLAIM_TASK, &Value::Null, state.now).await?.discard(kube).await?;
        return Err(Error::Precondition(format!("pod {pod} can still write to it. Stop the old server first")));
    }
    let task = Task {
        kanidm: pass.kanidm.name_any(),
        domain: state.domain.clone(),
        expected: Contents::default(),
        from: Origin::Database(claim.path().to_owned()),
        to: Destination::Server(node.agent_address()),
    };
    let volume = json!({"persistentVolumeClaim": {"claimName": claim.name, "readOnly": true}});
    let mounts = vec![Mount::scratch(), Mount(ARCHIVE_DIR.into(), volume), Mount::operator_identity(pass.kanidm)];
    let arguments = ["agent", "task", &render::task_argument(&task)];
    let mut job = render::job_spec(pass.kanidm, &pass.context.settings, &arguments, mounts);
    // Kanidm's image runs as root unless told otherwise, and lets only its group read the database.
    render::append(&mut job["template"]["spec"]["securityContext"]["supplementalGroups"], [json!(0)]);
    run(pass, state, node, CLAIM_TASK, job, &Value::Null).await
}

/// The Jobs of a task, after starting one if none has a current answer.
async fn run(
    pass: Pass<'_>,
    state: &ClusterState,
    node: &Node,
    task: &'static str,
    mut job: Value,
    versions: &Value,
) -> Result<Series, Error> {
    let kube = &pass.context.kube;
    job["ttlSecondsAfterFinished"] = json!(JOB_TTL_SECONDS);
    // The file is on this pod's volume, and is used up by the restore that begins the next epoch.
    let inputs = json!([job, versions, node.pod.as_ref().map(|pod| &pod.uid), state.pin.history.epoch]);
    let owner = pass.kanidm.controller_owner_ref(&()).unwrap_or_default();
    let mut series = Series::read(kube, pass.namespace(), owner, task, &inputs, state.now).await?;
    series.tidy(kube).await?;
    if series.is_due(&RETRY, ANSWER_LIFETIME, state.now) {
        series.start(kube, &job).await?;
    }
    Ok(series)
}

async fn ask_repository(pass: Pass<'_>, state: &ClusterState, node: &Node, name: &str) -> Result<TaskResult, Blocker> {
    let answer = search_repository(pass, state, node, name)
        .await
        .unwrap_or_else(|error| Err(Blocker::new(BLOCKED, error.to_string())));
    answer.map_err(|blocker| match blocker.reason {
        BOOTSTRAPPING => blocker,
        _ => Blocker::new(
            BLOCKED,
            format!("No volume has data, and repository {name} must say whether it has any. {}", blocker.message),
        ),
    })
}

async fn search_repository(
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
    let job = render::repository::job(&pass.context.settings, &repository, Some(pass.kanidm), &work);
    let versions = repository::input_versions(kube, pass.namespace(), &repository).await?;
    let series = run(pass, state, node, "bootstrap", job, &json!(versions)).await?;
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
