//! The status of a KanidmRadiusServer. No I/O.

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::Time};
use kaniward_api::{kanidm::address, radius::RadiusStatus};
use kaniward_client::kanidm::ApiToken;
use kube::{ResourceExt, api::ObjectMeta};

use super::{Pass, children::Children};
use crate::{
    polling::WAITING,
    runtime::conditions::{Blocker, Conditions},
};

/// What a pass has found, beside the children.
#[derive(Default)]
pub struct Outcome {
    pub configuration: Option<Blocker>,
    pub identity: Option<Blocker>,
    /// The account's tokens, if Kanidm was asked.
    pub tokens: Option<Vec<ApiToken>>,
}

/// The status of a resource that was not looked at. Only `Ready` speaks for this generation.
pub fn halted(stored: &RadiusStatus, metadata: &ObjectMeta, cause: &Blocker, now: Timestamp) -> RadiusStatus {
    let mut conditions = Conditions::new(&stored.conditions, metadata, now);
    conditions.good("Ready", Some(cause), "", "");
    conditions.keep_others();
    RadiusStatus {
        ready: false,
        observed_generation: metadata.generation,
        conditions: conditions.list,
        ..stored.clone()
    }
}

pub fn build(pass: &Pass<'_>, children: &Children, outcome: &Outcome) -> RadiusStatus {
    let counts = children.deployment.as_ref().and_then(|deployment| deployment.status.clone()).unwrap_or_default();
    let deployed = children.deployed();
    let mut status = RadiusStatus {
        observed_generation: pass.object.metadata.generation,
        endpoint: children
            .service
            .as_ref()
            .and_then(|service| endpoint(service, &pass.context.settings.cluster_domain)),
        token_id: deployed.map(|config| config.credential.token_id.clone()),
        config_secret_name: deployed.and_then(|config| config.metadata.name.clone()),
        deployment_name: children.deployment.as_ref().map(ResourceExt::name_any),
        service_name: children.service.as_ref().map(ResourceExt::name_any),
        replicas: counts.replicas.unwrap_or(0),
        ready_replicas: counts.ready_replicas.unwrap_or(0),
        ..pass.stored.clone()
    };
    if let Some(tokens) = &outcome.tokens {
        let (current, older): (Vec<_>, Vec<_>) =
            tokens.iter().partition(|token| Some(&token.token_id) == status.token_id.as_ref());
        status.token_issued_at =
            current.first().and_then(|token| Timestamp::from_second(token.issued_at).ok()).map(Time);
        status.retiring_token_ids = older.iter().map(|token| token.token_id.clone()).collect();
        status.retiring_token_ids.sort();
    }

    let mut reported = counts.conditions.iter().flatten();
    let refusal = reported.find(|each| each.type_ == "ReplicaFailure").and_then(|each| each.message.clone());
    let starting = refusal.or_else(|| children.pod_fault()).map_or_else(
        || Blocker::new(WAITING, "Waiting for every pod to be up to date and available"),
        |fault| Blocker::new("PodNotStarting", fault),
    );
    let unavailable = (counts.available_replicas.unwrap_or(0) == 0).then_some(&starting);
    let unexposed =
        status.endpoint.is_none().then(|| Blocker::new(WAITING, "Waiting for the Service to have an address"));
    let rolling = (!children.is_available()).then_some(&starting);
    let cause = outcome.configuration.as_ref().or(outcome.identity.as_ref()).or(rolling).or(unexposed.as_ref());
    let retiring = (!status.retiring_token_ids.is_empty())
        .then(|| Blocker::new("TokensRetiring", "An older token is revoked once no pod has it"));

    let mut all = pass.conditions(&pass.stored.conditions);
    all.good("Ready", cause, "Ready", "Every pod runs with a valid token");
    all.good("IdentityReady", outcome.identity.as_ref(), "TokenValid", "The account and its token are in Kanidm");
    all.good("ConfigurationReady", outcome.configuration.as_ref(), "Valid", "The secrets and certificates are usable");
    all.good("Available", unavailable, "ReplicaReady", "At least one pod is available");
    all.good("Exposed", unexposed.as_ref(), "Exposed", "The Service has an address");
    all.bad("Rotating", retiring.as_ref(), "NotRotating", "There is one token");
    RadiusStatus { ready: cause.is_none(), conditions: all.list, ..status }
}

fn endpoint(service: &Service, cluster_domain: &str) -> Option<String> {
    let spec = service.spec.as_ref()?;
    let port = spec.ports.as_ref()?.first()?;
    let host = match spec.type_.as_deref() {
        Some("NodePort") => return Some(format!("*:{}", port.node_port?)),
        Some("LoadBalancer") => {
            let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?;
            ingress.ip.clone().or_else(|| ingress.hostname.clone())?
        }
        _ => format!("{}.{}.svc.{cluster_domain}", service.name_any(), service.namespace()?),
    };
    Some(address(&host, port.port))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::from_json;

    #[test]
    fn the_endpoint_is_where_clients_reach_a_service_of_that_type() {
        for (type_, ingress, expected) in [
            ("ClusterIP", json!([]), Some("wifi.network.svc.cluster.local:1812")),
            ("NodePort", json!([]), Some("*:31812")),
            ("LoadBalancer", json!([]), None),
            ("LoadBalancer", json!([{"ip": "2001:db8::1"}]), Some("[2001:db8::1]:1812")),
        ] {
            let service = from_json(json!({
                "metadata": {"name": "wifi", "namespace": "network"},
                "spec": {"type": type_, "ports": [{"port": 1812, "nodePort": 31812}]},
                "status": {"loadBalancer": {"ingress": ingress}},
            }));
            assert_eq!(endpoint(&service, "cluster.local").as_deref(), expected);
        }
    }
}
