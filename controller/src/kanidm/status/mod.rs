//! Saying what a pass found: conditions, counts, metrics, and an Event when something goes wrong.

mod conditions;
mod events;
pub mod metrics;
mod outcome;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kaniward_api::{
    Kanidm, KanidmStatus,
    kanidm::{DomainSettings, ReplicaState, ReplicaStatus, VersionStatus, image_tag},
};
use kube::{
    Resource, ResourceExt,
    api::{DynamicObject, ObjectMeta},
    runtime::events::EventType,
};

pub use conditions::{DIRECTORY_SYNCED, READY, STEP_FAILED};
pub use outcome::Outcome;

use super::{
    apply::upgrade::UpgradeCheck,
    context::{Context, resource},
    observe::Observed,
    plan::{roster::certificate_fault, upgrade},
    provision::mail,
    state::{ClusterState, Node},
};
use crate::runtime::{
    Error,
    conditions::{Blocker, Conditions},
    locked,
};
use conditions::{Evidence, PROGRESSING, why_unready};

pub fn build(
    kanidm: &Kanidm,
    observed: &Observed,
    state: &ClusterState,
    outcome: &Outcome,
    stored: &KanidmStatus,
) -> KanidmStatus {
    let now = state.now;
    let wanted = state.wanted().count();
    let available = state.wanted().filter(|node| node.is_available()).count();
    let is_updated = |node: &&Node| node.pod.is_some() && !node.is_outdated() && !node.runs_old_config();
    let first_group = kanidm.spec.replica_groups.first().map(|group| &group.name);
    let is_in_first = |node: &&Node| node.pod.is_some() && Some(&node.group) == first_group;
    KanidmStatus {
        observed_generation: kanidm.metadata.generation,
        replicas: observed.pods.len(),
        first_group_replicas: state.nodes.iter().chain(&state.idle).filter(is_in_first).count(),
        available_replicas: available,
        unavailable_replicas: wanted - available,
        updated_replicas: state.wanted().filter(is_updated).count(),
        replica_column: format!("{available}/{wanted}"),
        secret_name: observed.admin.0.as_ref().map(ResourceExt::name_any),
        domain_uuid: observed.pin.pin.uuid.clone(),
        conditions: Evidence { kanidm, observed, state, outcome }.conditions(Conditions::new(
            &stored.conditions,
            &kanidm.metadata,
            now,
        )),
        replica_statuses: state.nodes.iter().map(|node| replica(kanidm, state, node, stored, now)).collect(),
        version: version(observed, &outcome.upgrade),
        last_backup_time: last_backup(state, stored),
        tls_certificate_expiry: observed.tls.leaf.as_ref().map(|leaf| Time(leaf.not_after)),
        tls_certificate_hosts: observed.tls.leaf.as_ref().map(|leaf| leaf.hosts.clone()),
        active_server: state.active.clone(),
        domain_appearance_image: outcome.provisioned.logo.clone(),
        domain_settings: Some(outcome.provisioned.applied_settings.clone())
            .filter(|own| *own != DomainSettings::default()),
        mail_sender: mail::status(kanidm, observed),
    }
}

fn replica(kanidm: &Kanidm, state: &ClusterState, node: &Node, stored: &KanidmStatus, now: Timestamp) -> ReplicaStatus {
    // The first estimate stands, or each pass would write another.
    let earlier = stored.replica_statuses.iter().find(|old| old.pod_name == node.name);
    let lagging = node.report.as_ref().ok().filter(|report| report.in_sync == Some(false));
    let lagging_since = lagging.and_then(|report| {
        let estimate = Timestamp::from_second(now.as_second().saturating_sub_unsigned(report.lag_seconds));
        earlier.and_then(|old| old.lagging_since.clone()).or(estimate.ok().map(Time))
    });
    let readiness = if node.is_ready() { ReplicaState::Ready } else { ReplicaState::Pending };
    ReplicaStatus {
        pod_name: node.name.clone(),
        statefulset_name: kanidm.names().stateful_set(&node.group),
        state: certificate_fault(state, node).unwrap_or(readiness),
        message: (!node.is_ready()).then(|| why_unready(node)),
        role: node.role,
        member: node.database().map(|_| state.is_member(node)),
        in_sync: node.report.as_ref().ok().and_then(|report| report.in_sync),
        certificate_expiry: node.known_certificate().map(|certificate| Time(certificate.not_after)),
        version: node.report.as_ref().ok().and_then(|report| report.version.clone()),
        lagging_since,
    }
}

