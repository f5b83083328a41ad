//! Reading the other resources that a restore depends on.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kaniward_api::{
    KanidmStatus,
    backup::{KanidmBackup, OperationStatus, Phase, RestoreSpec},
    decode,
    repository::RecordSpec,
};
use kube::api::{ApiResource, DynamicObject};

use crate::{kanidm::Pass, operation::Operation, runtime::Error};

#[derive(Default)]
pub struct Related {
    /// The status of the KanidmBackup that the spec names, if that exists. It is read only while the restore is Pending.
    pub backup: Option<OperationStatus>,
    /// Its spec, if it is the record of a backup in a repository.
    pub record: Option<RecordSpec>,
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
        if let Some(source) = spec.source.named_backup() {
            let backup = pass.untyped(&ApiResource::erase::<KanidmBackup>(&())).get(&source.name).await?;
            related.record = backup.as_ref().and_then(|backup| decode(&backup.data, "spec").ok());
            related.backup = backup.map(|backup| decode(&backup.data, "status").unwrap_or_default());
        }
        if spec.to_snapshot.is_none() {
            related.restores = pass.untyped(&operation.resource).list("").await?;
        }
    }
    Ok(related)
}
