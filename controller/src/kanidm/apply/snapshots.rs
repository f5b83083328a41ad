//! VolumeSnapshots: taking them on a schedule, and making the first claim from one.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kaniward_api::{
    annotations::missing_for_argo_cd,
    backup::{self, SNAPSHOT_KIND},
    names::{self, FIELD_MANAGER},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, ObjectMeta},
};
use serde_json::json;

use crate::{
    kanidm::{
        context::Pass,
        observe::{
            Observed,
            claims::is_bound,
            snapshots::{DOMAIN, NO_CRD, read},
        },
        plan::snapshots::{FAILED, Policy, filled_from, may_seed, resolve},
        state::ClusterState,
    },
    runtime::{Error, conditions::Blocker, kube::Mode, owned::Owned},
};

const DEFAULT_PERIOD_MINUTES: i64 = 60;
const DEFAULT_RETAINED: i64 = 7;

/// Takes a snapshot of a claim. It is an apply because that, unlike a create, refuses a field that the schema lacks.
pub async fn create(pass: Pass<'_>, metadata: &ObjectMeta, claim: &str, class: Option<&str>) -> Result<(), Error> {
    let resource = backup::snapshots();
    let api = pass.untyped(&resource);
    let name = metadata.name.clone().unwrap_or_default();
    // Our role may list snapshots, but not get one.
    let stored = api.list_by_fields(&format!("metadata.name={name}")).await?.pop();
    let free = Owned::verify(name, stored, |_| false)
        .map_err(|taken| Error::Precondition(format!("VolumeSnapshot {} exists already", taken.name)))?;
    let mut spec = json!({"source": {"persistentVolumeClaimName": claim}});
    if let Some(class) = class {
        spec["volumeSnapshotClassName"] = json!(class);
    }
    let object = json!({"apiVersion": resource.api_version, "kind": SNAPSHOT_KIND, "metadata": metadata, "spec": spec});
    api.apply(&free, FIELD_MANAGER, &object).await.map(drop)
}

/// Takes and prunes the scheduled snapshots, and returns what is wrong with them.
///
/// They have no owner, so that they outlive the Kanidm.
pub async fn run_schedule(
    pass: Pass<'_>,
    observed: &mut Observed,
    state: &ClusterState,
) -> Result<Option<Blocker>, Error> {
    let settings = pass.kanidm.spec.snapshots.as_ref().filter(|snapshots| snapshots.is_enabled());
    let mut pin = observed.pin.pin.clone();
    pin.history.snapshots_since = settings.map(|_| pin.history.snapshots_since.unwrap_or(state.now));
    if pin != observed.pin.pin && pin.uuid.is_some() {
        observed.pin.write(pass, pin.clone()).await?;
    }
    let Some(settings) = settings else {
        return Ok(None);
    };
    let Some(all) = read(pass).await? else {
        return Ok(Some(Blocker::new("CrdMissing", NO_CRD)));
    };
    let policy = Policy {
        period: SignedDuration::from_mins(settings.period_minutes.unwrap_or(DEFAULT_PERIOD_MINUTES)),
        retained: settings.snapshots_retained.unwrap_or(DEFAULT_RETAINED).try_into().unwrap_or(usize::MAX),
        since: pin.history.snapshots_since.unwrap_or(Timestamp::MAX),
        domain: pin.uuid.as_deref().unwrap_or_default(),
        source: pass.kanidm.spec.snapshot_source(),
    };
    // One that cannot be deleted does not keep the next from being taken.
    let mut pruned = Ok(());
    for surplus in policy.surplus(&all) {
        pruned =
            pruned.and(pass.untyped(&backup::snapshots()).delete(&surplus.metadata, DeleteParams::default()).await);
    }
    for scheduled in all.iter().filter(|snapshot| snapshot.domain.is_some()) {
        pruned = pruned.and(pass.untyped(&backup::snapshots()).keep_from_argo_cd(&scheduled.metadata).await);
    }
    if policy.is_due(&all, state.now) {
        let Some(node) = state.backup_source() else {
            return Ok(Some(Blocker::new("NoMember", "A snapshot is due, and no server is Ready")));
        };
        let mut annotations = missing_for_argo_cd(&ObjectMeta::default());
        annotations.insert(DOMAIN.to_owned(), policy.domain.to_owned());
        let metadata = ObjectMeta {
            name: Some(format!("{}-{}", pass.kanidm.names().0, state.now.strftime("%Y%m%d-%H%M%S"))),
            labels: Some(pass.kanidm.names().labels()),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        };
        create(pass, &metadata, &names::claim(&node.name), settings.volume_snapshot_class_name.as_deref()).await?;
    }
    pruned.map(|()| policy.failure(&all))
}

/// What status says of an error of [`run_schedule`].
pub fn failed(error: &Error) -> Blocker {
    Blocker::new(FAILED, error.to_string())
}

/// Makes the first claim from the template's snapshot, if no volume is left. Returns why no server may start yet.
///
/// The StatefulSets never name the snapshot: their clones would share a server id, and diverge in silence.
pub async fn seed(pass: Pass<'_>, observed: &mut Observed, state: &ClusterState) -> Result<Option<Blocker>, Error> {
    let spec = &pass.kanidm.spec;
    let Some(((source, template), first)) =
        spec.snapshot_source().zip(spec.persistent_storage()).zip(state.wanted().next())
    else {
        return Ok(None);
    };
    let has_volume = first.claim.is_some() || observed.claims.iter().any(is_bound);
    let has_pod = observed.pods.values().any(|pod| pod.metadata.deletion_timestamp.is_none());
    let terminating: Vec<_> = observed.terminating_claims.iter().map(ResourceExt::name_any).collect();
    match may_seed(has_volume, has_pod, &terminating) {
        Ok(true) => {}
        other => return Ok(other.err()),
    }
    let all = read(pass).await?.unwrap_or_default();
    let snapshot = match resolve(source, &all, state.pin.uuid.as_ref()) {
        Ok(Some(snapshot)) => snapshot,
        nothing => return Ok(nothing.err()),
    };
    let given = template.metadata.clone().unwrap_or_default();
    let mut claim = PersistentVolumeClaim::default();
    claim.metadata.name = Some(names::claim(&first.name));
    claim.metadata.labels = given.labels;
    claim.metadata.annotations = given.annotations;
    claim.labels_mut().extend(pass.kanidm.names().group_labels(&first.group));
    claim.spec = template.plain_spec().map(|spec| filled_from(spec, snapshot));
    observed.claims.push(pass.api().create(&claim, Mode::Real).await?);
    pass.announce("ClaimSeeded", &format!("{} starts from VolumeSnapshot {}", first.name, snapshot.name)).await;
    Ok(None)
}