/// What was last known stands while no server can say. A status has whole seconds.
fn last_backup(state: &ClusterState, stored: &KanidmStatus) -> Option<Time> {
    let newest = state.serving().filter_map(|node| node.report.as_ref().ok()?.last_backup).max();
    let newest = newest.and_then(|time| Timestamp::from_second(time.as_second()).ok());
    newest.map(Time).or_else(|| stored.last_backup_time.clone().filter(|_| stored.domain_uuid == state.pin.uuid))
}

fn version(observed: &Observed, check: &UpgradeCheck) -> Option<VersionStatus> {
    let history = &observed.pin.pin.history;
    let is_refused = check.blocker.as_ref().is_some_and(|blocker| blocker.reason == upgrade::REFUSED);
    Some(VersionStatus {
        image_tag: image_tag(history.image.as_ref()?).to_owned(),
        server: history.version.clone()?,
        upgrade_check_result: check.passed.map(|passed| if passed { "passed" } else { "failed" }.to_owned()),
        compatibility_result: if is_refused { "incompatible" } else { "compatible" }.to_owned(),
    })
}

/// The status of a Kanidm that could not be looked at. Only `Ready` speaks for this generation.
pub fn failed(stored: &KanidmStatus, meta: &ObjectMeta, cause: &Blocker, now: Timestamp) -> KanidmStatus {
    let mut conditions = Conditions::new(&stored.conditions, meta, now);
    conditions.set(READY, "False", cause.reason, &cause.message);
    conditions.keep_others();
    KanidmStatus { observed_generation: meta.generation, conditions: conditions.list, ..stored.clone() }
}

/// Adds the condition `CrdsInstalled` for as long as it is False. No other place would show that a CRD was refused.
pub fn note_crds(
    context: &Context,
    meta: &ObjectMeta,
    stored: &KanidmStatus,
    status: &mut KanidmStatus,
    now: Timestamp,
) {
    const CRDS_INSTALLED: &str = "CrdsInstalled";
    status.conditions.retain(|condition| condition.type_ != CRDS_INSTALLED);
    if let Some(blocker) = locked(&context.settings.pending_crds).blocker() {
        let mut conditions = Conditions::new(&stored.conditions, meta, now);
        conditions.good(CRDS_INSTALLED, Some(&blocker), "", "");
        status.conditions.extend(conditions.list);
    }
}

/// Whether nothing is expected to change by itself.
pub fn is_settled(status: &KanidmStatus) -> bool {
    let is = |type_: &str, value: &str| {
        status.conditions.iter().any(|condition| condition.type_ == type_ && condition.status == value)
    };
    is(READY, "True") && is(PROGRESSING, "False")
}

/// Stores a status, and records an Event for each condition whose change is worth one.
pub async fn write(
    context: &Context,
    object: &DynamicObject,
    stored: &KanidmStatus,
    status: &KanidmStatus,
) -> Result<(), Error> {
    let about = object.object_ref(&resource());
    let written = context.kanidms(&object.namespace().unwrap_or_default()).patch_status(&object.metadata, status).await;
    if let Err(error) = &written
        && !matches!(error.code(), Some(404 | 409))
    {
        context
            .kube
            .event(&about, EventType::Warning, "StatusNotWritten", &format!("Status is out of date: {error}"))
            .await;
    }
    written?;
    for (type_, condition) in events::for_changes(&stored.conditions, &status.conditions) {
        context.kube.event(&about, type_, &condition.reason, &condition.message).await;
    }
    Ok(())
}
