//! Growing the servers' claims. A StatefulSet only creates them, so that falls to us.

use k8s_openapi::{api::core::v1::PersistentVolumeClaim, apimachinery::pkg::api::resource::Quantity};
use kaniward_api::{KanidmSpec, quantity::exceeds};

use crate::{
    kanidm::state::{ClusterState, Node},
    runtime::conditions::Blocker,
};

/// The reason while a volume is smaller than its claim now asks.
pub const GROWING: &str = "Growing";

/// A claim whose volume is smaller than the template asks.
#[derive(Debug, PartialEq)]
pub struct Shortfall<'a> {
    pub capacity: &'a Quantity,
    pub wanted: &'a Quantity,
    /// Whether the claim itself asks for enough already, and only the volume has to follow.
    pub is_requested: bool,
}

pub fn shortfall<'a>(spec: &'a KanidmSpec, claim: &'a PersistentVolumeClaim) -> Option<Shortfall<'a>> {
    let template = spec.persistent_storage()?.spec.as_ref()?;
    let wanted = template.resources.as_ref()?.requests.as_ref()?.get("storage")?;
    let capacity = claim.status.as_ref()?.capacity.as_ref()?.get("storage")?;
    let requested = claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()?.get("storage"));
    let is_requested = requested.is_some_and(|requested| !exceeds(wanted, requested));
    exceeds(wanted, capacity).then_some(Shortfall { capacity, wanted, is_requested })
}

/// Names the claims that someone has deleted under a running server.
pub fn terminating(state: &ClusterState) -> Option<Blocker> {
    let nodes = state.wanted().filter(|node| node.is_claim_terminating() && node.data().is_some());
    let message =
        |node: &Node| format!("The claim of {} is being deleted, and its data will go with the pod", node.name);
    Blocker::joined("ClaimTerminating", nodes.map(message))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{from_json, kanidm};

    #[test]
    fn a_claim_is_asked_to_grow_once_and_never_to_shrink() {
        let spec = kanidm(json!({})).spec;
        let cases = [
            ("1Gi", Some("1Gi"), Some(false)),
            ("2048Mi", Some("1Gi"), Some(true)),
            ("1Gi", Some("2Gi"), None),
            ("3Gi", Some("3Gi"), None),
            ("1Gi", None, None),
        ];
        for (requested, capacity, is_requested) in cases {
            let status = capacity.map(|capacity| json!({"capacity": {"storage": capacity}}));
            let claim =
                from_json(json!({"spec": {"resources": {"requests": {"storage": requested}}}, "status": status}));
            assert_eq!(
                shortfall(&spec, &claim).map(|found| found.is_requested),
                is_requested,
                "{requested} {capacity:?}"
            );
        }
    }
}
