//! Installing a CRD. They are not in the chart, so an upgrade updates them and an uninstall keeps them.
#![expect(clippy::disallowed_types, reason = "every replica installs the CRDs as it starts, before any leads")]

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kaniward_api::{
    annotations,
    crd::{RELEASE, RELEASE_ANNOTATION},
};
use kube::{
    Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams},
    runtime::wait::{Condition, conditions::is_crd_established},
};
use semver::Version;
use tracing::info;

use super::{call::call, conditions::Blocker, error::Error};

const POLL: Duration = Duration::from_millis(100);
const POLLS: u32 = 100;

/// The CRDs that are not yet as this release has them.
#[derive(Clone, Debug, Default)]
pub struct PendingCrds {
    /// Whether some were left as they are, because another operator is using them.
    pub has_deferred: bool,
    /// Those that the API server has refused, with its words.
    pub refused: BTreeMap<String, String>,
}

impl PendingCrds {
    pub(crate) fn blocker(&self) -> Option<Blocker> {
        let describe =
            |(name, cause)| format!("CRD {name} cannot be applied, so its resources may go unmanaged: {cause}");
        Blocker::joined("CrdRefused", self.refused.iter().map(describe))
    }
}

pub struct Installer(kube::Api<CustomResourceDefinition>);

impl Installer {
    pub fn new(client: &Client) -> Self {
        Self(kube::Api::all(client.clone()))
    }

    pub async fn get(&self, name: &str) -> Result<Option<CustomResourceDefinition>, Error> {
        call(self.0.get_opt(name)).await
    }

    /// Applies a CRD and waits until it is served. One that a newer release stored stays, as does one that `keeps` names.
    pub async fn install(
        &self,
        mut crd: CustomResourceDefinition,
        keeps: impl FnOnce(&ObjectMeta) -> bool,
    ) -> Result<(), Error> {
        let name = crd.name_any();
        let stored = self.get(&name).await?;
        keep_storage_version(&mut crd, stored.as_ref());
        let stored = stored.map(|stored| stored.metadata);
        let release = stored.as_ref().and_then(|stored| annotations::get(stored, RELEASE_ANNOTATION));
        if let Some(release) = release.filter(|release| is_newer(release, RELEASE)) {
            info!(crd = name, release, "keeping the CRD of a newer release");
        } else if !stored.as_ref().is_some_and(keeps) {
            // The version makes the write fail if a newer release got there since we looked.
            crd.metadata.resource_version = stored.and_then(|stored| stored.resource_version);
            call(self.0.patch_metadata(&name, &PatchParams::apply("kaniward").force(), &Patch::Apply(crd))).await?;
        }
        for _ in 0..POLLS {
            if is_crd_established().matches_object(self.get(&name).await?.as_ref()) {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
        Err(Error::Precondition(format!("the API server has not established {name}; its status says why")))
    }
}

/// Goes on storing objects in the version that is in use. With a second one in `storedVersions`, the API server would
/// refuse the CRD of whichever operator came before, and there would be no way back.
fn keep_storage_version(crd: &mut CustomResourceDefinition, stored: Option<&CustomResourceDefinition>) {
    let in_use = stored.and_then(|stored| stored.spec.versions.iter().find(|version| version.storage));
    if let Some(in_use) = in_use.filter(|in_use| crd.spec.versions.iter().any(|own| own.name == in_use.name)) {
        for version in &mut crd.spec.versions {
            version.storage = version.name == in_use.name;
        }
    }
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
