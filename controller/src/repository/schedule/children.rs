//! Applying a schedule's children, and deleting those that it no longer has.

use k8s_openapi::api::{apps::v1::Deployment, batch::v1::CronJob};
use kaniward_api::{annotations, names::task_object, repository::ScheduleStatus};
use kaniward_certs::digest;
use kube::api::{ApiResource, DeleteParams};
use serde_json::{Value, json};

use super::render::{BACKUP, Child, DRILL, RESPONDER};
use crate::{
    repository::controller::Pass,
    runtime::{
        Error,
        owned::{Owned, has_owner},
    },
};

const FIELD_MANAGER: &str = "kanidmbackupschedules.kaniop.rs";
/// A digest of the spec that was applied, which differs when a field must be removed.
const SPEC_HASH: &str = "kaniop.rs/spec-hash";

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
    let hash = format!("{:.16}", digest([spec.to_string()]));
    if owned.stored().is_some_and(|stored| {
        annotations::get(&stored.metadata, SPEC_HASH) == Some(&hash) && has_all(&stored.data["spec"], spec)
    }) {
        return Ok(());
    }
    let metadata = json!({"name": owned.name(), "ownerReferences": [pass.owner], "annotations": {SPEC_HASH: hash}});
    let object = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec});
    api.apply(&owned, FIELD_MANAGER, &object).await.map(drop)
}

/// Whether `stored` has every value of `desired`. The API server adds defaults.
fn has_all(stored: &Value, desired: &Value) -> bool {
    match desired {
        Value::Object(fields) => fields.iter().all(|(key, value)| has_all(&stored[key], value)),
        Value::Array(items) => items.iter().enumerate().all(|(index, item)| has_all(&stored[index], item)),
        value => stored == value,
    }
}
