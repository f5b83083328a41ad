//! Whether Kaniop managed an identity before its Kanidm was taken over.
//!
//! Both kinds of evidence are out of a tenant's reach: a time of creation, and a Secret in our own namespace.

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kaniward_api::{
    annotations,
    identity::{Kind, Target},
    kaniop::{self, BACKUP_KEY, UNMANAGED},
};
use kaniward_certs::sha256;
use kaniward_index::Identity;
use kube::ResourceExt;
use serde_json::Value;

use crate::{
    identity::PriorOwner,
    runtime::{Error, kube::Api, secrets},
};

pub struct KaniopIdentities {
    /// The Secrets of Kaniward's namespace, where the migration keeps a backup of each person until it is adopted.
    pub backups: Api<Secret>,
}

impl PriorOwner for KaniopIdentities {
    fn has_managed<'a>(&'a self, identity: &'a Identity, taken_over: Timestamp) -> BoxFuture<'a, Result<bool, Error>> {
        async move {
            if let Some(verdict) = judge_resource(identity, taken_over) {
                return Ok(verdict);
            }
            let name = kaniop::backup_name(&sha256(format!("{}/{}", identity.home(), identity.name()).as_bytes()));
            Ok(self.backups.get(&name).await?.is_some_and(|backup| was_managed_before_migration(identity, &backup)))
        }
        .boxed()
    }
}

/// The verdict if the resource itself settles it. A person may have been created anew by the migration.
fn judge_resource(identity: &Identity, taken_over: Timestamp) -> Option<bool> {
    // Only Kaniward writes a UUID into the status.
    if identity.status.uuid.is_some() {
        return Some(false);
    }
    let is_older = identity.creation_timestamp().is_some_and(|created| created.0 <= taken_over);
    if is_older && identity.status.has_entry() {
        return Some(true);
    }
    (identity.kind != Kind::Person).then_some(false)
}

fn was_managed_before_migration(identity: &Identity, backup: &Secret) -> bool {
    let saved = secrets::bytes(Some(backup), BACKUP_KEY).and_then(|json| serde_json::from_slice::<Value>(json).ok());
    annotations::get(&backup.metadata, UNMANAGED).is_none()
        && saved.is_some_and(|saved| Target::of(identity.home(), identity.name(), &saved["spec"]) == identity.target)
}
