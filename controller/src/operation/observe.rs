//! Reading an operation's Kanidm, and the objects that the operation works with.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kaniward_api::{Kanidm, backup::Phase, finding::quote};
use kube::api::DynamicObject;

use super::state::{Operation, Resources};
use crate::{
    kanidm::{Context, Pass, jobs, observe::snapshots, plan::spec, secrets::StoredPin},
    runtime::Error,
};

/// The Kanidm that an operation is about.
pub struct Target {
    /// With the spec that is in force.
    pub kanidm: Kanidm,
    /// As it is stored.
    pub object: DynamicObject,
}

/// Nothing if it is absent or being deleted.
pub async fn target(context: &Context, operation: &Operation) -> Result<Option<Target>, Error> {
    let name = operation.object.data["spec"]["targetRef"]["name"].as_str().unwrap_or_default();
    let found = context.kanidms(operation.namespace()).get(name).await?;
    let Some(object) = found.filter(|object| object.metadata.deletion_timestamp.is_none()) else {
        return Ok(None);
    };
    let kanidm =
        spec::typed(&object).map_err(|finding| Error::Precondition(format!("Kanidm {}: {finding}", quote(name))))?;
    let pin = StoredPin::read(context.pass(&kanidm)).await?.pin;
    let takeover = pin.history.takeover.as_ref();
    let is_taking_over = takeover.is_some_and(|takeover| takeover.rolling.is_some());
    // A Job must run the servers' version, and the spec may name an upgrade that has yet to be cleared.
    let kanidm = spec::with_running_image(&spec::during_takeover(&kanidm, takeover), &pin, !is_taking_over);
    Ok(Some(Target { kanidm, object }))
}

/// `claims` are the names that the plan may ask about.
pub async fn resources(pass: Pass<'_>, operation: &Operation, claims: &[String]) -> Result<Resources, Error> {
    // From here on only the pin and the servers matter, and a failed read must not hold a restore up.
    if operation.status.phase >= Phase::Quiescing {
        return Ok(Resources::default());
    }
    let mut found = vec![];
    for name in claims {
        found.extend(pass.api::<PersistentVolumeClaim>().get_metadata(name).await?);
    }
    Ok(Resources {
        claims: found,
        job: jobs::read(&pass.context.kube, &operation.job_name(), &operation.object.metadata).await?,
        snapshots: if operation.status.phase == Phase::Snapshotting { snapshots::read(pass).await? } else { None },
    })
}
