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
        observe::{claims::is_bound, events},
        plan::claims::{CANNOT_GROW, GROWING, growth, shortfall},
        render::GROUP_SPEC,
    },
    runtime::{Error, conditions::Blocker, kube::Mode},
};

/// Gives our labels to each claim that a user made in advance, since claims are listed by those. One that cannot be
/// labelled is added to `claims` all the same: its pod will mount it, so it may hold data.
pub async fn adopt(pass: Pass<'_>, claims: &mut Vec<PersistentVolumeClaim>) -> Result<(), Error> {
    let api = pass.api::<PersistentVolumeClaim>();
    let spec = &pass.kanidm.spec;
    let names = pass.kanidm.names();
    let is_unlabelled = |found: &PersistentVolumeClaim| {
        found.metadata.deletion_timestamp.is_none() && !found.labels().contains_key(CLUSTER_LABEL)
    };
    let mut outcome = Ok(());
    for group in spec.replica_groups.iter().filter(|_| spec.persistent_storage().is_some()) {
        for name in (0..group.replicas).map(|ordinal| names::claim(&names.pod(&group.name, ordinal))) {
            if claims.iter().all(|known| known.name_any() != name)
                && let Some(found) = api.get(&name).await?.filter(is_unlabelled)
            {
                let patch = json!({"metadata": {"labels": names.group_labels(&group.name)}});
                let labelled = api.patch(&name, &patch, Mode::Real).await;
                claims.push(labelled.as_ref().unwrap_or(&found).clone());
                outcome = outcome.and(labelled.map(drop));
            }
        }
    }
    outcome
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

/// Annotates the claims, which outlive the Kanidm. Doing it in their template would recreate the StatefulSets.
pub async fn keep_from_argo_cd(pass: Pass<'_>, claims: &[PersistentVolumeClaim]) -> Result<(), Error> {
    for claim in claims {
        pass.api::<PersistentVolumeClaim>().keep_from_argo_cd(&claim.metadata).await?;
    }
    Ok(())
}

/// Raises each claim's request to the template's. Returns what keeps any from having that much.
pub async fn grow(pass: Pass<'_>, claims: &[&PersistentVolumeClaim]) -> Option<Blocker> {
    let mut blockers = vec![];
    for claim in claims {
        let Some(shortfall) = shortfall(&pass.kanidm.spec, claim) else {
            continue;
        };
        let outcome = if shortfall.is_requested { Ok(()) } else { request(pass, claim, shortfall.wanted).await };
        blockers.push(match outcome {
            Ok(()) => {
                let events = events::about(pass, &claim.metadata).await;
                let succeeded = ["VolumeResizeSuccessful", "FileSystemResizeRequired"];
                growth(claim, &shortfall, events::last_failure(events, &["VolumeResizeFailed"], &succeeded))
            }
            Err(error) => Blocker::new(
                CANNOT_GROW,
                format!("Claim {} stays at {}: {error}", claim.name_any(), shortfall.capacity.0),
            ),
        });
    }
    let with_reason = |reason| {
        Blocker::joined(reason, blockers.iter().filter(|each| each.reason == reason).map(|each| &each.message))
    };
    with_reason(CANNOT_GROW).or_else(|| with_reason(GROWING))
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
