//! Why a pod cannot use its claim. A volume that is gone for good leaves its claim Bound, so only the pod shows it.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim, Pod};

use super::{events, pods};

/// How long a pod may wait for its volume before that is worth a word.
const PATIENCE: SignedDuration = SignedDuration::from_secs(20);
/// What the scheduler says when no machine that is left can reach the volume, since Kubernetes 1.32 and before it.
const NO_MACHINE: [&str; 2] = ["PersistentVolume's node affinity", "volume node affinity conflict"];

/// Whether a pod has been waiting to start for so long that its Events are worth reading.
pub fn is_stuck(pod: &Pod, now: Timestamp) -> bool {
    let is_pending = pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Pending");
    is_pending && pod.metadata.creation_timestamp.as_ref().is_some_and(|at| now.duration_since(at.0) >= PATIENCE)
}

/// `events` are the pod's, if it is stuck.
pub fn fault(pod: &Pod, claim: &PersistentVolumeClaim, events: Vec<Event>, now: Timestamp) -> Option<String> {
    let volume = claim.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())?;
    if pods::is_stranded(pod, now) {
        return Some(format!("its node {} does not answer", pod.spec.as_ref()?.node_name.as_ref()?));
    }
    if !is_stuck(pod, now) || pods::has_mounted(pod) {
        return None;
    }
    if claim.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Lost") {
        return Some(format!("PersistentVolume {volume} has been deleted"));
    }
    // A pod has other volumes too, and giving the data up would do nothing for a fault in one of those.
    let quoted = format!("\"{volume}\"");
    let own = events.into_iter().filter(|event| event.message.as_ref().is_some_and(|text| text.contains(&quoted)));
    match pods::why_unscheduled(pod) {
        Some(why) => NO_MACHINE.iter().any(|words| why.contains(words)).then_some(why),
        None => events::last_failure(own, &["FailedMount", "FailedAttachVolume"], &["SuccessfulAttachVolume"]),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{from_json, patched, second};

    #[test]
    fn only_a_lasting_fault_of_the_data_volume_counts() {
        let event = |reason: &str, volume: &str, at: i64| {
            json!({"metadata": {}, "involvedObject": {}, "reason": reason, "lastTimestamp": second(at),
                   "message": format!("{reason} for volume \"{volume}\"")})
        };
        let status = |status: Value| json!({"status": status});
        let unscheduled =
            |why: &str| status(json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": why}]}));
        let condition = |type_: &str, status: &str| json!({"type": type_, "status": status});
        let silent = status(
            json!({"phase": "Running", "conditions": [condition("Ready", "False"), condition("ContainersReady", "True")]}),
        );
        let deleted = |grace: i64| {
            json!({"metadata": {"deletionTimestamp": second(0), "deletionGracePeriodSeconds": grace},
                   "status": {"phase": "Running"}})
        };
        let pulling = status(json!({"conditions": [condition("PodReadyToStartContainers", "True")]}));
        let failed_mount = event("FailedMount", "pv-1", 5);
        let cases = [
            (json!({}), vec![failed_mount.clone()], 60, Some("FailedMount for volume \"pv-1\"")),
            (json!({}), vec![failed_mount.clone()], 10, None),
            (pulling, vec![failed_mount], 60, None),
            (json!({}), vec![event("FailedMount", "pv-10", 5), event("FailedMount", "extra", 5)], 60, None),
            (
                json!({}),
                vec![event("FailedAttachVolume", "pv-1", 5), event("SuccessfulAttachVolume", "pv-1", 6)],
                60,
                None,
            ),
            (
                unscheduled("2 had volume node affinity conflict"),
                vec![],
                60,
                Some("2 had volume node affinity conflict"),
            ),
            (unscheduled("3 Insufficient memory"), vec![], 60, None),
            (silent, vec![], 60, Some("its node n does not answer")),
            (deleted(30), vec![], 60, Some("its node n does not answer")),
            (deleted(0), vec![], 60, None),
        ];
        let claim = from_json(json!({"spec": {"volumeName": "pv-1"}}));
        let pending = json!({
            "metadata": {"creationTimestamp": second(0)},
            "spec": {"nodeName": "n", "containers": []},
            "status": {"phase": "Pending"},
        });
        for (index, (pod, events, now, expected)) in cases.into_iter().enumerate() {
            let found = fault(&from_json(patched(pending.clone(), pod)), &claim, from_json(json!(events)), second(now));
            assert_eq!(found.as_deref(), expected, "case {index}");
        }
    }
}
