//! Growing the servers' claims. A StatefulSet only creates them, so that falls to us.

use k8s_openapi::{api::core::v1::PersistentVolumeClaim, apimachinery::pkg::api::resource::Quantity};
use kaniward_api::{KanidmSpec, quantity::exceeds};
use kube::ResourceExt;

use crate::{
    kanidm::state::{ClusterState, Node},
    runtime::conditions::Blocker,
};

/// The reason while a volume is smaller than its claim now asks.
pub const GROWING: &str = "Growing";

/// The reason while something keeps it from growing.
pub const CANNOT_GROW: &str = "CannotGrow";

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

/// How far a claim that has been asked to grow is, in its own words. `failure` is what its Events say has gone wrong.
pub fn growth(claim: &PersistentVolumeClaim, shortfall: &Shortfall<'_>, failure: Option<String>) -> Blocker {
    let conditions = claim.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let conditions: Vec<_> = conditions.filter(|each| each.status == "True" && each.type_.contains("Resiz")).collect();
    let has_error = conditions.iter().any(|each| each.type_.ends_with("Error"));
    let failure = failure.filter(|_| !has_error);
    let reason = if has_error || failure.is_some() { CANNOT_GROW } else { GROWING };
    let mut parts =
        vec![format!("Claim {} is to grow from {} to {}", claim.name_any(), shortfall.capacity.0, shortfall.wanted.0)];
    for condition in conditions {
        let message = condition.message.as_deref().unwrap_or("under way");
        parts.push(format!("{}: {}", condition.type_, message.trim_end_matches('.')));
    }
    parts.extend(failure);
    Blocker::new(reason, parts.join(". "))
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

    #[test]
    fn status_repeats_what_the_claim_says() {
        let condition = |type_: &str, message: &str| json!({"type": type_, "status": "True", "message": message});
        let cases = [
            (json!([]), None, GROWING, ""),
            (
                json!([condition("FileSystemResizePending", "Restart it.")]),
                None,
                GROWING,
                ". FileSystemResizePending: Restart it",
            ),
            (json!([condition("ControllerResizeError", "no")]), Some("no"), CANNOT_GROW, ". ControllerResizeError: no"),
            (json!([{"type": "Resizing", "status": "True"}]), Some("no"), CANNOT_GROW, ". Resizing: under way. no"),
        ];
        let spec = kanidm(json!({})).spec;
        for (conditions, failure, reason, details) in cases {
            let status = json!({"capacity": {"storage": "1Gi"}, "conditions": conditions});
            let claim = from_json(json!({"metadata": {"name": "c"}, "status": status}));
            let blocker = growth(&claim, &shortfall(&spec, &claim).unwrap(), failure.map(str::to_owned));
            assert_eq!(blocker, Blocker::new(reason, format!("Claim c is to grow from 1Gi to 2Gi{details}")));
        }
    }
}
