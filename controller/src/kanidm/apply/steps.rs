//! Taking the steps of a plan.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kaniward_api::names;
use kaniward_client::agent::{Account, Order};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::json;

use super::{
    orders::{self, Orders},
    service,
};
use crate::{
    kanidm::{
        context::Pass,
        observe::{Observed, claims::RELEASED},
        plan::{Action, Step},
        provision::passwords,
        state::{ClusterState, Node},
    },
    runtime::{Error, kube::Mode},
};

/// Takes the steps, and returns how each went. An order is only started, and has its result in a later pass.
pub async fn take(
    pass: Pass<'_>,
    observed: &mut Observed,
    state: &ClusterState,
    orders: &mut Orders,
    steps: &[Step],
) -> Vec<(Step, Result<(), Error>)> {
    let mut results = vec![];
    // The server that still has the clients although it should not, and so must not be stopped.
    let mut must_run = None;
    for step in steps {
        if must_run.is_some() && step.action.stops() == must_run {
            continue;
        }
        let result = match &step.action {
            Action::Order { node, .. } | Action::Seed { node, .. } => {
                match orders.start(&pass.context.kube, observed, node, step) {
                    Ok(()) => continue,
                    failed => failed,
                }
            }
            Action::Pin(pin) => observed.pin.write(pass, pin.clone()).await,
            Action::Bootstrap { node } => bootstrap(pass, observed, node).await,
            Action::Replace { node } => delete_pod(pass, observed, node, DeleteParams::default()).await,
            Action::ReplaceVolume { node } => replace_volume(pass, observed, state, node).await,
            Action::Activate { node } => {
                let stored = observed.children.service(pass.kanidm.names().0).unwrap_or_default();
                let moved = service::activate(&pass.context.kube, &stored, node).await;
                match &moved {
                    // A failover has moved it to a server that any of the other steps may stop.
                    Err(error) if error.is_conflict() => return vec![(step.clone(), moved)],
                    Err(_) => {
                        must_run =
                            state.active.as_deref().filter(|active| state.node(active).is_some_and(Node::is_ready));
                    }
                    Ok(()) => {}
                }
                moved
            }
            Action::MarkClaim { node, released } => mark_claim(pass, observed, node, released.as_deref()).await,
            Action::DeleteClaim { node } => delete_claim(pass, observed, node).await,
        };
        results.push((step.clone(), result));
    }
    results
}

/// Whether a step failed only because an agent or a failover had moved on. The next pass starts from there.
pub fn was_overtaken(step: &Step, error: &Error) -> bool {
    orders::has_moved_on(error) || (error.is_conflict() && matches!(step.action, Action::Activate { .. }))
}

pub async fn give_order(pass: Pass<'_>, observed: &Observed, node: &str, order: &Order) -> Result<(), Error> {
    observed.node(node)?.agent()?.order(&pass.context.kube, order).await
}

/// Sets the admin passwords on an empty node, which makes it the one that holds data.
async fn bootstrap(pass: Pass<'_>, observed: &mut Observed, node: &str) -> Result<(), Error> {
    let node = observed.node(node)?.clone();
    let domain = node.report.database.as_ref().map(|database| database.domain_uuid.as_str()).unwrap_or_default();
    passwords::reset(pass, &mut observed.admin, &node, domain, &Account::ALL).await
}

async fn delete_pod(pass: Pass<'_>, observed: &Observed, node: &str, params: DeleteParams) -> Result<(), Error> {
    match observed.pods.get(node) {
        Some(pod) => pass.api::<Pod>().delete(&pod.metadata, params).await,
        None => Ok(()),
    }
}

/// The claim goes first, or the next pod would wait for it too. Kubernetes keeps it until its pod has gone.
async fn replace_volume(pass: Pass<'_>, observed: &Observed, state: &ClusterState, node: &str) -> Result<(), Error> {
    delete_claim(pass, observed, node).await?;
    // No kubelet will confirm that this pod has stopped. If it runs on, it has another volume than its successor, and a
    // replication certificate that its peers are about to forget.
    let is_stranded = state.node(node).and_then(|node| node.pod.as_ref()).is_some_and(|pod| pod.stranded);
    let params = DeleteParams { grace_period_seconds: is_stranded.then_some(0), ..DeleteParams::default() };
    delete_pod(pass, observed, node, params).await
}

async fn mark_claim(pass: Pass<'_>, observed: &Observed, node: &str, released: Option<&str>) -> Result<(), Error> {
    let uid = observed.claim(node).and_then(ResourceExt::uid).unwrap_or_default();
    let patch = json!({"metadata": {"uid": uid, "annotations": {RELEASED: released}}});
    pass.api::<PersistentVolumeClaim>().patch(&names::claim(node), &patch, Mode::Real).await.map(drop)
}

async fn delete_claim(pass: Pass<'_>, observed: &Observed, node: &str) -> Result<(), Error> {
    match observed.claim(node) {
        Some(claim) => pass.api::<PersistentVolumeClaim>().delete(&claim.metadata, DeleteParams::default()).await,
        None => Ok(()),
    }
}
