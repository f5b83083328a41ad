//! Starting a Job, and reading what its agent said when it ended.

mod series;

use k8s_openapi::{
    api::{
        batch::v1::Job,
        core::v1::{ContainerStateTerminated, Pod},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kaniward_api::layout::SERVER_CONTAINER;
use kube::{
    ResourceExt,
    api::{DeleteParams, ObjectMeta},
};
use serde_json::{Value, json};

pub use series::Series;

use super::observe::pods;
use crate::runtime::{
    Error,
    kube::{Kube, Mode},
    owned::has_owner,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum JobState {
    /// There is no Job of that name.
    #[default]
    Absent,
    /// The Job of that name has another owner.
    NotOurs,
    /// With what it is waiting for.
    Pending(String),
    /// Its agent is at work, and gives up by itself if Kanidm stalls.
    Running,
    /// With its termination message.
    Succeeded(String),
    Failed(String),
}

pub fn not_ours(name: &str) -> Error {
    Error::Precondition(format!("Job {name} exists, and was not made for this"))
}

/// What to say of a Job that has just been created.
pub fn starting(name: &str) -> String {
    format!("Job {name} is starting")
}

fn namespace(owner: &ObjectMeta) -> &str {
    owner.namespace.as_deref().unwrap_or_default()
}

pub async fn read(kube: &Kube, name: &str, owner: &ObjectMeta) -> Result<JobState, Error> {
    let Some(job) = kube.namespaced::<Job>(namespace(owner)).get(name).await? else {
        return Ok(JobState::Absent);
    };
    if !has_owner(&job.metadata, owner.uid.as_deref()) {
        return Ok(JobState::NotOurs);
    }
    read_state(kube, &job).await
}

async fn read_state(kube: &Kube, job: &Job) -> Result<JobState, Error> {
    let selector = format!("batch.kubernetes.io/controller-uid={}", job.uid().unwrap_or_default());
    Ok(state_of(job, &kube.namespaced(namespace(&job.metadata)).list(&selector).await?))
}

pub async fn start(
    kube: &Kube,
    namespace: &str,
    name: &str,
    owner: Option<OwnerReference>,
    spec: Value,
) -> Result<(), Error> {
    let job: Job =
        serde_json::from_value(json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}))?;
    kube.namespaced(namespace).create(&job, Mode::Real).await.map(drop)
}

pub async fn remove(kube: &Kube, name: &str, owner: &ObjectMeta) -> Result<(), Error> {
    let api = kube.namespaced::<Job>(namespace(owner));
    match api.get(name).await?.filter(|job| has_owner(&job.metadata, owner.uid.as_deref())) {
        Some(job) => api.delete(&job.metadata, DeleteParams::background()).await,
        None => Ok(()),
    }
}

/// Goes by the container, since a sidecar that someone injects can keep the Job from ever ending.
fn state_of(job: &Job, pods: &[Pod]) -> JobState {
    let ending = |pod: &Pod| -> Option<ContainerStateTerminated> {
        let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
        statuses.iter().find(|status| status.name == SERVER_CONTAINER)?.state.clone()?.terminated
    };
    let name = job.name_any();
    let endings = pods.iter().filter_map(ending).collect::<Vec<_>>();
    let message_of = |code| Some(endings.iter().find(|end| end.exit_code == code)?.message.clone().unwrap_or_default());
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if let Some(message) = message_of(0) {
        JobState::Succeeded(message)
    } else if let Some(message) = message_of(1) {
        JobState::Failed(message)
    } else if let Some(end) =
        conditions.find(|end| ["Failed", "Complete"].contains(&end.type_.as_str()) && end.status == "True")
    {
        let reason = endings.last().and_then(|end| end.reason.as_ref()).or(end.message.as_ref());
        JobState::Failed(format!(
            "Job {name} ended without a result: {}",
            reason.map_or("its pod is gone", String::as_str)
        ))
    } else {
        let newest = pods.iter().max_by_key(|pod| pod.creation_timestamp());
        let absent = || Some("it has no pod yet; its Events say why".to_owned());
        let cause = newest.map_or_else(absent, pods::why_not_running);
        cause.map_or(JobState::Running, |cause| JobState::Pending(format!("Job {name}: {cause}")))
    }
}

#[cfg(test)]
mod tests {
    use super::{JobState::*, *};
    use crate::testing::from_json;

    #[test]
    fn the_agents_exit_code_decides_and_any_other_end_waits_for_the_job() {
        let pod = |code: i32, message: &str| -> Pod {
            let state = json!({"terminated": {"exitCode": code, "message": message, "reason": "OOMKilled"}});
            from_json(json!({"status": {"containerStatuses": [{"name": SERVER_CONTAINER, "state": state}]}}))
        };
        let failed = json!([{"type": "Failed", "status": "True"}]);
        let cases = [
            (vec![], json!([]), Pending("Job j: it has no pod yet; its Events say why".into())),
            (vec![pod(137, ""), pod(0, "result")], json!([]), Succeeded("result".into())),
            (vec![pod(1, "bad file")], json!([]), Failed("bad file".into())),
            (vec![pod(137, "")], json!([]), Pending("Job j: the pod is starting".into())),
            (vec![pod(137, "")], failed.clone(), Failed("Job j ended without a result: OOMKilled".into())),
            (vec![], failed, Failed("Job j ended without a result: its pod is gone".into())),
        ];
        for (pods, conditions, expected) in cases {
            let job = from_json(json!({"metadata": {"name": "j"}, "status": {"conditions": conditions}}));
            assert_eq!(state_of(&job, &pods), expected);
        }
    }
}
