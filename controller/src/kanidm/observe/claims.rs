//! What a claim says about its volume.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kaniward_api::annotations;
use kube::ResourceExt;

use crate::kanidm::state::Claim;

/// On a claim: the domain that loses nothing if it is deleted.
pub const RELEASED: &str = "kanidm.kaniop.rs/released";
/// A driver that can grow a mounted file system does so at the kubelet's next sync, which comes within 90 s.
const ONLINE_RESIZE_TIME: SignedDuration = SignedDuration::from_mins(2);

pub fn summarize(claim: &PersistentVolumeClaim) -> Claim {
    let released = annotations::get(&claim.metadata, RELEASED).map(str::to_owned);
    Claim { uid: claim.uid().unwrap_or_default(), bound: is_bound(claim), released }
}

/// Whether it has a volume, or names one.
pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.spec.as_ref().is_some_and(|spec| spec.volume_name.as_ref().is_some_and(|name| !name.is_empty()))
}

/// Whether its file system waits to be mounted again in order to grow, and has not been since it began to wait.
pub fn awaits_restart(claim: &PersistentVolumeClaim, pod: &Pod, now: Timestamp) -> bool {
    let mut conditions = claim.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let pending = conditions.find(|each| each.type_ == "FileSystemResizePending" && each.status == "True");
    pending.and_then(|pending| pending.last_transition_time.as_ref()).is_some_and(|since| {
        now.duration_since(since.0) >= ONLINE_RESIZE_TIME && pod.creation_timestamp().is_some_and(|made| made < *since)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{from_json, second};

    #[test]
    fn a_pod_is_restarted_once_for_a_resize_that_does_not_happen_by_itself() {
        let cases = [
            ("FileSystemResizePending", 0, 220, true),
            ("FileSystemResizePending", 0, 219, false),
            ("FileSystemResizePending", 221, 900, false),
            ("Resizing", 0, 900, false),
        ];
        for (type_, pod_made, now, expected) in cases {
            let condition = json!({"type": type_, "status": "True", "lastTransitionTime": second(100)});
            let claim = from_json(json!({"status": {"conditions": [condition]}}));
            let pod = from_json(json!({"metadata": {"creationTimestamp": second(pod_made)}}));
            assert_eq!(awaits_restart(&claim, &pod, second(now)), expected, "{type_} {pod_made} {now}");
        }
    }
}
