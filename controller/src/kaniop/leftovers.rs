//! What Kaniop's backups leave behind that could still erase something in a bucket.

use k8s_openapi::api::batch::v1::Job;
use kaniward_api::kaniop::{BUCKET_JOB_PREFIX, JOBS};
use kaniward_index::Scope;
use kube::{Client, ResourceExt, api::DeleteParams};
use tracing::info;

use crate::runtime::{
    Error,
    kube::{Kube, list_in_scope},
};

/// Deletes the Jobs with which Kaniop lists, reads and erases backups. They have no owner, and would run on without it.
///
/// Those of a restore stay: one may be writing a database, and they go with their KanidmRestore.
pub async fn delete_jobs(client: &Client, kube: &Kube, scope: &Scope) -> Result<(), Error> {
    for job in list_in_scope::<Job>(client, scope, JOBS).await? {
        let namespace = job.namespace().unwrap_or_default();
        let is_for_restore = job.owner_references().iter().any(|owner| owner.kind == "KanidmRestore");
        if job.name_any().starts_with(BUCKET_JOB_PREFIX) && !is_for_restore {
            kube.namespaced::<Job>(&namespace).delete(&job.metadata, DeleteParams::background()).await?;
            info!(namespace, job = job.name_any(), "deleted a Job of Kaniop's");
        }
    }
    Ok(())
}
