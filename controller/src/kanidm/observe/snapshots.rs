//! Reading VolumeSnapshots.

use kaniward_api::{Kanidm, annotations, backup, names::CLUSTER_LABEL};
use kube::{ResourceExt, api::DynamicObject};

use crate::{
    kanidm::{context::Pass, plan::snapshots::Snapshot},
    runtime::Error,
};

/// On a scheduled snapshot: the domain that it holds.
pub const DOMAIN: &str = "kanidm.kaniop.rs/domain-uuid";
pub const NO_CRD: &str = "The cluster has no CRD for VolumeSnapshot. Install the snapshot controller";

/// Those in the namespace that are not being deleted. Nothing if the cluster has no such kind.
pub async fn read(pass: Pass<'_>) -> Result<Option<Vec<Snapshot>>, Error> {
    let objects = match pass.untyped(&backup::snapshots()).list("").await {
        Err(error) if error.code() == Some(404) => return Ok(None),
        found => found?,
    };
    let live = objects.iter().filter(|object| object.metadata.deletion_timestamp.is_none());
    Ok(Some(live.map(|object| summarize(pass.kanidm, object)).collect()))
}

fn summarize(kanidm: &Kanidm, object: &DynamicObject) -> Snapshot {
    let status = &object.data["status"];
    let is_ours = object.labels().get(CLUSTER_LABEL) == kanidm.metadata.name.as_ref();
    Snapshot {
        name: object.name_any(),
        created: object.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        ready: status["readyToUse"] == true,
        error: status["error"]["message"].as_str().map(str::to_owned),
        domain: annotations::get(&object.metadata, DOMAIN).filter(|_| is_ours).map(str::to_owned),
        restore_size: serde_json::from_value(status["restoreSize"].clone()).ok(),
        metadata: object.metadata.clone(),
    }
}
