//! What every rendered object has in common.

use kaniward_api::{Kanidm, without_nulls};
use kube::Resource;
use serde_json::{Value, json};

/// One object to apply. Its `apiVersion` is left to whoever knows what the cluster serves.
#[derive(Clone, Debug)]
pub struct Child {
    pub kind: &'static str,
    pub name: String,
    pub object: Value,
}

impl Child {
    /// Nothing is copied from the Kanidm's own metadata: Argo CD would take the child for its own.
    pub(super) fn new(kanidm: &Kanidm, kind: &'static str, name: String, mut object: Value) -> Self {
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
