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
            let name = kaniop::backup_name(&sha256(format!("{}/{}", identity.namespace(), identity.name()).as_bytes()));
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
        && saved
            .is_some_and(|saved| Target::of(identity.namespace(), identity.name(), &saved["spec"]) == identity.target)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{from_json, patched, second};

    fn identity(kind: Kind, created: i64, status: &Value) -> Identity {
        let metadata = json!({"namespace": "apps", "name": "ada", "creationTimestamp": second(created)});
        Identity::new(
            kind,
            from_json(json!({"metadata": metadata, "spec": {"kanidmRef": {"name": "idm"}}, "status": status})),
        )
    }

    #[test]
    fn only_a_resource_that_had_an_entry_before_the_takeover_counts() {
        let exists = json!({"conditions": [{"type": "Exists", "status": "True", "lastTransitionTime": second(0)}]});
        let cases = [
            (Kind::Group, 10, &exists, Some(true)),
            (Kind::Group, 11, &exists, Some(false)),
            (Kind::Group, 10, &json!({}), Some(false)),
            (Kind::Person, 10, &patched(exists.clone(), json!({"uuid": "1"})), Some(false)),
            (Kind::Person, 11, &json!({}), None),
        ];
        for (kind, created, status, expected) in cases {
            assert_eq!(
                judge_resource(&identity(kind, created, status), second(10)),
                expected,
                "{kind:?} {created} {status}"
            );
        }
    }

    #[test]
    fn a_migrated_person_counts_only_for_the_entry_that_it_had() {
        let unmanaged = json!({UNMANAGED: "true"});
        for (name, annotations, expected) in
            [("ada", &json!({}), true), ("eve", &json!({}), false), ("ada", &unmanaged, false)]
        {
            let saved = json!({"spec": {"kanidmRef": {"name": "idm"}, "kanidmName": name}}).to_string();
            let data = json!({BACKUP_KEY: k8s_openapi::ByteString(saved.into())});
            let backup = from_json(json!({"metadata": {"annotations": annotations}, "data": data}));
            assert_eq!(
                was_managed_before_migration(&identity(Kind::Person, 11, &json!({})), &backup),
                expected,
                "{name}"
            );
        }
    }
}
