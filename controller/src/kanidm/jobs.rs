//! Starting a Job, and reading what its agent said when it ended.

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

use super::{Pass, pods};
use crate::runtime::{
    Error,
    kube::{Kube, Mode, call, list},
};

#[derive(Debug, PartialEq, Eq)]
pub enum State {
    /// With what it is waiting for.
    Running(String),
    /// With its termination message.
    Succeeded(String),
    Failed(String),
}

fn belongs_to(job: &Job, owner: &ObjectMeta) -> bool {
    job.owner_references().iter().any(|reference| Some(&reference.uid) == owner.uid.as_ref())
}

/// Nothing if it has not been started.
pub async fn state(pass: &Pass<'_>, name: &str, owner: &ObjectMeta) -> Result<Option<State>, Error> {
    let Some(job) = call(pass.kube.api::<Job>(pass.namespace).get_opt(name)).await? else {
        return Ok(None);
    };
    if !belongs_to(&job, owner) {
        return Err(Error::Precondition(format!("Job {name} exists, and was not made for this")));
    }
    let selector = format!("batch.kubernetes.io/controller-uid={}", job.uid().unwrap_or_default());
    Ok(Some(judge(&job, &list(&pass.kube.api(pass.namespace), &selector).await?)))
}

pub async fn start(pass: &Pass<'_>, name: &str, owner: Option<OwnerReference>, spec: Value) -> Result<State, Error> {
    let job: Job =
        serde_json::from_value(json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}))?;
    pass.kube.put(&pass.kube.api(pass.namespace), &job, Mode::Real).await?;
    Ok(State::Running(format!("Job {name} is starting")))
}

pub async fn remove(kube: &Kube, name: &str, owner: &ObjectMeta) -> Result<(), Error> {
    let api = kube.api::<Job>(owner.namespace.as_deref().unwrap_or_default());
    match call(api.get_opt(name)).await?.filter(|job| belongs_to(job, owner)) {
        Some(job) => kube.delete(&api, name, job.uid(), DeleteParams::background()).await,
        None => Ok(()),
    }
}

/// Goes by the container, since a sidecar that someone injects can keep the Job from ever ending.
fn judge(job: &Job, pods: &[Pod]) -> State {
    let ending = |pod: &Pod| -> Option<ContainerStateTerminated> {
        let statuses = pod.status.as_ref()?.container_statuses.as_ref()?;
        statuses.iter().find(|status| status.name == SERVER_CONTAINER)?.state.clone()?.terminated
    };
    let name = job.name_any();
    let endings = pods.iter().filter_map(ending).collect::<Vec<_>>();
    let said = |code| Some(endings.iter().find(|end| end.exit_code == code)?.message.clone().unwrap_or_default());
    let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if let Some(message) = said(0) {
        State::Succeeded(message)
    } else if let Some(message) = said(1) {
        State::Failed(message)
    } else if let Some(end) =
        conditions.find(|end| ["Failed", "Complete"].contains(&end.type_.as_str()) && end.status == "True")
    {
        let reason = endings.last().and_then(|end| end.reason.as_ref()).or(end.message.as_ref());
        State::Failed(format!(
            "Job {name} ended without a result: {}",
            reason.map_or("its pod is gone", String::as_str)
        ))
    } else {
        let newest = pods.iter().max_by_key(|pod| pod.creation_timestamp());
        let absent = || Some("it has no pod yet; its Events say why".to_owned());
        State::Running(format!(
            "Job {name}: {}",
            newest.map_or_else(absent, pods::obstacle).as_deref().unwrap_or("it is running")
        ))
    }
}
