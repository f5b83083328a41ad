//! Installing our CRDs in a cluster that may have Kaniop's.

use k8s_openapi::api::core::v1::Pod;
use kaniward_api::{
    Kanidm, annotations,
    crd::{self, RELEASE_ANNOTATION},
    kaniop::{CORRECTED_CRD, LEGACY_CRD, OPERATOR_PODS, is_established, is_live_operator},
};
use kaniward_index::Scope;
use kube::{Client, CustomResourceExt, ResourceExt, api::ObjectMeta};
use tracing::{info, warn};

use crate::runtime::{
    Error,
    crds::{Installer, PendingCrds},
    kube::list_in_scope,
};

/// Installs every CRD, except over those of a Kaniop that seems to run.
pub async fn install_crds(client: &Client, scope: &Scope) -> Result<PendingCrds, Error> {
    let pods = list_in_scope::<Pod>(client, scope, OPERATOR_PODS).await?;
    install(client, pods.iter().any(is_live_operator), |_| true).await
}

/// Installs the CRDs whose names pass a test. One that the API server refuses does not hold up the others.
pub(super) async fn install(
    client: &Client,
    keeps_kaniops: bool,
    is_wanted: impl Fn(&str) -> bool,
) -> Result<PendingCrds, Error> {
    let installer = Installer::new(client);
    let is_migration_pending = installer.get(LEGACY_CRD).await?.as_ref().is_some_and(is_established);
    let mut pending = PendingCrds::default();
    for crd in crd::all() {
        let name = crd.name_any();
        if !is_wanted(&name) {
            continue;
        }
        if name == CORRECTED_CRD && is_migration_pending {
            warn!(
                "persons are not managed while {LEGACY_CRD} exists. Run `kaniward migrate`, and never delete it by hand"
            );
            continue;
        }
        let keeps = |stored: &ObjectMeta| {
            let is_kaniops = keeps_kaniops && annotations::get(stored, RELEASE_ANNOTATION).is_none();
            if is_kaniops {
                info!(crd = name, "keeping Kaniop's CRD for as long as Kaniop runs");
                pending.has_deferred = true;
            }
            is_kaniops
        };
        let Err(error) = Box::pin(installer.install(crd, keeps)).await else {
            continue;
        };
        // Only the status of a Kanidm can report a refusal, so without that kind it must keep us from being Ready.
        let is_reportable = installer.get(Kanidm::crd_name()).await?.as_ref().is_some_and(is_established);
        if !is_lasting(&error) || !is_reportable {
            return Err(error);
        }
        warn!(crd = name, %error, "cannot apply a CRD; going on without it");
        pending.refused.insert(name, error.to_string());
    }
    Ok(pending)
}

fn is_lasting(error: &Error) -> bool {
    matches!(error, Error::Precondition(_)) || matches!(error.code(), Some(400 | 403 | 405 | 413 | 422))
}
