//! VolumeSnapshots: taking them on a schedule, and making the first claim from one.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec, TypedLocalObjectReference};
use kaniward_api::{
    annotations,
    backup::{self, SNAPSHOT_GROUP, SNAPSHOT_KIND},
    kanidm::Snapshots,
    names::{self, CLUSTER_LABEL, FIELD_MANAGER},
    quantity::exceeds,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject},
};
use serde_json::{Value, json};

use super::{
    Pass,
    claims::is_bound,
    observe::Observed,
    plan::{
        Blocker, ClusterState,
        snapshots::{Policy, Snapshot, resolve},
    },
};
use crate::runtime::{
    Error,
    kube::{Mode, list},
};

/// On a scheduled snapshot: the domain that it holds.
const DOMAIN: &str = "kanidm.kaniop.rs/domain-uuid";
const DEFAULT_PERIOD: i64 = 60;
const DEFAULT_RETAINED: i64 = 7;
pub const NO_CRD: &str = "The cluster has no CRD for VolumeSnapshot. Install the snapshot controller";

pub fn api(pass: &Pass<'_>) -> Api<DynamicObject> {
    Api::namespaced_with(pass.kube.client.clone(), pass.namespace, &backup::snapshots())
}

/// Those in the namespace. Nothing if the cluster has no such kind.
pub async fn read(pass: &Pass<'_>) -> Result<Option<Vec<DynamicObject>>, Error> {
    match list(&api(pass), "").await {
        Err(error) if error.code() == Some(404) => Ok(None),
        found => {
            Ok(Some(found?.into_iter().filter(|snapshot| snapshot.metadata.deletion_timestamp.is_none()).collect()))
        }
    }
}

pub fn summarize(pass: &Pass<'_>, object: &DynamicObject) -> Snapshot {
    let status = &object.data["status"];
    let is_ours = object.labels().get(CLUSTER_LABEL) == pass.kanidm.metadata.name.as_ref();
    Snapshot {
        name: object.name_any(),
        created: object.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        ready: status["readyToUse"] == true,
        error: status["error"]["message"].as_str().map(str::to_owned),
        domain: annotations::get(&object.metadata, DOMAIN).filter(|_| is_ours).map(str::to_owned),
    }
}

/// Unlike a create, an apply refuses a field that the schema lacks.
pub async fn take(pass: &Pass<'_>, metadata: Value, claim: &str, class: Option<&String>) -> Result<(), Error> {
    let name = metadata["name"].as_str().unwrap_or_default().to_owned();
    let mut spec = json!({"source": {"persistentVolumeClaimName": claim}});
    if let Some(class) = class {
        spec["volumeSnapshotClassName"] = json!(class);
    }
    let object = json!({
        "apiVersion": backup::snapshots().api_version,
        "kind": SNAPSHOT_KIND,
        "metadata": metadata,
        "spec": spec,
    });
    pass.kube.apply(&api(pass), &name, FIELD_MANAGER, &object).await.map(drop)
}

/// `spec`, filled from a snapshot, and at least as large as that.
pub fn filled_from(mut spec: PersistentVolumeClaimSpec, snapshot: &DynamicObject) -> PersistentVolumeClaimSpec {
    let source = TypedLocalObjectReference {
        api_group: Some(SNAPSHOT_GROUP.to_owned()),
        kind: SNAPSHOT_KIND.to_owned(),
        name: snapshot.name_any(),
    };
    spec.data_source = Some(source);
    let size = spec.resources.as_mut().and_then(|resources| resources.requests.as_mut()?.get_mut("storage"));
    let needed = serde_json::from_value(snapshot.data["status"]["restoreSize"].clone()).ok();
    if let Some((size, needed)) = size.zip(needed).filter(|(size, needed)| exceeds(needed, size)) {
        *size = needed;
    }
    spec
}

