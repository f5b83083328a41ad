//! Taking the steps of a plan.

use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kaniward_api::names;
use kaniward_client::agent::{Account, Order};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::json;

use super::service;
use crate::{
    kanidm::{
        context::Pass,
        observe::{Observed, claims::RELEASED},
        plan::{Action, Step},
        provision::passwords,
    },
    runtime::{Error, kube::Mode},
};

/// Takes the steps, announces those that worked, and returns how each went.
pub async fn take<'a>(
    pass: Pass<'_>,
    observed: &mut Observed,
    steps: &'a [Step],
) -> Vec<(&'a Step, Result<(), Error>)> {
    let mut results = vec![];
    let mut orders = vec![];
    for step in steps {
        let result = match &step.action {
            Action::Order { node, order } => {
                orders.push((step, node, order));
                continue;
            }
            Action::Pin(pin) => observed.pin.write(pass, pin.clone()).await,
            Action::Bootstrap { node } => bootstrap(pass, observed, node).await,
            Action::Replace { node } => delete_pod(pass, observed, node).await,
            Action::Activate { node } => {
                let stored = observed.children.service(pass.kanidm.names().0).unwrap_or_default();
                match service::activate(&pass.context.kube, &stored, node).await {
                    Ok(()) => Ok(()),
                    // The other steps may stop the server that still has the clients.
                    Err(error) => return vec![(step, Err(error))],
                }
            }
            Action::MarkClaim { node, released } => mark_claim(pass, observed, node, released.as_deref()).await,
            Action::DeleteClaim { node } => delete_claim(pass, observed, node).await,
        };
        results.push((step, result));
    }
    // Orders go to different nodes and may take minutes, so they run side by side.
    let observed = &*observed;
    let mut calls = vec![];
    for (step, node, order) in orders {
        calls.push(async move { (step, give_order(pass, observed, node, order).await) });
    }
    results.extend(join_all(calls).await);
    for (step, _) in results.iter().filter(|(_, result)| result.is_ok()) {
        pass.announce(step.reason, &step.note).await;
    }
    results
}

/// Whether a step failed only because an agent or a failover had moved on. The next pass starts from there.
pub fn was_overtaken(step: &Step, error: &Error) -> bool {
    matches!(error, Error::Kanidm(kaniward_client::Error::Status { status: 409, .. }))
        || (error.is_conflict() && matches!(step.action, Action::Activate { .. }))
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

async fn delete_pod(pass: Pass<'_>, observed: &Observed, node: &str) -> Result<(), Error> {
    match observed.pods.get(node) {
        Some(pod) => pass.api::<Pod>().delete(&pod.metadata, DeleteParams::default()).await,
        None => Ok(()),
    }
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
