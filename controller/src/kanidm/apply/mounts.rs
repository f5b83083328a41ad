//! Annotating the pods whose mounted files are behind.

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kaniward_api::annotations;
use serde_json::json;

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

pub struct Synced {
    pub is_any_behind: bool,
    /// The pods that could not be annotated. The kubelet then takes its minute.
    pub failures: Vec<(String, Error)>,
}

pub async fn sync(pass: Pass<'_>, observed: &Observed, state: &ClusterState) -> Synced {
    let authority = AgentCertificates::of(&observed.agent_secret).map(|stored| stored.authority.to_base64url());
    let heartbeats = observed.tokens.heartbeats_digest();
    let mut is_any_behind = false;
    let mut patches = vec![];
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
            patches.push(annotate(pass, &node.name, value));
        }
    }
    Synced { is_any_behind, failures: join_all(patches).await.into_iter().filter_map(Result::err).collect() }
}

async fn annotate(pass: Pass<'_>, pod: &str, value: String) -> Result<(), (String, Error)> {
    let patch = json!({"metadata": {"annotations": {ANNOTATION: value}}});
    match pass.api::<Pod>().patch(pod, &patch, Mode::Real).await {
        Err(error) if error.code() != Some(404) => Err((pod.to_owned(), error)),
        _ => Ok(()),
    }
}
