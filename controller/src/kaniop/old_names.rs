//! Keeping the servers' old host names resolving while their pods are replaced.
//!
//! Kaniop's servers replicate as `pod.X`, a name that Kubernetes gives only to pods of Kaniop's StatefulSets. An
//! EndpointSlice of our own gives it to their successors too.

use std::net::IpAddr;

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kaniward_api::{layout::HTTPS_PORT, names::FIELD_MANAGER};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta},
};
use serde_json::json;

use crate::{
    kanidm::{
        Pass,
        observe::{Observed, pods},
        state::Ownership,
    },
    runtime::{Error, owned::Owned},
};

const MANAGER_LABEL: &str = "endpointslice.kubernetes.io/managed-by";
const MANAGER: &str = "kaniward.kaniop.rs";

/// The client Service, if it is as Kaniop makes it for replication.
pub fn headless_service(pass: Pass<'_>, observed: &Observed) -> Option<Service> {
    observed.children.service(pass.kanidm.names().0).filter(|service| {
        service.spec.as_ref().and_then(|spec| spec.cluster_ip.as_deref()) == Some("None")
            && Ownership::of(&service.metadata, pass.kanidm).is_writable()
    })
}

pub async fn publish(pass: Pass<'_>, observed: &Observed) -> Result<(), Error> {
    // Clients use this Service too, so only Ready pods may be in it.
    let replaced = observed.pods.values().filter(|pod| !pods::is_agentless(pod) && pods::is_ready(pod));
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
    let api = pass.api::<EndpointSlice>();
    let stored = api.get(&name).await?;
    let is_ours =
        |slice: &ObjectMeta| slice.labels.iter().flatten().any(|(key, value)| key == MANAGER_LABEL && value == MANAGER);
    let owned = Owned::verify(name.clone(), stored, is_ours)
        .map_err(|taken| Error::Precondition(taken.message("EndpointSlice", "this Kanidm's")))?;
    let labels = json!({"kubernetes.io/service-name": service.name_any(), MANAGER_LABEL: MANAGER});
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [service.owner_ref(&())]},
        "addressType": if address.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": endpoints,
        "ports": [{"name": pass.kanidm.spec.port_name(), "port": HTTPS_PORT}],
    });
    api.apply(&owned, FIELD_MANAGER, &slice).await.map(drop)
}

/// A headless Service cannot be given a cluster IP, so it is deleted and the next pass makes it anew. The slice goes with it.
pub async fn remove(pass: Pass<'_>, observed: &Observed) -> Result<(), Error> {
    let Some(service) = headless_service(pass, observed) else {
        return Ok(());
    };
    pass.api::<Service>().delete(&service.metadata, DeleteParams::background()).await
}
