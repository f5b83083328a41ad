//! The pod of a Kanidm server: its volumes and its placement.

use kaniward_api::{
    Kanidm,
    kanidm::ReplicaGroup,
    layout::{self, AGENT_CA_FILE, AGENT_IDENTITY_FILE, HEARTBEAT_FILE, PIN_FILE},
    names::DEDICATED_TAINT,
};
use serde_json::{Value, json};

use super::containers;

pub fn pod_spec(kanidm: &Kanidm, group: &ReplicaGroup, agent_image: &str, agent_pull_policy: Option<&str>) -> Value {
    let spec = &kanidm.spec;
    let dns_policy =
        if spec.host_network == Some(true) { Some("ClusterFirstWithHostNet") } else { spec.dns_policy.as_deref() };
    let dedicated = || json!([{"key": DEDICATED_TAINT, "operator": "Exists"}]);
    json!({
        "initContainers": containers::init(spec, group, agent_image, agent_pull_policy),
        "containers": containers::main(spec, group),
        "volumes": volumes(kanidm),
        "securityContext": spec.security_context,
        "imagePullSecrets": spec.image_pull_secrets,
        "automountServiceAccountToken": spec.automount_service_account_token.unwrap_or(false),
        "enableServiceLinks": spec.enable_service_links.unwrap_or(false),
        "dnsPolicy": dns_policy,
        "dnsConfig": spec.dns_config,
        "hostAliases": spec.host_aliases,
        "hostUsers": spec.host_users,
        "runtimeClassName": spec.runtime_class_name,
        "nodeSelector": group.node_selector,
        "affinity": affinity(kanidm, group),
        "tolerations": group.tolerations.as_ref().map_or_else(dedicated, |tolerations| json!(tolerations)),
        "topologySpreadConstraints": group.topology_spread_constraints,
    })
}

fn affinity(kanidm: &Kanidm, group: &ReplicaGroup) -> Value {
    let apart = |weight, key| {
        json!({
            "weight": weight,
            "podAffinityTerm": {"topologyKey": key, "labelSelector": {"matchLabels": kanidm.names().labels()}},
        })
    };
    let mut affinity = json!(group.affinity.clone().unwrap_or_default());
    if affinity["podAntiAffinity"].is_null() {
        let terms = [apart(100, "kubernetes.io/hostname"), apart(50, "topology.kubernetes.io/zone")];
        affinity["podAntiAffinity"] = json!({"preferredDuringSchedulingIgnoredDuringExecution": terms});
    }
    affinity
}

/// All that we mount is optional: the agent starts without it, and says what it is waiting for.
fn volumes(kanidm: &Kanidm) -> Vec<Value> {
    let names = kanidm.names();
    let spec = &kanidm.spec;
    // Without an fsGroup the files belong to root, and another user could not read them.
    let has_group = spec.security_context.as_ref().is_some_and(|context| context.fs_group.is_some());
    let mode = if has_group { 0o440 } else { 0o444 };
    let secret = |name: String, keys: &[&str]| {
        let items: Vec<_> = keys.iter().map(|key| json!({"key": key, "path": key})).collect();
        json!({"secret": {"name": name, "optional": true, "items": items}})
    };
    let inbox = [
        json!({"configMap": {"name": names.server_config(), "optional": true}}),
        secret(names.domain_secret(), &[PIN_FILE]),
        secret(names.token_secret(), &[HEARTBEAT_FILE]),
        secret(names.agent_secret(), &[AGENT_CA_FILE, AGENT_IDENTITY_FILE]),
    ];

    let mut volumes = vec![
        json!({
            "name": layout::TLS_VOLUME,
            "secret": {"secretName": kanidm.tls_secret_name(), "optional": true, "defaultMode": mode},
        }),
        json!({"name": layout::INBOX_VOLUME, "projected": {"sources": inbox, "defaultMode": mode}}),
        json!({"name": layout::RUN_VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}}),
        json!({"name": layout::BIN_VOLUME, "emptyDir": {}}),
    ];
    if spec.persistent_storage().is_none() {
        let storage = spec.storage.clone().unwrap_or_default();
        volumes.push(match (storage.empty_dir, storage.ephemeral) {
            (None, Some(ephemeral)) => json!({"name": layout::DATA_VOLUME, "ephemeral": ephemeral}),
            (empty_dir, _) => {
                json!({"name": layout::DATA_VOLUME, "emptyDir": empty_dir.unwrap_or_default()})
            }
        });
    }
    volumes.extend(spec.volumes.iter().flatten().map(|volume| json!(volume)));
    volumes
}
