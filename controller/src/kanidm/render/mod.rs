//! From a spec to the objects that it stands for. No I/O.

mod config;
mod containers;
mod job;
mod mail;
mod pod;
mod routing;
mod stateful_set;
#[cfg(test)]
pub mod tests;

use k8s_openapi::ByteString;
use kaniward_api::{
    Kanidm,
    kanidm::ReplicaGroup,
    names::{self, Map, REPLICA_LABEL, SECRET_TYPE_LABEL},
};
use kube::Resource;
use serde_json::{Value, json};

pub use config::server_config;
pub use job::{Mount, job_spec};
pub use mail::{MAIL_SENDER_FILE, mail_config, mail_deployment};
pub use stateful_set::{CLAIM_TEMPLATE_HASH, GROUP_SPEC, POD_HASH};

use super::plan::routing::Endpoints;
use crate::runtime::Settings;

/// One object to apply. Its `apiVersion` is left to whoever knows what the cluster serves.
#[derive(Clone, Debug)]
pub struct Child {
    pub kind: &'static str,
    pub name: String,
    pub object: Value,
}

impl Child {
    /// Nothing is copied from the Kanidm's own metadata: Argo CD would take the child for its own.
    fn new(kanidm: &Kanidm, kind: &'static str, name: String, mut object: Value) -> Self {
        let metadata = json!({
            "name": name,
            "namespace": kanidm.metadata.namespace,
            "labels": kanidm.names().labels(),
            "ownerReferences": [kanidm.controller_owner_ref(&())],
        });
        json_patch::merge(&mut object, &json!({"kind": kind, "metadata": metadata}));
        Self { kind, name, object: without_nulls(object) }
    }
}

/// Every child. What a pod mounts comes before the StatefulSets that would start it.
///
/// `groups` are those that should run, and `files` is what their agents should find mounted.
pub fn children(
    kanidm: &Kanidm,
    settings: &Settings,
    groups: &[ReplicaGroup],
    files: &Map,
    endpoints: &Endpoints,
) -> Vec<Child> {
    let mut children = vec![Child::new(kanidm, "ConfigMap", kanidm.names().server_config(), json!({"data": files}))];
    children.extend(routing::services(kanidm, endpoints));
    children.extend(groups.iter().flat_map(|group| routing::pod_services(kanidm, group)));
    children.extend(groups.iter().map(|group| stateful_set::stateful_set(kanidm, settings, group)));
    children.extend((groups.iter().map(|group| group.replicas).sum::<i32>() > 1).then(|| disruption_budget(kanidm)));
    children.extend(routing::ingresses(kanidm));
    children.extend(routing::gateway(kanidm));
    children
}

/// The key of a node's replication certificate in its Secret.
pub const CERTIFICATE_KEY: &str = "tls.der.b64url";

/// The Secret from which other clusters, and this one while the node is down, learn its certificate.
pub fn certificate_secret(kanidm: &Kanidm, pod: &str, certificate: &str) -> Child {
    let annotations = kanidm.spec.service.as_ref().map(|service| &service.annotations);
    let object = json!({
        "metadata": {"labels": {SECRET_TYPE_LABEL: "replica-cert", REPLICA_LABEL: pod}, "annotations": annotations},
        "data": {CERTIFICATE_KEY: ByteString(certificate.into())},
    });
    Child::new(kanidm, "Secret", names::certificate_secret(pod), object)
}

fn disruption_budget(kanidm: &Kanidm) -> Child {
    let spec = json!({
        "selector": {"matchLabels": kanidm.names().labels()},
        "maxUnavailable": 1,
        // An unready pod serves nobody, and must not hold up the drain of its node.
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    });
    Child::new(kanidm, "PodDisruptionBudget", kanidm.names().0.to_owned(), json!({"spec": spec}))
}

/// An absent option is written as null here, and must be absent in what is applied.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k, without_nulls(v))).collect()
        }
        Value::Array(items) => items.into_iter().filter(|item| !item.is_null()).map(without_nulls).collect(),
        other => other,
    }
}
