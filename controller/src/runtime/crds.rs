//! Installing a CRD. They are not in the chart, so an upgrade updates them and an uninstall keeps them.
#![expect(clippy::disallowed_types, reason = "every replica installs the CRDs as it starts, before any leads")]

use std::time::Duration;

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

use super::{call::call, error::Error};

const POLL: Duration = Duration::from_millis(100);
const POLLS: u32 = 100;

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
        let stored = call(self.0.get_metadata_opt(&name)).await?.map(|stored| stored.metadata);
        let release = stored.as_ref().and_then(|stored| annotations::get(stored, RELEASE_ANNOTATION));
        if let Some(release) = release.filter(|release| is_newer(release, RELEASE)) {
            info!(crd = name, release, "keeping the CRD of a newer release");
        } else if !stored.as_ref().is_some_and(keeps) {
            // The version makes the write fail if a newer release got there since we looked.
            crd.metadata.resource_version = stored.and_then(|stored| stored.resource_version);
            // Only metadata is asked back, since a decoded schema takes megabytes that the allocator keeps.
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
