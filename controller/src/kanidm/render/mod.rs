//! From a spec to the objects that it stands for. No I/O.

mod child;
mod config;
mod containers;
mod job;
mod mail;
mod pod;
pub mod repository;
mod routing;
mod stateful_set;
#[cfg(test)]
pub mod tests;

use k8s_openapi::ByteString;
use kaniward_api::{
    Kanidm,
    kanidm::ReplicaGroup,
    layout,
    names::{self, Map, REPLICA_LABEL, SECRET_TYPE_LABEL},
};
use serde_json::json;

pub use child::Child;
pub use config::{base_dn_comment, server_config};
pub use job::{Mount, append, job_spec, task_argument};
pub use mail::{MAIL_SENDER_FILE, mail_config, mail_deployment};
pub use stateful_set::{CLAIM_TEMPLATE_HASH, GROUP_SPEC, POD_HASH, pod_hash};

use super::{
    plan::{self, routing::Endpoints},
    state::{ClusterState, Node},
};
use crate::runtime::Settings;

/// Every child but the mail sender, for the servers that should run now.
///
/// `groups` are all that exist or should. Without `may_start`, each is rendered with no pod.
pub fn desired(
    kanidm: &Kanidm,
    settings: &Settings,
    groups: Vec<ReplicaGroup>,
    state: &ClusterState,
    may_start: bool,
) -> Vec<Child> {
    let sized = |group: ReplicaGroup| {
        let nodes = state.nodes.iter().filter(|node| may_start && node.group == group.name);
        let replicas = i32::try_from(nodes.count()).ok()?;
        let is_in_spec = kanidm.spec.replica_groups.iter().any(|each| each.name == group.name);
        (is_in_spec || replicas > 0).then_some(ReplicaGroup { replicas, ..group })
    };
    let groups: Vec<_> = groups.into_iter().filter_map(sized).collect();
    let mut files: Map =
        state.nodes.iter().map(|node| (layout::config_file(&node.name), node.settings.clone())).collect();
    files.insert(layout::ROSTER_FILE.to_owned(), plan::roster::text(&state.roster));

    let mut all = children(kanidm, settings, &groups, &files, &plan::routing::endpoints(state));
    let publish = |node: &Node| Some(certificate_secret(kanidm, &node.name, &node.known_certificate()?.text));
    all.extend(state.with_volumes().filter_map(publish));
    all
}

/// The children that follow from the spec. What a pod mounts comes before the StatefulSets that would start it.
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
    let has_several = groups.iter().map(|group| group.replicas).sum::<i32>() > 1;
    let wants_budget = kanidm.spec.pod_disruption_budget.and_then(|budget| budget.enabled) != Some(false);
    children.extend((has_several && wants_budget).then(|| disruption_budget(kanidm)));
    children.extend(routing::ingresses(kanidm));
    children.extend(routing::gateway(kanidm));
    children
}

/// The key of a node's replication certificate in its Secret.
pub const CERTIFICATE_KEY: &str = "tls.der.b64url";

/// The Secret from which other clusters, and this one while the node is down, learn its certificate.
fn certificate_secret(kanidm: &Kanidm, pod: &str, certificate: &str) -> Child {
    let annotations = kanidm.spec.service.as_ref().map(|service| &service.annotations);
    let object = json!({
        "metadata": {"labels": {SECRET_TYPE_LABEL: "replica-cert", REPLICA_LABEL: pod}, "annotations": annotations},
        "data": {CERTIFICATE_KEY: ByteString(certificate.into())},
    });
    Child::new(kanidm, "Secret", names::certificate_secret(pod), object)
}

pub const BUDGET: &str = "PodDisruptionBudget";

fn disruption_budget(kanidm: &Kanidm) -> Child {
    let spec = json!({
        "selector": {"matchLabels": kanidm.names().labels()},
        "maxUnavailable": 1,
        // An unready pod serves nobody, and must not hold up the drain of its node.
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    });
    Child::new(kanidm, BUDGET, kanidm.names().0.to_owned(), json!({"spec": spec}))
}
