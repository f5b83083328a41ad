//! A Job that runs the agent once, in the server's image and with the server's rights.

use std::path::PathBuf;

use kaniward_api::{
    Kanidm,
    layout::{self, AGENT_CA_FILE, BIN_DIR, INBOX_DIR, OPERATOR_IDENTITY_FILE, SCRATCH_DIR},
    without_nulls,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{containers, pod::pod_spec};
use crate::runtime::Settings;

/// On the pod of a Job: the Kanidm that it works for. A NetworkPolicy can select it by this.
pub const JOB_FOR: &str = "kanidm.kaniop.rs/job-for";

/// Where a volume is mounted, and its source.
pub struct Mount(pub PathBuf, pub Value);

impl Mount {
    pub fn scratch() -> Self {
        Self(SCRATCH_DIR.into(), json!({"emptyDir": {}}))
    }

    /// The certificate that the Kanidm's agents obey.
    pub fn operator_identity(kanidm: &Kanidm) -> Self {
        let items = [AGENT_CA_FILE, OPERATOR_IDENTITY_FILE].map(|key| json!({"key": key, "path": key}));
        Self(INBOX_DIR.into(), json!({"secret": {"secretName": kanidm.names().agent_secret(), "items": items}}))
    }
}

/// A task as an argument. The kubelet would expand `$(NAME)` and `$$` in it.
pub fn task_argument(task: &impl Serialize) -> String {
    json!(task).to_string().replace('$', "\\u0024")
}

/// Its pod has none of the servers' labels, so that no Service selects it.
pub fn job_spec(kanidm: &Kanidm, settings: &Settings, arguments: &[&str], mounts: Vec<Mount>) -> Value {
    let spec = &kanidm.spec;
    let group = kanidm.spec.replica_groups.first().cloned().unwrap_or_default();
    let mut pod = pod_spec(kanidm, &group, &settings.agent_image, settings.agent_image_pull_policy.as_deref());
    let mut installer = pod["initContainers"][0].take();
    installer["volumeMounts"] = json!([{"name": layout::BIN_VOLUME, "mountPath": BIN_DIR}]);

    let container = json!({
        "name": layout::SERVER_CONTAINER,
        "image": spec.image(),
        "imagePullPolicy": spec.image_pull_policy,
        "command": [format!("{BIN_DIR}/kaniward")],
        "args": arguments,
        "resources": group.resources,
        "securityContext": containers::security_context(spec),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": installer["volumeMounts"],
    });
    let own = json!({
        "initContainers": [installer],
        "containers": [container],
        "volumes": [{"name": layout::BIN_VOLUME, "emptyDir": {}}],
        "affinity": {"podAffinity": null, "podAntiAffinity": null},
        "topologySpreadConstraints": null,
    });
    json_patch::merge(&mut pod, &own);
    mount(&mut pod, mounts);
    let mut template = json!({"metadata": {"labels": {JOB_FOR: kanidm.names().0}}, "spec": pod});
    spec.job_pod_metadata().inspect(|metadata| metadata.add_to(&mut template));
    job_of(template)
}

/// The spec of a Job that runs a pod template until its agent has given a verdict.
pub(super) fn job_of(mut template: Value) -> Value {
    template["spec"]["restartPolicy"] = json!("Never");
    // The agent's own verdict is final. An eviction is not.
    let verdict = json!({
        "action": "FailJob",
        "onExitCodes": {"containerName": layout::SERVER_CONTAINER, "operator": "In", "values": [1]},
    });
    without_nulls(json!({"backoffLimit": 2, "podFailurePolicy": {"rules": [verdict]}, "template": template}))
}

/// Adds volumes to the spec of a pod, and mounts them in its first container.
pub(super) fn mount(pod: &mut Value, mounts: impl IntoIterator<Item = Mount>) {
    for Mount(path, mut source) in mounts {
        let name = format!("kaniward-{}", pod["volumes"].as_array().map_or(0, Vec::len));
        source["name"] = json!(name);
        append(&mut pod["volumes"], [source]);
        append(&mut pod["containers"][0]["volumeMounts"], [json!({"name": name, "mountPath": path})]);
    }
}

/// Adds to a list that may be absent, and leaves it so if there is nothing to add.
pub fn append(list: &mut Value, items: impl IntoIterator<Item = Value>) {
    for item in items {
        match list {
            Value::Array(list) => list.push(item),
            _ => *list = json!([item]),
        }
    }
}
