//! Annotating the pods whose mounted files are behind.

use k8s_openapi::api::core::v1::Pod;
use kaniward_api::annotations;
use serde_json::json;
use tracing::debug;

use crate::{
    kanidm::{
        context::Pass,
        observe::{Observed, pods},
        plan::mounts::{self, ANNOTATION, Mounts, Sync},
        secrets::AgentCertificates,
        state::ClusterState,
    },
    runtime::{Error, kube::Mode},
};

/// Returns whether any pod is behind.
pub async fn sync(pass: Pass<'_>, observed: &Observed, state: &ClusterState) -> Result<bool, Error> {
    let authority = AgentCertificates::of(&observed.agent_secret).map(|stored| stored.authority.to_base64url());
    let heartbeats = observed.tokens.heartbeats_digest();
    let mut is_any_behind = false;
    for node in state.nodes.iter().filter(|node| !node.is_agentless()) {
        let Some(pod) = observed.pods.get(&node.name).filter(|pod| pods::why_not_running(pod).is_none()) else {
            continue;
        };
        let wanted = Mounts {
            pin: observed.pin.pin.uuid.as_deref(),
            config: &node.config,
            roster: &state.roster_digest,
            heartbeats: heartbeats.as_deref(),
            tls: observed.tls.digest.as_deref(),
            authority: authority.as_deref(),
        };
        let annotation = annotations::get(&pod.metadata, ANNOTATION);
        let sync = mounts::decide(&wanted, node.report.as_ref().ok(), annotation, state.now);
        is_any_behind |= sync != Sync::Current;
        if let Sync::Annotate(value) = sync {
            let patch = json!({"metadata": {"annotations": {ANNOTATION: value}}});
            match pass.api::<Pod>().patch(&node.name, &patch, Mode::Real).await {
                // Some clusters forbid this, and the kubelet then takes its minute.
                Err(Error::Rejected(status)) => debug!(pod = node.name, status.message, "cannot touch the pod"),
                other => drop(other?),
            }
        }
    }
    Ok(is_any_behind)
}
