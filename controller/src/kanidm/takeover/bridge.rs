//! Kaniop's servers replicate as `pod.X`, a name that Kubernetes gives only to pods of its StatefulSets.
//! An EndpointSlice of our own gives it to their successors too.

use std::net::IpAddr;

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kaniward_api::{layout::HTTPS_PORT, names::FIELD_MANAGER};
use kube::{Resource, ResourceExt, api::DeleteParams};
use serde_json::json;

use super::is_inherited;
use crate::{
    kanidm::{Pass, children::Ownership, observe::Observed, pods},
    runtime::{Error, kube::call},
};

const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
const MANAGER: &str = "kaniward.kaniop.rs";

/// The client Service, if it is as Kaniop makes it for replication.
pub fn headless_service(pass: &Pass<'_>, observed: &Observed) -> Option<Service> {
    observed.children.service(pass.kanidm.names().0).filter(|service| {
        service.spec.as_ref().and_then(|spec| spec.cluster_ip.as_deref()) == Some("None")
            && Ownership::of(&service.metadata, pass.kanidm) != Ownership::Foreign
    })
}

pub async fn maintain(pass: &Pass<'_>, observed: &Observed) -> Result<(), Error> {
    // Clients use this Service too, so only Ready pods may be in it.
    let replaced = observed.pods.values().filter(|pod| !is_inherited(pod) && pods::is_ready(pod));
    let replaced: Vec<(_, IpAddr)> =
        replaced.filter_map(|pod| Some((pod.name_any(), pods::address(pod).ok()?))).collect();
    let any_address = observed.pods.values().find_map(|pod| pods::address(pod).ok());
    let Some((service, address)) = headless_service(pass, observed).zip(any_address) else {
        return Ok(());
    };
    let endpoints: Vec<_> = replaced
        .iter()
        .map(|(name, address)| json!({"hostname": name, "addresses": [address], "conditions": {"ready": true}}))
        .collect();
    let name = format!("{}-takeover", service.name_any());
    let api = pass.kube.api::<EndpointSlice>(pass.namespace);
    let stored = call(api.get_metadata_opt(&name)).await?;
    if stored.is_some_and(|slice| slice.labels().get(MANAGER_LABEL).is_none_or(|manager| manager != MANAGER)) {
        let message = format!("EndpointSlice {name} exists and is not this Kanidm's. Remove or rename it");
        return Err(Error::Precondition(message));
    }
    let labels = json!({"kubernetes.io/service-name": service.name_any(), MANAGER_LABEL: MANAGER});
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [service.owner_ref(&())]},
        "addressType": if address.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": endpoints,
        "ports": [{"name": pass.kanidm.spec.port_name(), "port": HTTPS_PORT}],
    });
    pass.kube.apply(&api, &name, FIELD_MANAGER, &slice).await.map(drop)
}

/// A Service cannot be given an address later, so the next pass makes it anew. The slice goes with it.
pub async fn remove(pass: &Pass<'_>, observed: &Observed) -> Result<(), Error> {
    let Some(service) = headless_service(pass, observed) else {
        return Ok(());
    };
    let api = pass.kube.api::<Service>(pass.namespace);
    pass.kube.delete(&api, &service.name_any(), service.uid(), DeleteParams::background()).await
}
