//! The StatefulSet of a replica group. It creates pods and claims, and never deletes either unasked.

use kaniward_api::{Kanidm, kanidm::ReplicaGroup, layout, names::WRITABLE_LABEL, without_nulls};
use kaniward_certs::digest;
use serde_json::{Value, json};

use super::{child::Child, pod::pod_spec};
use crate::runtime::Settings;

/// On the pod template: a digest of everything that is worth replacing a pod for.
pub const POD_HASH: &str = "kanidm.kaniop.rs/pod-hash";
/// On the StatefulSet: a digest of the part that cannot be edited.
pub const CLAIM_TEMPLATE_HASH: &str = "kanidm.kaniop.rs/claim-template-hash";
/// On the StatefulSet: its group, which may have to run on after it has left the spec.
pub const GROUP_SPEC: &str = "kanidm.kaniop.rs/replica-group";

/// The cluster autoscaler keeps a node whose pod has an emptyDir on disk, unless this lists it. The data's is never listed.
const EVICTABLE_VOLUMES: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

/// Stands in for the agent's image in [`POD_HASH`], so that an operator upgrade restarts nothing.
/// Change it when the controller can no longer work with older agents.
const AGENT_REVISION: &str = "agent-1";

pub fn stateful_set(kanidm: &Kanidm, settings: &Settings, group: &ReplicaGroup) -> Child {
    let names = kanidm.names();
    let spec = &kanidm.spec;
    let labels = names.group_labels(&group.name);
    let claims = spec.persistent_storage().map(|template| {
        let metadata = template.metadata.clone().unwrap_or_default();
        let metadata =
            json!({"name": layout::DATA_VOLUME, "labels": metadata.labels, "annotations": metadata.annotations});
        json!([{"metadata": metadata, "spec": template.plain_spec()}])
    });
    let mut annotations = group.stateful_set_annotations.clone().unwrap_or_default();
    annotations.insert(CLAIM_TEMPLATE_HASH.to_owned(), hash(json!(claims)));
    annotations.insert(GROUP_SPEC.to_owned(), without_nulls(json!(group)).to_string());

    let mut pod_labels = labels.clone();
    pod_labels.extend((!group.is_read_only()).then(|| (WRITABLE_LABEL.to_owned(), true.to_string())));

    let mut template = json!({
        "metadata": {"labels": pod_labels, "annotations": {POD_HASH: pod_hash(kanidm, group)}},
        "spec": pod_spec(kanidm, group, &settings.agent_image, settings.agent_image_pull_policy.as_deref()),
    });
    spec.pod_metadata.iter().for_each(|metadata| metadata.add_to(&mut template));
    let pod_annotations = &mut template["metadata"]["annotations"];
    pod_annotations["kubectl.kubernetes.io/default-container"] = json!(layout::SERVER_CONTAINER);
    let evictable = [Some(layout::BIN_VOLUME), pod_annotations[EVICTABLE_VOLUMES].as_str()];
    pod_annotations[EVICTABLE_VOLUMES] = json!(evictable.into_iter().flatten().collect::<Vec<_>>().join(","));
    let object = json!({
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": {
            "replicas": group.replicas,
            "serviceName": names.peer_service(),
            "selector": {"matchLabels": labels},
            // An unready first pod must not block the peers that it needs in order to recover.
            "podManagementPolicy": "Parallel",
            "updateStrategy": {"type": "OnDelete"},
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain", "whenScaled": "Retain"},
            "minReadySeconds": spec.min_ready_seconds,
            "volumeClaimTemplates": claims,
            "template": template,
        },
    });
    Child::new(kanidm, "StatefulSet", names.stateful_set(&group.name), object)
}

/// The value of [`POD_HASH`] for a group's pods.
pub fn pod_hash(kanidm: &Kanidm, group: &ReplicaGroup) -> String {
    let mut pod = pod_spec(kanidm, group, AGENT_REVISION, None);
    // A mesh, for one, reads labels and annotations only when a pod is created.
    kanidm.spec.pod_metadata.iter().for_each(|metadata| metadata.add_to(&mut pod));
    hash(pod)
}

fn hash(value: Value) -> String {
    let mut value = without_nulls(value);
    value.sort_all_objects();
    format!("{:.16}", digest([value.to_string()]))
}
