//! Applying a schedule's children, and deleting those that it no longer has.

use k8s_openapi::api::{apps::v1::Deployment, batch::v1::CronJob};
use kaniward_api::{names::task_object, repository::ScheduleStatus};
use kube::api::{ApiResource, DeleteParams};
use serde_json::{Value, json};

use super::render::{BACKUP, Child, DRILL, RESPONDER};
use crate::{
    polling::Pass,
    runtime::{
        Error, apply,
        owned::{Owned, has_owner},
    },
};

const FIELD_MANAGER: &str = "kanidmbackupschedules.kaniop.rs";

/// Tries each child, and returns the first failure.
pub async fn sync(pass: &Pass<'_, ScheduleStatus>, desired: &[Child]) -> Result<(), Error> {
    let mut outcome = Ok(());
    for task in [BACKUP, DRILL, RESPONDER].into_iter().filter(|_| !pass.is_paused) {
        let spec = desired.iter().find(|(own, _)| *own == task).map(|(_, spec)| spec);
        outcome = outcome.and(sync_one(pass, task, spec).await);
    }
    outcome
}

async fn sync_one(pass: &Pass<'_, ScheduleStatus>, task: &str, spec: Option<&Value>) -> Result<(), Error> {
    let resource =
        if task == RESPONDER { ApiResource::erase::<Deployment>(&()) } else { ApiResource::erase::<CronJob>(&()) };
    let api = pass.context.kube.untyped(pass.namespace(), &resource);
    let name = task_object(&pass.owner.name, task);
    let stored = api.get(&name).await?;
    let owned = Owned::verify(name, stored, |found| has_owner(found, Some(&pass.owner.uid)));
    let Some(spec) = spec else {
        return match owned.as_ref().ok().and_then(Owned::stored) {
            Some(stored) => api.delete(&stored.metadata, DeleteParams::background()).await,
            None => Ok(()),
        };
    };
    let owned = owned.map_err(|taken| Error::Precondition(taken.message(&resource.kind, "this schedule's")))?;
    let metadata = json!({"name": owned.name(), "ownerReferences": [pass.owner]});
    let object = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec});
    apply::if_changed(&api, &owned, FIELD_MANAGER, object).await.map(drop)
}
