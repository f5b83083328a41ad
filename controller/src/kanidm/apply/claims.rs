//! Labelling, annotating and growing the servers' claims.

use k8s_openapi::{
    api::{apps::v1::StatefulSet, core::v1::PersistentVolumeClaim, storage::v1::StorageClass},
    apimachinery::pkg::api::resource::Quantity,
};
use kaniward_api::{
    annotations,
    names::{self, CLUSTER_LABEL, GROUP_LABEL},
};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    kanidm::{
        context::Pass,
        observe::claims::is_bound,
        plan::claims::{GROWING, Shortfall, shortfall},
        render::GROUP_SPEC,
    },
    runtime::{Error, conditions::Blocker, kube::Mode},
};

/// Gives our labels to each claim that a user made in advance, since claims are listed by those.
pub async fn adopt(pass: Pass<'_>, claims: &mut Vec<PersistentVolumeClaim>) -> Result<(), Error> {
    let api = pass.api::<PersistentVolumeClaim>();
    let spec = &pass.kanidm.spec;
    let names = pass.kanidm.names();
    let is_unlabelled = |found: PersistentVolumeClaim| {
        found.metadata.deletion_timestamp.is_none() && !found.labels().contains_key(CLUSTER_LABEL)
    };
    for group in spec.replica_groups.iter().filter(|_| spec.persistent_storage().is_some()) {
        for name in (0..group.replicas).map(|ordinal| names::claim(&names.pod(&group.name, ordinal))) {
            if claims.iter().all(|known| known.name_any() != name) && api.get(&name).await?.is_some_and(is_unlabelled) {
                let patch = json!({"metadata": {"labels": names.group_labels(&group.name)}});
                claims.push(api.patch(&name, &patch, Mode::Real).await?);
            }
        }
    }
    Ok(())
}

/// Notes on a claim how its pod is run, in case the volume must be asked after its group has left the spec.
pub async fn note_group(pass: Pass<'_>, claim: &PersistentVolumeClaim, sets: &[StatefulSet]) -> Result<(), Error> {
    let set = sets.iter().find(|set| set.labels().get(GROUP_LABEL) == claim.labels().get(GROUP_LABEL));
    let group = set.and_then(|set| annotations::get(&set.metadata, GROUP_SPEC));
    if group.is_some() && group != annotations::get(&claim.metadata, GROUP_SPEC) && is_bound(claim) {
        let patch = json!({"metadata": {"uid": claim.uid(), "annotations": {GROUP_SPEC: group}}});
        pass.api::<PersistentVolumeClaim>().patch(&claim.name_any(), &patch, Mode::Real).await?;
    }
    Ok(())
}

/// Raises each claim's request to the template's. Returns what keeps any from having that much.
pub async fn grow(pass: Pass<'_>, claims: &[&PersistentVolumeClaim]) -> Result<Option<Blocker>, Error> {
    let mut refused = vec![];
    let mut growing = vec![];
    for claim in claims {
        let Some(Shortfall { capacity, wanted, is_requested }) = shortfall(&pass.kanidm.spec, claim) else {
            continue;
        };
        let name = claim.name_any();
        let outcome = if is_requested { Ok(()) } else { request(pass, claim, wanted).await };
        match outcome {
            Ok(()) => growing.push(format!("Claim {name} is growing from {} to {}", capacity.0, wanted.0)),
            Err(error @ (Error::Precondition(_) | Error::Rejected(_))) => {
                refused.push(format!("Claim {name} stays at {}: {error}", capacity.0));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Blocker::joined("CannotGrow", refused).or_else(|| Blocker::joined(GROWING, growing)))
}

async fn request(pass: Pass<'_>, claim: &PersistentVolumeClaim, size: &Quantity) -> Result<(), Error> {
    // The class is asked first, since a patch that is bound to fail would be sent again at every pass.
    let class = match claim.spec.as_ref().and_then(|spec| spec.storage_class_name.as_deref()) {
        None | Some("") => None,
        Some(name) => pass.context.kube.cluster_wide::<StorageClass>().get(name).await?,
    };
    if class.and_then(|class| class.allow_volume_expansion) != Some(true) {
        return Err(Error::Precondition("its storage class does not allow expansion".to_owned()));
    }
    let patch = json!({"metadata": {"uid": claim.uid()}, "spec": {"resources": {"requests": {"storage": size}}}});
    pass.api::<PersistentVolumeClaim>().patch(&claim.name_any(), &patch, Mode::Real).await?;
    pass.announce("ClaimExpanded", &format!("Asked for {} on claim {}", size.0, claim.name_any())).await;
    Ok(())
}
