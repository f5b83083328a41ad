//! Installing our CRDs in a cluster that may have Kaniop's.

use k8s_openapi::api::core::v1::Pod;
use kaniward_api::{
    annotations,
    crd::{self, RELEASE_ANNOTATION},
    kaniop::{CORRECTED_CRD, LEGACY_CRD, OPERATOR_PODS, is_established, is_live_operator},
};
use kube::{
    Client, ResourceExt,
    api::{ListParams, ObjectMeta},
};
use tracing::{info, warn};

use crate::runtime::{Error, call::call, crds::Installer};

/// Installs every CRD. Unless `replaces_kaniops`, it leaves those of a Kaniop that seems to run, and returns whether it did.
pub async fn install_crds(client: &Client, replaces_kaniops: bool) -> Result<bool, Error> {
    let installer = Installer::new(client);
    let defers = !replaces_kaniops && is_running(client).await?;
    let is_migration_pending = installer.get(LEGACY_CRD).await?.as_ref().is_some_and(is_established);
    let mut has_deferred = false;
    for crd in crd::all() {
        let name = crd.name_any();
        if name == CORRECTED_CRD && is_migration_pending {
            warn!(
                "persons are not managed while {LEGACY_CRD} exists. Run `kaniward migrate`, and never delete it by hand"
            );
            continue;
        }
        let keeps = |stored: &ObjectMeta| {
            let is_kaniops = defers && annotations::get(stored, RELEASE_ANNOTATION).is_none();
            if is_kaniops {
                info!(crd = name, "keeping Kaniop's CRD for as long as Kaniop runs");
                has_deferred = true;
            }
            is_kaniops
        };
        Box::pin(installer.install(crd, keeps)).await?;
    }
    Ok(has_deferred)
}

#[expect(clippy::disallowed_types, reason = "this runs before the election, and only reads")]
async fn is_running(client: &Client) -> Result<bool, Error> {
    let pods = kube::Api::<Pod>::all(client.clone());
    Ok(call(pods.list(&ListParams::default().labels(OPERATOR_PODS))).await?.iter().any(is_live_operator))
}
