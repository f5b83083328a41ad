//! What the table tests of backups and restores share.

use kaniward_api::{backup::KanidmBackup, decode};
use kube::api::{ApiResource, DynamicObject};
use serde_json::{Value, json};

pub use super::state::Resources;
use super::{
    plan::{Action, Plan},
    state::{Operation, Verdict},
};
use crate::{
    kanidm::{jobs::JobState, plan::snapshots::Snapshot},
    runtime::Error,
    testing::{from_json, patched, second},
};

/// The operation `op` with the uid `op-uid`, after a merge patch.
pub fn operation(patch: Value) -> Operation {
    let metadata = json!({"name": "op", "uid": "op-uid", "creationTimestamp": second(0)});
    let object: DynamicObject = from_json(patched(json!({"metadata": metadata, "status": {}}), patch));
    let status = decode(&object.data, "status").unwrap();
    Operation { resource: ApiResource::erase::<KanidmBackup>(&()), object, status, now: second(0) }
}

impl Resources {
    pub fn none() -> Self {
        Self { snapshots: Some(vec![]), ..Self::default() }
    }

    pub fn job(job: JobState) -> Self {
        Self { job, ..Self::none() }
    }

    /// A claim, and the uid of the operation that made it.
    pub fn claim(name: &str, made_by: Option<&str>) -> Self {
        let annotations = made_by.map(|uid| json!({"kaniop.rs/made-by": uid}));
        Self { claims: vec![from_json(json!({"name": name, "annotations": annotations}))], ..Self::none() }
    }

    pub fn snapshot(name: &str, made_by: &str, ready: bool) -> Self {
        let metadata = from_json(json!({"name": name, "annotations": {"kaniop.rs/made-by": made_by}}));
        Self {
            snapshots: Some(vec![Snapshot { name: name.to_owned(), ready, metadata, ..Snapshot::default() }]),
            ..Self::none()
        }
    }
}

/// The actions and the verdict in one line.
pub fn describe(plan: &Plan, verdict: Result<Verdict, Error>) -> String {
    let actions = plan.actions.iter().map(|action| match action {
        Action::CreateClaim(claim) => format!("[claim {}] ", claim.metadata.name.as_ref().unwrap()),
        Action::CreateSnapshot { claim, .. } => format!("[snapshot of {claim}] "),
        Action::StartJob { task, .. } => format!("[job from {:?}] ", task.from).replace('"', ""),
    });
    let verdict = match verdict {
        Ok(Verdict::At(phase, message)) => format!("{phase:?}: {message}"),
        Ok(Verdict::Failed(cause)) => format!("Failed: {cause}"),
        Ok(Verdict::Paused) => "Paused".to_owned(),
        Err(error) => format!("Error: {error}"),
    };
    actions.chain([verdict]).collect()
}
