//! What a Pod says about its server.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ContainerStatus, Pod, PodCondition, PodSpec},
};
use kaniward_api::{
    annotations,
    layout::{AGENT_CONTAINER, DATA_VOLUME, SERVER_CONTAINER},
    names,
};
use kube::ResourceExt;

use super::{plan, render::POD_HASH, takeover};

/// What `kubectl rollout restart` puts on the template.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub fn summarize(pod: &Pod, set: Option<&StatefulSet>, now: Timestamp) -> plan::Pod {
    let ready = condition(pod, "Ready").filter(|ready| ready.status == "True");
    let ready_for = ready.map(|ready| {
        ready.last_transition_time.as_ref().map_or(SignedDuration::MAX, |since| now.duration_since(since.0))
    });
    let changed = condition(pod, "Ready").and_then(|ready| ready.last_transition_time.as_ref());
    let unready_since = changed.or(pod.metadata.creation_timestamp.as_ref());
    let min_ready = set.and_then(|set| set.spec.as_ref()?.min_ready_seconds).unwrap_or(0);
    let started = statuses(pod).any(|status| {
        let state = status.state.clone().unwrap_or_default();
        status.name == SERVER_CONTAINER
            && (status.restart_count > 0 || state.running.is_some() || state.terminated.is_some())
    });
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let mut claims = volumes
        .filter(|volume| volume.name == DATA_VOLUME)
        .filter_map(|volume| volume.persistent_volume_claim.as_ref());
    let template = set.and_then(|set| set.spec.as_ref()?.template.spec.as_ref());
    plan::Pod {
        uid: pod.uid().unwrap_or_default(),
        image: pod.spec.as_ref().and_then(server_image).unwrap_or_default().to_owned(),
        ready: ready.is_some(),
        unready_for: unready_since
            .filter(|_| ready.is_none())
            .map(|since| now.duration_since(since.0))
            .unwrap_or_default(),
        available: ready_for.is_some_and(|time| min_ready == 0 || time.as_secs() >= min_ready.into()),
        terminating: pod.metadata.deletion_timestamp.is_some(),
        outdated: set.is_some_and(|set| is_outdated(pod, set, started)),
        ephemeral: !claims.any(|claim| claim.claim_name == names::claim(&pod.name_any())),
        doomed: false,
        running_for: running_since(pod).map(|since| now.duration_since(since)).unwrap_or_default(),
        inherited: takeover::is_inherited(pod),
        started,
        labelled_writable: pod.labels().contains_key(names::WRITABLE_LABEL),
        cordoned: false,
        other_agent_image: template
            .is_some_and(|template| Some(agent_image(template)) != pod.spec.as_ref().map(agent_image)),
    }
}

fn agent_image(pod: &PodSpec) -> Option<&str> {
    pod.init_containers.as_ref()?.iter().find(|container| container.name == AGENT_CONTAINER)?.image.as_deref()
}

fn is_outdated(pod: &Pod, set: &StatefulSet, started: bool) -> bool {
    let Some(template) = set.spec.as_ref().map(|spec| &spec.template) else {
        return false;
    };
    let wanted = template.metadata.clone().unwrap_or_default();
    let differs = |key| annotations::get(&wanted, key) != annotations::get(&pod.metadata, key);
    // Another agent image is no reason to restart a server, but may be what a stuck pod needs.
    let revision = set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation);
    let revision = revision.and_then(|status| status.update_revision.as_ref());
    let is_stuck_on_old =
        !started && revision.is_some_and(|revision| pod.labels().get("controller-revision-hash") != Some(revision));
    // With its StatefulSet on the way out, nothing would make the pod again.
    set.metadata.deletion_timestamp.is_none() && (differs(POD_HASH) || differs(RESTARTED_AT) || is_stuck_on_old)
}

/// Why the agent is not running, if it is not.
pub fn obstacle(pod: &Pod) -> Option<String> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Some("the pod is terminating".to_owned());
    }
    if statuses(pod).any(|status| {
        status.name == SERVER_CONTAINER && status.state.as_ref().is_some_and(|state| state.running.is_some())
    }) {
        return None;
    }
    let unscheduled = condition(pod, "PodScheduled").and_then(|scheduled| scheduled.message.clone());
    let waiting = statuses(pod).find_map(|status| {
        let waiting = status.state.as_ref()?.waiting.as_ref()?;
        let what = if status.name == AGENT_CONTAINER {
            "the agent's installer".to_owned()
        } else {
            format!("container {}", status.name)
        };
        Some(format!("{what} is waiting: {}", waiting.message.as_ref()?))
    });
    Some(unscheduled.or(waiting).unwrap_or_else(|| "the pod is starting".to_owned()))
}

/// Where its server can be reached, or why it cannot.
pub fn address(pod: &Pod) -> Result<IpAddr, String> {
    let address = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok());
    obstacle(pod).map_or_else(|| address.ok_or_else(|| "the pod has no address yet".to_owned()), Err)
}

fn running_since(pod: &Pod) -> Option<Timestamp> {
    let server = statuses(pod).find(|status| status.name == SERVER_CONTAINER)?;
    Some(server.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0)
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

pub fn server_image(pod: &PodSpec) -> Option<&str> {
    pod.containers.iter().find(|container| container.name == SERVER_CONTAINER)?.image.as_deref()
}

fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses).flatten())
}