/// Takes and prunes. They have no owner, so they outlive the Kanidm. Returns what is wrong with them.
pub async fn maintain(
    pass: &Pass<'_>,
    observed: &mut Observed,
    state: &ClusterState,
) -> Result<Option<Blocker>, Error> {
    let settings: Option<&Snapshots> = pass.kanidm.spec.snapshots.as_ref().filter(|snapshots| snapshots.is_enabled());
    let mut pin = observed.pin.pin.clone();
    pin.history.snapshots_since = settings.map(|_| pin.history.snapshots_since.unwrap_or(state.now));
    if pin != observed.pin.pin && pin.uuid.is_some() {
        observed.pin.write(pass, pin.clone()).await?;
    }
    let Some(settings) = settings else {
        return Ok(None);
    };
    let Some(objects) = read(pass).await? else {
        return Ok(Some(Blocker::new("CrdMissing", NO_CRD)));
    };
    let all: Vec<_> = objects.iter().map(|object| summarize(pass, object)).collect();
    let policy = Policy {
        period: SignedDuration::from_mins(settings.period_minutes.unwrap_or(DEFAULT_PERIOD)),
        retained: settings.snapshots_retained.unwrap_or(DEFAULT_RETAINED).try_into().unwrap_or(usize::MAX),
        since: pin.history.snapshots_since.unwrap_or(Timestamp::MAX),
        domain: pin.uuid.as_deref().unwrap_or_default(),
        source: pass.kanidm.spec.snapshot_source(),
    };
    for surplus in policy.surplus(&all) {
        let uid = objects.iter().find(|object| object.name_any() == surplus.name).and_then(ResourceExt::uid);
        pass.kube.delete(&api(pass), &surplus.name, uid, DeleteParams::default()).await?;
    }
    if policy.is_due(&all, state.now) {
        let Some(node) = state.backup_source() else {
            return Ok(Some(Blocker::new("NoMember", "A snapshot is due, and no server is Ready")));
        };
        let name = format!("{}-{}", pass.kanidm.names().0, state.now.strftime("%Y%m%d-%H%M%S"));
        if objects.iter().any(|object| object.name_any() == name) {
            return Ok(Some(Blocker::new("SnapshotFailed", format!("VolumeSnapshot {name} exists already"))));
        }
        let metadata =
            json!({"name": name, "labels": pass.kanidm.names().labels(), "annotations": {DOMAIN: policy.domain}});
        take(pass, metadata, &names::claim(&node.name), settings.volume_snapshot_class_name.as_ref()).await?;
    }
    let verdict = policy.own(&all).into_iter().find(|snapshot| snapshot.ready || snapshot.error.is_some());
    Ok(verdict.filter(|newest| !newest.ready).map(|Snapshot { name, error, .. }| {
        Blocker::new("SnapshotFailed", format!("VolumeSnapshot {name}: {}", error.as_deref().unwrap_or_default()))
    }))
}

/// Makes the first claim from the template's snapshot, if no volume is left. Returns why no server may start yet.
///
/// The StatefulSets never name it: their clones would share an identity, and diverge in silence.
pub async fn seed(pass: &Pass<'_>, observed: &mut Observed, state: &ClusterState) -> Result<Option<Blocker>, Error> {
    let spec = &pass.kanidm.spec;
    let first = state.wanted().next();
    let Some(((source, template), first)) = spec.snapshot_source().zip(spec.persistent_storage()).zip(first) else {
        return Ok(None);
    };
    if first.claim.is_some()
        || observed.claims.iter().any(is_bound)
        || observed.pods.values().any(|pod| pod.metadata.deletion_timestamp.is_none())
    {
        return Ok(None);
    }
    if let Some(claim) = observed.doomed_claims.first() {
        return Ok(Some(Blocker::new("WaitingForSnapshot", format!("No server starts until claim {claim} has gone"))));
    }
    let objects = read(pass).await?.unwrap_or_default();
    let all: Vec<_> = objects.iter().map(|object| summarize(pass, object)).collect();
    let chosen = match resolve(source, &all, state.pin.uuid.as_ref()) {
        Ok(chosen) => objects.iter().find(|object| Some(&object.name_any()) == chosen.map(|chosen| &chosen.name)),
        Err(blocker) => return Ok(Some(blocker)),
    };
    let Some(snapshot) = chosen else {
        return Ok(None);
    };
    let mut claim = PersistentVolumeClaim::default();
    let given = template.metadata.clone().unwrap_or_default();
    claim.metadata.name = Some(names::claim(&first.name));
    claim.metadata.labels = given.labels;
    claim.metadata.annotations = given.annotations;
    claim.labels_mut().extend(pass.kanidm.names().group_labels(&first.group));
    claim.spec = template.plain_spec().map(|spec| filled_from(spec, snapshot));
    observed.claims.push(pass.kube.put(&pass.kube.api(pass.namespace), &claim, Mode::Real).await?);
    pass.announce("ClaimSeeded", &format!("{} starts from VolumeSnapshot {}", first.name, snapshot.name_any())).await;
    Ok(None)
}
