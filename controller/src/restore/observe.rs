//! Reading the other resources that a restore depends on.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kaniward_api::{
    KanidmStatus,
    backup::{KanidmBackup, OperationStatus, Phase, RestoreSpec},
    decode,
};
use kube::api::{ApiResource, DynamicObject};

use crate::{kanidm::Pass, operation::Operation, runtime::Error};

#[derive(Default)]
pub struct Related {
    /// The status of the KanidmBackup that the spec names, if that exists. It is read only while the restore is Pending.
    pub backup: Option<OperationStatus>,
    /// Every restore in the namespace, also only while this one is Pending.
    pub restores: Vec<DynamicObject>,
    /// The conditions of the Kanidm.
    pub conditions: Vec<Condition>,
}

pub async fn related(
    pass: Pass<'_>,
    operation: &Operation,
    spec: &RestoreSpec,
    kanidm: &DynamicObject,
) -> Result<Related, Error> {
    let conditions = decode::<KanidmStatus>(&kanidm.data, "status").unwrap_or_default().conditions;
    let mut related = Related { conditions, ..Related::default() };
    if operation.status.phase == Phase::Pending {
        if let Some(source) = &spec.source.backup {
            let backup = pass.untyped(&ApiResource::erase::<KanidmBackup>(&())).get(&source.name).await?;
            related.backup = backup.map(|backup| decode(&backup.data, "status").unwrap_or_default());
        }
        if spec.to_snapshot.is_none() {
            related.restores = pass.untyped(&operation.resource).list("").await?;
        }
    }
    Ok(related)
}
