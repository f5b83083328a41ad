//! Reading an operation's Kanidm, and the objects that the operation works with.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kaniward_api::backup::Phase;

use super::state::{Operation, Purpose, Resources};
use crate::{
    kanidm::{
        Context, Pass,
        jobs::{self, JobState},
        observe::{repository, snapshots, target::Target},
    },
    runtime::Error,
};

/// The Kanidm that an operation is about. Nothing if it is absent or being deleted.
pub async fn target(context: &Context, operation: &Operation) -> Result<Option<Target>, Error> {
    let name = operation.object.data["spec"]["targetRef"]["name"].as_str().unwrap_or_default();
    Target::read(context, operation.namespace(), name).await
}

/// `claims` and `repositories` are the names that the plan may ask about.
pub async fn resources(
    pass: Pass<'_>,
    operation: &Operation,
    claims: &[String],
    repositories: &[String],
) -> Result<Resources, Error> {
    // From here on only the pin and the servers matter, and a failed read must not hold a restore up.
    if operation.status.phase >= Phase::Quiescing {
        return Ok(Resources::default());
    }
    let mut found = vec![];
    for name in claims {
        found.extend(pass.api::<PersistentVolumeClaim>().get_metadata(name).await?);
    }
    let kube = &pass.context.kube;
    let mut specs = BTreeMap::new();
    for name in repositories {
        specs.insert(name.clone(), repository::read(kube, pass.namespace(), name).await?.map(|found| found.spec));
    }
    let has_safety_job = operation.object.data["spec"]["safetyBackup"]["repositoryRef"].is_object();
    let safety_job = if has_safety_job {
        jobs::read(kube, &operation.job_name(Purpose::SafetyBackup), &operation.object.metadata).await?
    } else {
        JobState::Absent
    };
    Ok(Resources {
        claims: found,
        repositories: specs,
        safety_job,
        job: jobs::read(kube, &operation.job_name(Purpose::Main), &operation.object.metadata).await?,
        snapshots: if operation.status.phase == Phase::Snapshotting { snapshots::read(pass).await? } else { None },
    })
}
