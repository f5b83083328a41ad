//! What a Pod says about its server.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Container, ContainerStatus, Pod, PodCondition, PodSpec},
};
use kaniward_api::{
    annotations,
    layout::{AGENT_CONTAINER, DATA_VOLUME, SERVER_CONTAINER},
    names,
};
use kube::ResourceExt;

use crate::kanidm::{
    render::POD_HASH,
    state::{self, Outdated},
};

/// What `kubectl rollout restart` puts on the template.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// How long after its grace period a pod may still exist, if its kubelet is there to stop it.
const STOP_DELAY: SignedDuration = SignedDuration::from_secs(30);

/// What a plan needs to know of a pod, beside the StatefulSet that would make it again.
pub fn summarize(pod: &Pod, set: Option<&StatefulSet>, now: Timestamp) -> state::Pod {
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
    state::Pod {
        uid: pod.uid().unwrap_or_default(),
        image: pod.spec.as_ref().and_then(server_image).unwrap_or_default().to_owned(),
        ready: ready.is_some(),
        unready_for: unready_since
            .filter(|_| ready.is_none())
            .map(|since| now.duration_since(since.0))
            .unwrap_or_default(),
        available: ready_for.is_some_and(|time| min_ready == 0 || time.as_secs() >= min_ready.into()),
        terminating: pod.metadata.deletion_timestamp.is_some(),
        outdated: set.and_then(|set| why_outdated(pod, set, started)),
        ephemeral: !claims.any(|claim| claim.claim_name == names::claim(&pod.name_any())),
        claim_terminating: false,
        running_for: running_since(pod).map(|since| now.duration_since(since)).unwrap_or_default(),
        agentless: is_agentless(pod),
        started,
        labelled_writable: pod.labels().contains_key(names::WRITABLE_LABEL),
        cordoned: false,
        scheduled: pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()),
        stranded: is_stranded(pod, now),
        volume_fault: None,
        other_agent_image: template
            .is_some_and(|template| Some(agent_image(template)) != pod.spec.as_ref().map(agent_image)),
    }
}

/// Whether another operator made the pod.
pub fn is_agentless(pod: &Pod) -> bool {
    annotations::get(&pod.metadata, POD_HASH).is_none()
}

fn agent_image(pod: &PodSpec) -> Option<&str> {
    image_of(pod.init_containers.as_ref()?, AGENT_CONTAINER)
}

fn image_of<'a>(containers: &'a [Container], name: &str) -> Option<&'a str> {
    containers.iter().find(|container| container.name == name)?.image.as_deref()
}

/// How the pod that the StatefulSet would now make differs, if that is worth a restart.
fn why_outdated(pod: &Pod, set: &StatefulSet, started: bool) -> Option<Outdated> {
    // With its StatefulSet on the way out, nothing would make the pod again.
    let template = &set.spec.as_ref().filter(|_| set.metadata.deletion_timestamp.is_none())?.template;
    let wanted = template.metadata.clone().unwrap_or_default();
    let differs = |key| annotations::get(&wanted, key) != annotations::get(&pod.metadata, key);
    // Another agent image is no reason to restart a server, but may be what a stuck pod needs.
    let revision = set.status.as_ref().filter(|status| status.observed_generation == set.metadata.generation);
    let revision = revision.and_then(|status| status.update_revision.as_ref());
    let is_stuck_on_old =
        !started && revision.is_some_and(|revision| pod.labels().get("controller-revision-hash") != Some(revision));
    if !differs(POD_HASH) {
        return differs(RESTARTED_AT)
            .then_some(Outdated::RestartRequested)
            .or(is_stuck_on_old.then_some(Outdated::NeverStarted));
    }
    Some(if is_agentless(pod) {
        Outdated::NoAgent
    } else if pod.spec.as_ref().and_then(server_image) != template.spec.as_ref().and_then(server_image) {
        Outdated::Image
    } else {
        Outdated::Template
    })
}

