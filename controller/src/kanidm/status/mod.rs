//! Saying what was found: conditions, counts, and an Event when something goes wrong.

mod conditions;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kaniward_api::{
    Findings, Kanidm, KanidmStatus,
    kanidm::{ReplicaState, ReplicaStatus, VersionStatus, image_tag},
};
use kube::{
    Resource, ResourceExt,
    api::{DynamicObject, ObjectMeta},
    runtime::events::EventType,
};
use serde_json::json;

use super::{
    appearance::Appearance,
    children, claims, kanidms, mail,
    observe::Observed,
    passwords,
    plan::{
        Blocker, ClusterState, Node, Plan, domain, restore::RESTORING, rollout::CHANGE_WAITING,
        roster::certificate_fault, upgrade,
    },
    resource, spec, takeover,
    upgrade::Clearance,
};
use crate::runtime::{
    Error,
    conditions::{Conditions, UNTESTED},
    images::DOWNLOADING,
    kube::Kube,
};
use conditions::Evidence;

const READY: &str = "Ready";
const PROGRESSING: &str = "Progressing";
pub const TLS_SECRET_READY: &str = "TlsSecretReady";
pub const DIRECTORY_SYNCED: &str = "DirectorySynced";
const REPLICA_FAILURE: &str = "ReplicaFailure";

/// What a pass has concluded.
#[derive(Default)]
pub struct Assessment {
    pub findings: Findings,
    pub freeze: Option<Blocker>,
    pub upgrade: Clearance,
    pub children: children::Outcome,
    pub plan: Plan,
    pub passwords: Option<Blocker>,
    pub tokens: Option<Blocker>,
    pub storage: Option<Blocker>,
    /// Why no server may start.
    pub seed: Option<Blocker>,
    pub snapshots: Option<Blocker>,
    pub appearance: Appearance,
    pub mail: Option<Blocker>,
    /// Why drift in the directory goes uncorrected.
    pub directory: Option<Blocker>,
    /// Steps that were tried in vain.
    pub failures: Vec<String>,
    pub acted: bool,
}

impl Assessment {
    pub fn new(freeze: Option<Blocker>, findings: Findings, stored: &KanidmStatus) -> Self {
        Self {
            findings,
            freeze,
            passwords: Some(passwords::untested()),
            tokens: Some(passwords::untested()),
            appearance: Appearance {
                blocker: Some(passwords::untested()),
                image: stored.domain_appearance_image.clone(),
            },
            mail: Some(passwords::untested()),
            ..Self::default()
        }
    }
}

pub fn build(
    kanidm: &Kanidm,
    observed: &Observed,
    state: &ClusterState,
    found: &Assessment,
    stored: &KanidmStatus,
    now: Timestamp,
) -> KanidmStatus {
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
        conditions: Evidence { kanidm, observed, state, found }.conditions(Conditions::new(
            &stored.conditions,
            &kanidm.metadata,
            now,
        )),
        replica_statuses: state.nodes.iter().map(|node| replica(kanidm, state, node, stored, now)).collect(),
        version: version(observed, &found.upgrade),
        last_backup_time: last_backup(state, stored),
        tls_certificate_expiry: observed.tls.leaf.as_ref().map(|leaf| Time(leaf.not_after)),
        tls_certificate_hosts: observed.tls.leaf.as_ref().map(|leaf| leaf.hosts.clone()),
        active_server: state.active.clone(),
        domain_appearance_image: found.appearance.image.clone(),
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

fn version(observed: &Observed, clearance: &Clearance) -> Option<VersionStatus> {
    let history = &observed.pin.pin.history;
    let is_refused = clearance.blocker.as_ref().is_some_and(|blocker| blocker.reason == upgrade::REFUSED);
    Some(VersionStatus {
        image_tag: image_tag(history.image.as_ref()?).to_owned(),
        server: history.version.clone()?,
        upgrade_check_result: clearance.passed.map(|passed| if passed { "passed" } else { "failed" }.to_owned()),
        compatibility_result: if is_refused { "incompatible" } else { "compatible" }.to_owned(),
    })
}

fn why_unready(node: &Node) -> String {
    match &node.report {
        Ok(report) => report.unready.clone().unwrap_or_else(|| "the pod is not available yet".to_owned()),
        Err(reason) => reason.clone(),
    }
}

/// The status of a Kanidm that could not be looked at. Only `Ready` speaks for this generation.
pub fn failed(stored: &KanidmStatus, meta: &ObjectMeta, reason: &str, message: &str, now: Timestamp) -> KanidmStatus {
    let mut conditions = Conditions::new(&stored.conditions, meta, now);
    conditions.set(READY, "False", reason, message);
    conditions.list.extend(stored.conditions.iter().filter(|old| old.type_ != READY).cloned());
    KanidmStatus { observed_generation: meta.generation, conditions: conditions.list, ..stored.clone() }
}

/// Whether nothing is expected to change by itself.
pub fn is_settled(status: &KanidmStatus) -> bool {
    let is = |type_: &str, value: &str| {
        status.conditions.iter().any(|condition| condition.type_ == type_ && condition.status == value)
    };
    is(READY, "True") && is(PROGRESSING, "False")
}

pub async fn write(
    kube: &Kube,
    namespace: &str,
    object: &DynamicObject,
    stored: &KanidmStatus,
    status: &KanidmStatus,
) -> Result<(), Error> {
    // The uid keeps this off a Kanidm that was created again meanwhile.
    let patch = json!({"metadata": {"uid": object.uid()}, "status": status});
    kube.merge_status(&kanidms(kube, namespace), &object.name_any(), &patch).await?;

    let is_news =
        |new: &&Condition| !stored.conditions.iter().any(|old| old.type_ == new.type_ && old.reason == new.reason);
    let mut told = vec![];
    for condition in status.conditions.iter().filter(is_news) {
        if let Some(type_) = event_type(condition).filter(|_| !told.contains(&&condition.reason)) {
            kube.event(&object.object_ref(&resource()), type_, &condition.reason, &condition.message).await;
            told.push(&condition.reason);
        }
    }
    Ok(())
}

/// Whether a condition's change is worth an Event. The steps of an ordinary start announce themselves.
fn event_type(condition: &Condition) -> Option<EventType> {
    const IN_PASSING: &[&str] = &[
        "ReplicasNotReady",
        "ReplicasLeaving",
        "NoReplicaReady",
        "AdminSecretMissing",
        "DomainFounded",
        "DomainJoined",
        "DomainPinned",
        "NodeRefreshed",
        "VolumeTrusted",
        "WaitingToRefresh",
        "RollingOut",
        "ScaledToZero",
        "UpgradeWaiting",
        claims::GROWING,
        domain::WAITING,
        UNTESTED,
        DOWNLOADING,
        "MailSenderStarting",
        spec::PAUSED,
        takeover::TAKING_OVER,
        RESTORING,
        "DomainRestored",
        "RestoreWithdrawn",
    ];
    match (condition.type_.as_str(), condition.status.as_str(), condition.reason.as_str()) {
        (READY, "True", _) => Some(EventType::Normal),
        (REPLICA_FAILURE, "True", _) | (_, _, CHANGE_WAITING) => Some(EventType::Warning),
        (PROGRESSING | REPLICA_FAILURE, _, _) => None,
        (_, "False", reason) if !IN_PASSING.contains(&reason) => Some(EventType::Warning),
        _ => None,
    }
}
