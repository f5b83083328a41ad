//! Carrying out what was decided.

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kaniward_api::{annotations, names};
use kaniward_certs::digest;
use kaniward_client::agent::Account;
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::json;
use tracing::debug;

use super::{
    Pass,
    agents::{AgentAccess, Contact},
    claims::RELEASED,
    failover,
    observe::Observed,
    passwords,
    plan::{Action, ClusterState, Step},
    pods,
};
use crate::runtime::{Error, kube::Mode};

/// On a pod: what it should have mounted when it was last touched, and when that was.
const MOUNTS: &str = "kanidm.kaniop.rs/mounts";
/// The kubelet may hear of the touch before it hears of the change.
const TOUCH_AGAIN_AFTER: SignedDuration = SignedDuration::from_secs(3);

/// Takes the steps, and returns how each went. Orders go to different nodes, so they run side by side.
pub async fn carry_out<'a>(
    pass: &Pass<'_>,
    observed: &mut Observed,
    steps: &'a [Step],
) -> Vec<(&'a Step, Result<(), Error>)> {
    let mut outcomes = vec![];
    let mut orders = vec![];
    for step in steps {
        let outcome = match &step.action {
            Action::Order { node, order } => {
                orders.push((step, observed.contact(node).and_then(Contact::agent).cloned(), order));
                continue;
            }
            Action::Pin(pin) => observed.pin.write(pass, pin.clone()).await,
            Action::Found { node } => found(pass, observed, node).await,
            Action::Replace { node } => {
                let uid = observed.pods.get(node).and_then(ResourceExt::uid).unwrap_or_default();
                pass.kube.delete(&pass.kube.api::<Pod>(pass.namespace), node, Some(uid), DeleteParams::default()).await
            }
            Action::Activate { node } => {
                let service = observed.children.service(pass.kanidm.names().0).unwrap_or_default();
                match failover::activate(pass.kube, &service, node).await {
                    Ok(()) => Ok(()),
                    // The other steps may stop the server that still has the clients.
                    Err(error) => return vec![(step, Err(error))],
                }
            }
            Action::Mark { node, released } => {
                let patch =
                    json!({"metadata": {"uid": claim_uid(observed, node), "annotations": {RELEASED: released}}});
                pass.kube.merge(&claim_api(pass), &names::claim(node), &patch, Mode::Real).await.map(drop)
            }
            Action::DeleteClaim { node } => {
                pass.kube
                    .delete(
                        &claim_api(pass),
                        &names::claim(node),
                        Some(claim_uid(observed, node)),
                        DeleteParams::default(),
                    )
                    .await
            }
        };
        outcomes.push((step, outcome));
    }
    let mut calls = vec![];
    for (step, agent, order) in orders {
        calls.push(async move { (step, async { pass.kube.as_leader(agent?.order(order)).await.map(drop) }.await) });
    }
    outcomes.extend(join_all(calls).await);
    for (step, _) in outcomes.iter().filter(|(_, outcome)| outcome.is_ok()) {
        pass.announce(step.reason, &step.note).await;
    }
    outcomes
}

async fn found(pass: &Pass<'_>, observed: &mut Observed, node: &str) -> Result<(), Error> {
    let contact = observed.contact(node)?.clone();
    let domain = contact.report.database.as_ref().map(|database| database.domain_uuid.as_str()).unwrap_or_default();
    passwords::reset(pass, &mut observed.admin, &contact, domain, &Account::ALL).await
}

fn claim_api(pass: &Pass<'_>) -> Api<PersistentVolumeClaim> {
    pass.kube.api(pass.namespace)
}

fn claim_uid(observed: &Observed, node: &str) -> String {
    observed.claim(node).and_then(ResourceExt::uid).unwrap_or_default()
}

/// Touches each pod whose mounted files are behind. That cuts the kubelet's minute to a second.
///
/// Returns whether any is behind.
pub async fn hasten_mounts(
    pass: &Pass<'_>,
    observed: &Observed,
    state: &ClusterState,
    access: Option<&AgentAccess>,
    now: Timestamp,
) -> Result<bool, Error> {
    let pin = &observed.pin.pin.uuid;
    let authority = access.map(|access| access.authority.to_base64url());
    let heartbeats = observed.tokens.heartbeats_digest();
    let mut any_behind = false;
    for node in state.nodes.iter().filter(|node| !node.is_inherited()) {
        let Some(pod) = observed.pods.get(&node.name).filter(|pod| pods::obstacle(pod).is_none()) else {
            continue;
        };
        let wanted = json!([pin, node.config, state.roster_digest, heartbeats, observed.tls.digest, authority]);
        let wanted = format!("{:.16}", digest([wanted.to_string()]));
        let touched = annotations::get(&pod.metadata, MOUNTS)
            .and_then(|value| value.strip_prefix(&wanted)?.trim().parse::<Timestamp>().ok());
        let (is_behind, is_due) = match &node.report {
            Ok(report) => (
                report.pin != *pin
                    || report.mounted_config.as_ref() != Some(&node.config)
                    || report.mounted_roster.as_ref() != Some(&state.roster_digest)
                    || report.mounted_heartbeats != heartbeats
                    || report.mounted_tls != observed.tls.digest,
                touched.is_none_or(|at| now.duration_since(at) >= TOUCH_AGAIN_AFTER),
            ),
            // It may lack the agent's certificates, or be out of reach for good: once is enough.
            Err(_) => (true, touched.is_none()),
        };
        any_behind |= is_behind;
        if is_behind && is_due {
            let patch = json!({"metadata": {"annotations": {MOUNTS: format!("{wanted} {now:.0}")}}});
            match pass.kube.merge(&pass.kube.api::<Pod>(pass.namespace), &node.name, &patch, Mode::Real).await {
                // Some clusters forbid this, and the kubelet then takes its minute.
                Err(Error::Rejected(status)) => debug!(pod = node.name, status.message, "cannot touch the pod"),
                Err(error) => return Err(error),
                Ok(_) => {}
            }
        }
    }
    Ok(any_behind)
}
