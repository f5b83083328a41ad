//! Creating the claims, the snapshot and the Job that a plan asks for.

use kaniward_api::{
    layout::{ARCHIVE_DIR, DATA_DIR},
    task::{Destination, Origin, Task},
};
use kube::Resource;
use serde_json::{Value, json};

use super::{
    plan::{Action, JobClaims},
    state::Operation,
};
use crate::{
    kanidm::{
        Pass, apply, jobs,
        render::{
            Mount, job_spec,
            repository::{self, Access},
            task_argument,
        },
    },
    runtime::{Error, kube::Mode},
};

pub async fn actions(pass: Pass<'_>, operation: &Operation, actions: Vec<Action>) -> Result<(), Error> {
    for action in actions {
        match action {
            Action::CreateClaim(claim) => drop(pass.api().create(&*claim, Mode::Real).await?),
            Action::CreateSnapshot { metadata, claim, class } => {
                apply::snapshots::create(pass, &metadata, &claim, class.as_deref()).await?;
            }
            Action::StartJob { name, task, claims } => {
                let owner = operation.object.controller_owner_ref(&operation.resource);
                let spec = render_job(pass, operation, *task, &claims);
                jobs::start(&pass.context.kube, pass.namespace(), &name, owner, spec).await?;
            }
        }
    }
    Ok(())
}

/// Far beyond any work, and only there so that the Job of an operation that has failed does not wait for ever.
const JOB_LIFETIME_SECONDS: i64 = 24 * 60 * 60;

fn render_job(pass: Pass<'_>, operation: &Operation, mut task: Task, claims: &JobClaims) -> Value {
    let claim =
        |name: &str, read_only: bool| json!({"persistentVolumeClaim": {"claimName": name, "readOnly": read_only}});
    let only_reads = !matches!(task.to, Destination::File(..));
    let calls_an_agent =
        matches!(task.from, Origin::Server(_) | Origin::Kept(..)) || matches!(task.to, Destination::Server(_));

    let mut mounts = vec![Mount::scratch()];
    mounts.extend(claims.archive.as_ref().map(|name| Mount(ARCHIVE_DIR.into(), claim(name, only_reads))));
    mounts.extend(claims.data.as_ref().map(|name| Mount(DATA_DIR.into(), claim(name, false))));
    mounts.extend(calls_an_agent.then(|| Mount::operator_identity(pass.kanidm)));
    let used = match (&mut task.from, &mut task.to) {
        (Origin::Repository(source), _) => Some((&mut source.0, Access::Decrypt)),
        (_, Destination::Repository(target)) => Some((&mut target.0, Access::Write)),
        _ => None,
    };
    let used = used.map(|(spec, access)| (std::mem::replace(spec, repository::for_task(spec)), access));
    let mut spec = job_spec(pass.kanidm, &pass.context.settings, &["agent", "task", &task_argument(&task)], mounts);
    if let Some((used, access)) = used {
        repository::grant(&mut spec["template"], &used, access);
    }
    spec["activeDeadlineSeconds"] = json!(operation.timeout_seconds().map_or(JOB_LIFETIME_SECONDS, |limit| limit * 2));
    spec
}
