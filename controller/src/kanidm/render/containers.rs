//! The containers of a Kanidm pod.
//!
//! A user's entry with the name of one of ours is a JSON merge patch on it, which replaces lists
//! whole. What the agent cannot do without is put back afterwards.

use k8s_openapi::api::core::v1::Container;
use kaniward_api::{
    KanidmSpec,
    kanidm::ReplicaGroup,
    layout::{self, BIN_DIR, Paths},
};
use serde_json::{Value, json};

/// The server's container, and then the user's.
pub fn main(spec: &KanidmSpec, group: &ReplicaGroup) -> Vec<Value> {
    let mut server = json!({
        "image": spec.image(),
        "imagePullPolicy": spec.image_pull_policy,
        "env": spec.env,
        "volumeMounts": spec.volume_mounts,
        "resources": group.resources,
        "securityContext": security_context(spec),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "readinessProbe": {"periodSeconds": 1, "timeoutSeconds": 3, "failureThreshold": 2},
        "livenessProbe": {"periodSeconds": 10, "timeoutSeconds": 5, "failureThreshold": 6},
    });
    let others = patch(&mut server, layout::SERVER_CONTAINER, spec.containers.as_deref(), &["agent", "run"]);

    for (probe, path) in [("readinessProbe", "/readyz"), ("livenessProbe", "/livez"), ("startupProbe", "/livez")] {
        if let Some(Value::Object(probe)) = server.get_mut(probe) {
            probe.retain(|key, _| !["exec", "tcpSocket", "grpc"].contains(&key.as_str()));
            probe.insert("httpGet".to_owned(), json!({"path": path, "port": layout::PROBE_PORT}));
        }
    }
    if let Value::Array(variables) = &mut server["env"] {
        variables.retain(|variable| layout::MANAGED_VARIABLES.iter().all(|managed| variable["name"] != *managed));
    }
    let variables = [
        json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        // For people who run `kubectl exec ... -- kanidmd`.
        json!({"name": "KANIDM_CONFIG", "value": Paths::under("/").config()}),
    ];
    insist(&mut server["env"], "name", variables);

    let ldap = spec.ldap_port_name.as_deref().map(|name| (name, layout::LDAP_PORT));
    let ports = [(spec.port_name(), layout::HTTPS_PORT), (layout::REPLICATION_PORT_NAME, layout::REPLICATION_PORT)]
        .into_iter()
        .chain(ldap);
    let ports = ports.map(|(name, port)| json!({"name": name, "containerPort": port, "protocol": "TCP"}));
    insist(&mut server["ports"], "containerPort", ports);

    let mounts = layout::MOUNTS.map(|(name, path)| {
        json!({"name": name, "mountPath": path, "readOnly": ![layout::DATA_VOLUME, layout::RUN_VOLUME].contains(&name)})
    });
    insist(&mut server["volumeMounts"], "mountPath", mounts);
    [server].into_iter().chain(others).collect()
}

/// The container that installs the agent, and then the user's.
pub fn init(spec: &KanidmSpec, group: &ReplicaGroup, image: &str, pull_policy: Option<&str>) -> Vec<Value> {
    let mut installer = json!({
        "image": image,
        "imagePullPolicy": pull_policy,
        // The same as the server's, which costs nothing and keeps the pod's class of service.
        "resources": group.resources,
        "securityContext": security_context(spec),
    });
    let others =
        patch(&mut installer, layout::AGENT_CONTAINER, spec.init_containers.as_deref(), &["agent", "install", BIN_DIR]);
    // The image's entry point is the program, wherever the image keeps it.
    installer["command"] = Value::Null;
    insist(&mut installer["volumeMounts"], "mountPath", [json!({"name": layout::BIN_VOLUME, "mountPath": BIN_DIR})]);
    [installer].into_iter().chain(others).collect()
}

/// Applies the user's entry called `name` to `ours`, and returns the user's other entries.
fn patch(ours: &mut Value, name: &str, entries: Option<&[Container]>, arguments: &[&str]) -> Vec<Value> {
    let entries = entries.unwrap_or_default().iter().filter(|entry| !layout::is_kaniops_init_container(&entry.name));
    let (patches, others): (Vec<_>, Vec<_>) = entries.partition(|entry| entry.name == name);
    for patch in patches {
        json_patch::merge(ours, &json!(patch));
    }
    json_patch::merge(ours, &json!({"name": name, "command": [format!("{BIN_DIR}/kaniward")], "args": arguments}));
    others.into_iter().map(|entry| json!(entry)).collect()
}

/// Puts `ours` first in a list, in place of any entries with the same `key`.
fn insist(list: &mut Value, key: &str, ours: impl IntoIterator<Item = Value>) {
    let mut entries: Vec<_> = ours.into_iter().collect();
    let identity = |entry: &Value| {
        entry[key].as_str().map_or_else(|| entry[key].to_string(), |text| text.trim_end_matches('/').to_owned())
    };
    let taken: Vec<_> = entries.iter().map(identity).collect();
    entries.extend(list.as_array().into_iter().flatten().filter(|entry| !taken.contains(&identity(entry))).cloned());
    *list = entries.into();
}

pub fn security_context(spec: &KanidmSpec) -> Value {
    let pod = spec.security_context.clone().unwrap_or_default();
    // Root keeps its capabilities: it may need them to open files that another user wrote.
    let is_unprivileged = pod.run_as_user.is_some_and(|user| user != 0) || pod.run_as_non_root == Some(true);
    json!({
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "capabilities": is_unprivileged.then(|| json!({"drop": ["ALL"]})),
    })
}
