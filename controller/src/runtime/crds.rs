//! Installing our CRDs. They are not in the chart, so an upgrade updates them and an uninstall keeps them.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kaniward_api::{
    annotations,
    crd::{self, RELEASE, RELEASE_ANNOTATION},
    kaniop::{CORRECTED_CRD, LEGACY_CRD, OPERATOR_PODS, is_established, is_live_operator},
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use semver::Version;
use tracing::{info, warn};

use crate::runtime::{
    Error,
    kube::{call, list},
};

const POLL: Duration = Duration::from_millis(100);
const POLLS: u32 = 100;

/// Applies each CRD unless a newer release's is there, and waits until it is served.
///
/// Unless `replaces_kaniops`, those are left to a Kaniop that seems to run. Returns whether any was.
pub async fn install_crds(client: &Client, replaces_kaniops: bool) -> Result<bool, Error> {
    let defers =
        !replaces_kaniops && list(&Api::<Pod>::all(client.clone()), OPERATOR_PODS).await?.iter().any(is_live_operator);
    let mut has_deferred = false;
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let is_pending = call(api.get_opt(LEGACY_CRD)).await?.as_ref().is_some_and(is_established);
    for mut crd in crd::all() {
        let name = crd.name_any();
        if name == CORRECTED_CRD && is_pending {
            warn!(
                "persons are not managed while {LEGACY_CRD} exists. Run `kaniward migrate`, and never delete it by hand"
            );
            continue;
        }
        let stored = call(api.get_metadata_opt(&name)).await?.map(|stored| stored.metadata).unwrap_or_default();
        if let Some(release) =
            annotations::get(&stored, RELEASE_ANNOTATION).filter(|release| is_newer(release, RELEASE))
        {
            info!(crd = name, release, "keeping the CRD of a newer release");
        } else if defers && stored.uid.is_some() && annotations::get(&stored, RELEASE_ANNOTATION).is_none() {
            info!(crd = name, "keeping Kaniop's CRD for as long as Kaniop runs");
            has_deferred = true;
        } else {
            // The version makes the write fail if a newer release got there since we looked.
            crd.metadata.resource_version = stored.resource_version;
            // A decoded schema takes megabytes that the allocator keeps, so there is never a second one.
            call(api.patch_metadata(&name, &PatchParams::apply("kaniward").force(), &Patch::Apply(crd))).await?;
        }
        established(&api, &name).await?;
    }
    Ok(has_deferred)
}

async fn established(api: &Api<CustomResourceDefinition>, name: &str) -> Result<(), Error> {
    for _ in 0..POLLS {
        if call(api.get_opt(name)).await?.as_ref().is_some_and(is_established) {
            return Ok(());
        }
        tokio::time::sleep(POLL).await;
    }
    Err(Error::Precondition(format!("the API server has not established {name}; its status says why")))
}

fn is_newer(stored: &str, ours: &str) -> bool {
    matches!((Version::parse(stored), Version::parse(ours)), (Ok(stored), Ok(ours)) if stored > ours)
}

#[cfg(test)]
mod tests {
    use super::is_newer;

    #[test]
    fn releases_are_compared_as_versions() {
        assert!(is_newer("0.10.0", "0.9.0"));
        assert!(!is_newer("0.9.0", "0.9.0"));
        assert!(!is_newer("1.0.0-rc.1", "1.0.0"));
        assert!(!is_newer("unknown", "0.9.0"));
    }
}
