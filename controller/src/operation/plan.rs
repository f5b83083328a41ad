//! Planning the claims, the snapshot and the Job of an operation. No I/O.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use kaniward_api::{
    Kanidm, annotations,
    backup::{OperationStatus, Phase},
    kanidm::{ClaimTemplate, address},
    layout::AGENT_PORT,
    task::{Task, TaskResult},
};
use kube::{Resource, api::ObjectMeta};

use super::{
    state::{Operation, Resources, Verdict},
    status::note_progress,
};
use crate::{
    kanidm::{
        jobs::{self, JobState},
        observe::snapshots::NO_CRD,
        plan::snapshots::Snapshot,
        state::Node,
    },
    runtime::Error,
};

/// On what an operation has made: its uid.
const MADE_BY: &str = "kaniop.rs/made-by";

#[derive(Debug)]
pub enum Action {
    CreateClaim(Box<PersistentVolumeClaim>),
    CreateSnapshot { metadata: Box<ObjectMeta>, claim: String, class: Option<String> },
    StartJob { task: Box<Task>, claims: JobClaims },
}

/// The claims that a Job mounts.
#[derive(Debug, Default)]
pub struct JobClaims {
    /// The one with the backup file.
    pub archive: Option<String>,
    /// The one with a database.
    pub data: Option<String>,
}

/// How long something that an operation makes should last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// It is collected with the resource.
    Owned,
    Kept,
}

/// What to do, and the status with what this pass has learnt or chosen.
#[derive(Debug)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub status: OperationStatus,
}

/// Builds the [`Plan`] of one pass.
pub struct Planner<'a> {
    pub operation: &'a Operation,
    pub kanidm: &'a Kanidm,
    resources: &'a Resources,
    pub plan: Plan,
}

pub fn agent_address(node: &Node) -> String {
    address(&node.pod_host, AGENT_PORT.into())
}

impl<'a> Planner<'a> {
    pub fn new(operation: &'a Operation, kanidm: &'a Kanidm, resources: &'a Resources) -> Self {
        Self { operation, kanidm, resources, plan: Plan { actions: vec![], status: operation.status.clone() } }
    }

    /// The spec of a new, empty claim that is like the servers' own.
    pub fn servers_claim_spec(&self) -> Option<PersistentVolumeClaimSpec> {
        let spec = self.kanidm.spec.persistent_storage().and_then(ClaimTemplate::plain_spec)?;
        Some(PersistentVolumeClaimSpec {
            data_source: None,
            data_source_ref: None,
            selector: None,
            volume_name: None,
            ..spec
        })
    }

    pub fn claim(&self, name: &str) -> Option<&'a ObjectMeta> {
        self.resources.claims.iter().find(|claim| claim.name.as_deref() == Some(name))
    }

    pub fn ensure_claim(
        &mut self,
        name: &str,
        spec: PersistentVolumeClaimSpec,
        lifetime: Lifetime,
    ) -> Result<(), Error> {
        match self.claim(name) {
            Some(found) if lifetime == Lifetime::Owned => self.check_made_for_this("Claim", found),
            // One that is kept may be left from an earlier resource of this name.
            Some(found) if annotations::get(found, MADE_BY).is_some() => Ok(()),
            Some(_) => Err(Error::Precondition(format!(
                "Claim {name} exists, and no backup made it. To write to it all the same, name it in claimName"
            ))),
            None => {
                let claim =
                    PersistentVolumeClaim { metadata: self.metadata(name, lifetime), spec: Some(spec), status: None };
                self.plan.actions.push(Action::CreateClaim(Box::new(claim)));
                Ok(())
            }
        }
    }

    /// The snapshot of a claim once it is ready, and until then the verdict.
    pub fn ensure_snapshot(
        &mut self,
        name: &str,
        claim: String,
        class: Option<String>,
        lifetime: Lifetime,
    ) -> Result<Result<&'a Snapshot, Verdict>, Error> {
        let Some(all) = &self.resources.snapshots else {
            return Ok(Err(Verdict::Failed(NO_CRD.to_owned())));
        };
        let found = all.iter().find(|snapshot| snapshot.name == name);
        if let Some(found) = found {
            self.check_made_for_this("VolumeSnapshot", &found.metadata)?;
        } else {
            let metadata = Box::new(self.metadata(name, lifetime));
            self.plan.actions.push(Action::CreateSnapshot { metadata, claim, class });
        }
        self.plan.status.snapshot_name = Some(name.to_owned());
        let error = found.and_then(|found| found.error.as_deref()).unwrap_or_default();
        let message = format!("Waiting for VolumeSnapshot {name} to be ready. {error}").trim_end().to_owned();
        Ok(found.filter(|found| found.ready).ok_or(Verdict::At(Phase::Snapshotting, message)))
    }

    /// Runs a task once. Returns the verdict until it has succeeded, and then puts its result into the status.
    pub fn run_task(&mut self, task: Task, claims: JobClaims) -> Result<Option<Verdict>, Error> {
        let name = self.operation.job_name();
        let status = &mut self.plan.status;
        status.verify_job_name = Some(name.clone());
        Ok(match &self.resources.job {
            JobState::NotOurs => return Err(jobs::not_ours(&name)),
            JobState::Absent => {
                self.plan.actions.push(Action::StartJob { task: Box::new(task), claims });
                Some(Verdict::At(status.phase, jobs::starting(&name)))
            }
            JobState::Pending(cause) => Some(Verdict::At(status.phase, cause.clone())),
            JobState::Running => {
                note_progress(status, self.operation.now);
                Some(Verdict::At(status.phase, format!("Job {name}: it is running")))
            }
            JobState::Failed(cause) => Some(Verdict::Failed(cause.clone())),
            JobState::Succeeded(result) => {
                let TaskResult { contents, file, warnings } = serde_json::from_str(result)?;
                status.contents = contents;
                status.file = file.or(status.file.take());
                status.warnings = Some(warnings).filter(|warnings| !warnings.is_empty());
                None
            }
        })
    }

    fn metadata(&self, name: &str, lifetime: Lifetime) -> ObjectMeta {
        let owner = self.operation.object.controller_owner_ref(&self.operation.resource);
        ObjectMeta {
            name: Some(name.to_owned()),
            owner_references: Some(Vec::from_iter(owner.filter(|_| lifetime == Lifetime::Owned))),
            annotations: Some([(MADE_BY.to_owned(), self.operation.uid().to_owned())].into()),
            ..ObjectMeta::default()
        }
    }

    fn check_made_for_this(&self, kind: &str, found: &ObjectMeta) -> Result<(), Error> {
        if annotations::get(found, MADE_BY) == Some(self.operation.uid()) {
            return Ok(());
        }
        let name = found.name.as_deref().unwrap_or_default();
        Err(Error::Precondition(format!("{kind} {name} exists, and was not made for this")))
    }
}
