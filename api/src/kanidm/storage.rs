//! Where the database is kept.

use k8s_openapi::api::core::v1::{EmptyDirVolumeSource, EphemeralVolumeSource, PersistentVolumeClaimSpec};
use kube::core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup::SNAPSHOT_KIND;

/// One kind of storage.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Storage {
    /// A folder on the node, lost with the pod.
    pub empty_dir: Option<EmptyDirVolumeSource>,
    /// A claim that is deleted with the pod.
    pub ephemeral: Option<EphemeralVolumeSource>,
    /// A claim for each server, which outlives its pod. Use this for data that matters.
    pub volume_claim_template: Option<ClaimTemplate>,
}

impl Storage {
    /// The claim template, unless another kind takes precedence, as it does in Kaniop.
    pub fn persistent(&self) -> Option<&ClaimTemplate> {
        let overridden = self.empty_dir.is_some() || self.ephemeral.is_some();
        self.volume_claim_template.as_ref().filter(|_| !overridden)
    }
}

/// The claim that each server gets.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimTemplate {
    /// Labels and annotations for new claims. The name is ignored.
    pub metadata: Option<ObjectMeta>,
    /// The spec of new claims. A VolumeSnapshot as dataSource, or the name $(latest), fills the first when none is left.
    pub spec: Option<PersistentVolumeClaimSpec>,
}

impl ClaimTemplate {
    /// The name of the VolumeSnapshot that it asks for, in either of the two fields.
    pub fn snapshot(&self) -> Option<&str> {
        let spec = self.spec.as_ref()?;
        let named = spec.data_source.iter().map(|source| (&source.kind, &source.name));
        let mut named = named.chain(spec.data_source_ref.iter().map(|source| (&source.kind, &source.name)));
        named.find(|(kind, _)| *kind == SNAPSHOT_KIND).map(|(_, name)| name.as_str())
    }

    /// Its spec without that snapshot, which is for one claim only.
    pub fn plain_spec(&self) -> Option<PersistentVolumeClaimSpec> {
        let mut spec = self.spec.clone()?;
        if self.snapshot().is_some() {
            spec.data_source = None;
            spec.data_source_ref = None;
        }
        Some(spec)
    }
}

/// What happens to claims that are no longer used.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetentionPolicy {
    /// Retain or Delete, for when the Kanidm is deleted.
    pub when_deleted: Option<String>,
    /// Retain or Delete, for a replica that is scaled away. The last copy of the data is always kept.
    pub when_scaled: Option<String>,
}
