//! A Job that runs the agent once, in the server's image and with the server's rights.

use kaniward_api::{
    Kanidm,
    layout::{self, BIN_DIR},
};
use serde_json::{Value, json};

use super::{child::without_nulls, containers, pod::pod_spec};
use crate::runtime::Settings;

/// Where a volume is mounted, and its source.
pub struct Mount(pub &'static str, pub Value);

/// Its pod has none of the servers' labels, so that no Service selects it.
pub fn job_spec(kanidm: &Kanidm, settings: &Settings, arguments: &[&str], mounts: Vec<Mount>) -> Value {
    let spec = &kanidm.spec;
    let group = kanidm.spec.replica_groups.first().cloned().unwrap_or_default();
    let mut pod = pod_spec(kanidm, &group, &settings.agent_image, settings.agent_image_pull_policy.as_deref());
    let mut installer = pod["initContainers"][0].take();
    installer["volumeMounts"] = json!([{"name": layout::BIN_VOLUME, "mountPath": BIN_DIR}]);

    let mut volumes = vec![json!({"name": layout::BIN_VOLUME, "emptyDir": {}})];
    let mut places = vec![installer["volumeMounts"][0].clone()];
    for Mount(path, mut source) in mounts {
        let name = path.rsplit('/').next();
        source["name"] = json!(name);
        volumes.push(source);
        places.push(json!({"name": name, "mountPath": path}));
    }
    let container = json!({
        "name": layout::SERVER_CONTAINER,
        "image": spec.image(),
        "imagePullPolicy": spec.image_pull_policy,
        "command": [format!("{BIN_DIR}/kaniward")],
        "args": arguments,
        "resources": group.resources,
        "securityContext": containers::security_context(spec),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": places,
    });
    let own = json!({
        "restartPolicy": "Never",
        "initContainers": [installer],
        "containers": [container],
        "volumes": volumes,
        "affinity": {"podAffinity": null, "podAntiAffinity": null},
        "topologySpreadConstraints": null,
    });
    json_patch::merge(&mut pod, &own);
    // The agent's own verdict is final. An eviction is not.
    let verdict = json!({
        "action": "FailJob",
        "onExitCodes": {"containerName": layout::SERVER_CONTAINER, "operator": "In", "values": [1]},
    });
    let metadata = json!({"labels": {"kanidm.kaniop.rs/job-for": kanidm.names().0}});
    without_nulls(json!({
        "backoffLimit": 2,
        "podFailurePolicy": {"rules": [verdict]},
        "template": {"metadata": metadata, "spec": pod},
    }))
}
