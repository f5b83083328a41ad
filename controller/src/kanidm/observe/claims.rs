//! What a claim says about its volume.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kaniward_api::annotations;
use kube::ResourceExt;

use crate::kanidm::state::Claim;

/// On a claim: the domain that loses nothing if it is deleted.
pub const RELEASED: &str = "kanidm.kaniop.rs/released";

pub fn summarize(claim: &PersistentVolumeClaim) -> Claim {
    let released = annotations::get(&claim.metadata, RELEASED).map(str::to_owned);
    Claim { uid: claim.uid().unwrap_or_default(), bound: is_bound(claim), released }
}

/// Whether it has a volume, or names one.
pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.spec.as_ref().is_some_and(|spec| spec.volume_name.as_ref().is_some_and(|name| !name.is_empty()))
}
