//! The servers' claims. A StatefulSet only creates them, so growing them falls to us.

use k8s_openapi::{
    api::{apps::v1::StatefulSet, core::v1::PersistentVolumeClaim, storage::v1::StorageClass},
    apimachinery::pkg::api::resource::Quantity,
};
use kaniward_api::{
    annotations,
    names::{self, CLUSTER_LABEL, GROUP_LABEL},
    quantity::exceeds,
};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{
    Pass,
    plan::{Blocker, Claim, ClusterState, Node},
    render::GROUP_SPEC,
};
use crate::runtime::{
    Error,
    kube::{Mode, call},
};

/// On a claim: the domain that loses nothing if it is deleted.
pub const RELEASED: &str = "kanidm.kaniop.rs/released";
pub const GROWING: &str = "Growing";

pub fn summarize(claim: &PersistentVolumeClaim) -> Claim {
    let released = annotations::get(&claim.metadata, RELEASED).map(str::to_owned);
    Claim { uid: claim.uid().unwrap_or_default(), bound: is_bound(claim), released }
}

/// Whether it has a volume, or names one.
pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.spec.as_ref().is_some_and(|spec| spec.volume_name.as_ref().is_some_and(|name| !name.is_empty()))
}

/// Gives our labels to each claim that was made in advance, since only by those do we see it.
pub async fn adopt(pass: &Pass<'_>, claims: &mut Vec<PersistentVolumeClaim>) -> Result<(), Error> {
    let api = pass.kube.api::<PersistentVolumeClaim>(pass.namespace);
    let spec = &pass.kanidm.spec;
    let names = pass.kanidm.names();
    for group in spec.replica_groups.iter().filter(|_| spec.persistent_storage().is_some()) {
        for name in (0..group.replicas).map(|ordinal| names::claim(&names.pod(&group.name, ordinal))) {
            let is_unclaimed = |found: &PersistentVolumeClaim| {
                found.metadata.deletion_timestamp.is_none() && !found.labels().contains_key(CLUSTER_LABEL)
            };
            if claims.iter().all(|known| known.name_any() != name)
                && call(api.get_opt(&name)).await?.is_some_and(|found| is_unclaimed(&found))
            {
                let patch = json!({"metadata": {"labels": names.group_labels(&group.name)}});
                claims.push(pass.kube.merge(&api, &name, &patch, Mode::Real).await?);
            }
        }
    }
    Ok(())
}

/// Notes on a claim how its pod is run, in case it must be asked after its group has left the spec.
pub async fn note_group(pass: &Pass<'_>, claim: &PersistentVolumeClaim, sets: &[StatefulSet]) -> Result<(), Error> {
    let set = sets.iter().find(|set| set.labels().get(GROUP_LABEL) == claim.labels().get(GROUP_LABEL));
    let group = set.and_then(|set| annotations::get(&set.metadata, GROUP_SPEC));
    if group.is_some() && group != annotations::get(&claim.metadata, GROUP_SPEC) && is_bound(claim) {
        let patch = json!({"metadata": {"uid": claim.uid(), "annotations": {GROUP_SPEC: group}}});
        let api = pass.kube.api::<PersistentVolumeClaim>(pass.namespace);
        pass.kube.merge(&api, &claim.name_any(), &patch, Mode::Real).await?;
    }
    Ok(())
}

/// Names the claims that someone has deleted under a running server.
pub fn doomed(state: &ClusterState) -> Option<Blocker> {
    let doomed = state.wanted().filter(|node| node.is_doomed() && node.data().is_some());
    let message =
        |node: &Node| format!("The claim of {} is being deleted, and its data will go with the pod", node.name);
    Blocker::joined("ClaimTerminating", doomed.map(message))
}

/// Raises each claim's request to the template's. Returns what keeps any from having that much.
pub async fn grow(pass: &Pass<'_>, claims: Vec<&PersistentVolumeClaim>) -> Result<Option<Blocker>, Error> {
    let template = pass.kanidm.spec.persistent_storage().and_then(|template| template.spec.as_ref());
    let Some(size) = template.and_then(|spec| spec.resources.as_ref()?.requests.as_ref()?.get("storage")) else {
        return Ok(None);
    };
    let mut refused = vec![];
    let mut growing = vec![];
    for claim in claims {
        let name = claim.name_any();
        let capacity = claim.status.as_ref().and_then(|status| status.capacity.as_ref()?.get("storage"));
        let Some(capacity) = capacity.filter(|capacity| exceeds(size, capacity)) else {
            continue;
        };
        match request(pass, claim, size).await {
            Ok(()) => growing.push(format!("Claim {name} is growing from {} to {}", capacity.0, size.0)),
            Err(error @ (Error::Precondition(_) | Error::Rejected(_))) => {
                refused.push(format!("Claim {name} stays at {}: {error}", capacity.0));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Blocker::joined("CannotGrow", refused).or_else(|| Blocker::joined(GROWING, growing)))
}

async fn request(pass: &Pass<'_>, claim: &PersistentVolumeClaim, size: &Quantity) -> Result<(), Error> {
    let spec = claim.spec.clone().unwrap_or_default();
    let requested = spec.resources.and_then(|resources| resources.requests?.remove("storage"));
    if requested.is_some_and(|requested| !exceeds(size, &requested)) {
        return Ok(());
    }
    // Asked first, since a patch that is bound to fail would be sent again at every pass.
    let class = match spec.storage_class_name.filter(|name| !name.is_empty()) {
        Some(name) => call(Api::<StorageClass>::all(pass.kube.client.clone()).get_opt(&name)).await?,
        None => None,
    };
    if class.and_then(|class| class.allow_volume_expansion) != Some(true) {
        return Err(Error::Precondition("its storage class does not allow expansion".to_owned()));
    }
    let patch = json!({"metadata": {"uid": claim.uid()}, "spec": {"resources": {"requests": {"storage": size}}}});
    pass.kube
        .merge(&pass.kube.api::<PersistentVolumeClaim>(pass.namespace), &claim.name_any(), &patch, Mode::Real)
        .await?;
    pass.announce("ClaimExpanded", &format!("Asked for {} on claim {}", size.0, claim.name_any())).await;
    Ok(())
}