/// Why the agent is not running, if it is not.
pub fn why_not_running(pod: &Pod) -> Option<String> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Some("the pod is terminating".to_owned());
    }
    if statuses(pod).any(|status| {
        status.name == SERVER_CONTAINER && status.state.as_ref().is_some_and(|state| state.running.is_some())
    }) {
        return None;
    }
    let waiting = statuses(pod).find_map(|status| {
        let waiting = status.state.as_ref()?.waiting.as_ref()?;
        let what = if status.name == AGENT_CONTAINER {
            "the agent's installer".to_owned()
        } else {
            format!("container {}", status.name)
        };
        Some(format!("{what} is waiting: {}", waiting.message.as_ref()?))
    });
    Some(why_unscheduled(pod).or(waiting).unwrap_or_else(|| "the pod is starting".to_owned()))
}

pub fn why_unscheduled(pod: &Pod) -> Option<String> {
    condition(pod, "PodScheduled")?.message.clone()
}

/// Whether the kubelet has mounted its volumes, which it does before anything else.
pub fn has_mounted(pod: &Pod) -> bool {
    is_true(pod, "PodReadyToStartContainers") || pod.status.as_ref().is_some_and(|status| status.pod_ip.is_some())
}

/// Whether its kubelet has fallen silent. Kubernetes then sets `Ready` alone to False, and can never finish a deletion.
pub fn is_stranded(pod: &Pod, now: Timestamp) -> bool {
    let has_gates = pod.spec.as_ref().is_some_and(|spec| spec.readiness_gates.iter().flatten().next().is_some());
    let is_overruled = !is_ready(pod) && is_true(pod, "ContainersReady") && !has_gates;
    // The kubelet sets the grace period to 0 once it has stopped the pod.
    let deadline =
        pod.metadata.deletion_timestamp.as_ref().filter(|_| pod.metadata.deletion_grace_period_seconds > Some(0));
    is_overruled || deadline.is_some_and(|at| now.duration_since(at.0) > STOP_DELAY)
}

/// Where its server can be reached, or why it cannot.
pub fn address(pod: &Pod) -> Result<IpAddr, String> {
    let address = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse().ok());
    why_not_running(pod).map_or_else(|| address.ok_or_else(|| "the pod has no address yet".to_owned()), Err)
}

fn running_since(pod: &Pod) -> Option<Timestamp> {
    let server = statuses(pod).find(|status| status.name == SERVER_CONTAINER)?;
    Some(server.state.as_ref()?.running.as_ref()?.started_at.as_ref()?.0)
}

pub fn is_ready(pod: &Pod) -> bool {
    is_true(pod, "Ready")
}

fn is_true(pod: &Pod, type_: &str) -> bool {
    condition(pod, type_).is_some_and(|condition| condition.status == "True")
}

pub fn server_image(pod: &PodSpec) -> Option<&str> {
    image_of(&pod.containers, SERVER_CONTAINER)
}

fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == type_)
}

fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses).flatten())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Outdated::*, *};
    use crate::testing::{from_json, patched};

    #[test]
    fn a_pod_is_outdated_for_a_reason_and_a_new_agent_image_is_none_while_it_runs() {
        let running = |image: &str| json!({"containers": [{"name": SERVER_CONTAINER, "image": image}]});
        let template = json!({"metadata": {"annotations": {POD_HASH: "1"}}, "spec": running("new")});
        let set =
            from_json(json!({"spec": {"template": template}, "status": {"updateRevision": "with another agent"}}));
        let cases = [
            (json!({}), "new", true, None),
            (json!({}), "new", false, Some(NeverStarted)),
            (json!({RESTARTED_AT: "earlier"}), "new", true, Some(RestartRequested)),
            (json!({POD_HASH: "0"}), "new", true, Some(Template)),
            (json!({POD_HASH: "0"}), "old", true, Some(Image)),
            (json!({POD_HASH: null}), "new", true, Some(NoAgent)),
        ];
        for (annotations, image, started, expected) in cases {
            let pod =
                patched(template.clone(), json!({"metadata": {"annotations": annotations}, "spec": running(image)}));
            assert_eq!(why_outdated(&from_json(pod), &set, started), expected);
        }
    }
}
