//! Labels and annotations that users want on our pods.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::names::Map;

/// Labels and annotations for pods.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct PodMetadata {
    /// More labels. Those by which Kaniward or Kubernetes find the pod are ignored.
    pub labels: Option<Map>,
    /// More annotations. Kaniward's own are ignored.
    pub annotations: Option<Map>,
}

const RESERVED_KEYS: [&str; 8] = [
    "app.kubernetes.io/name",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "controller-revision-hash",
    "controller-uid",
    "job-name",
    "mail-sender",
    "pod-template-hash",
];
const RESERVED_PREFIXES: [&str; 5] =
    ["kaniop.rs/", "kanidm.kaniop.rs/", "apps.kubernetes.io/", "batch.kubernetes.io/", "statefulset.kubernetes.io/"];

impl PodMetadata {
    /// Whether a key is one that selectors or the controller go by. On a Job's pod, it could draw the Service's clients.
    pub fn is_reserved(key: &str) -> bool {
        RESERVED_KEYS.contains(&key) || RESERVED_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
    }

    /// Adds to the metadata of a pod template. What that has already stays.
    pub fn add_to(&self, template: &mut Value) {
        for (part, entries) in [("labels", &self.labels), ("annotations", &self.annotations)] {
            for (key, value) in entries.iter().flatten().filter(|(key, _)| !Self::is_reserved(key)) {
                let slot = &mut template["metadata"][part][key];
                if slot.is_null() {
                    *slot = json!(value);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_entry_neither_replaces_ours_nor_adds_one_that_a_selector_goes_by() {
        let labels = json!({"team": "a", "ours": "theirs", "kanidm.kaniop.rs/cluster": "idm"});
        let metadata: PodMetadata = serde_json::from_value(json!({"labels": labels, "annotations": {}})).unwrap();
        let mut template = json!({"metadata": {"labels": {"ours": "ours"}}});
        metadata.add_to(&mut template);
        assert_eq!(template, json!({"metadata": {"labels": {"ours": "ours", "team": "a"}}}));
    }
}
