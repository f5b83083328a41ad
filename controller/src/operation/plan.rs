//! Planning the claims, the snapshot and the Job of an operation. No I/O.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use kaniward_api::{
    Kanidm, annotations,
    backup::{OperationStatus, Phase},
    kanidm::ClaimTemplate,
    names::Map,
    repository::RepositorySpec,
    task::{Task, TaskResult},
};
use kube::{Resource, api::ObjectMeta};

use super::{
    state::{Operation, Purpose, Resources, Verdict},
    status::note_progress,
};
use crate::{
    kanidm::{
        jobs::{self, JobState},
        observe::snapshots::NO_CRD,
        plan::snapshots::Snapshot,
    },
    runtime::Error,
};

/// On what an operation has made: its uid.
const MADE_BY: &str = "kaniop.rs/made-by";

#[derive(Debug)]
pub enum Action {
    CreateClaim(Box<PersistentVolumeClaim>),
    CreateSnapshot { metadata: Box<ObjectMeta>, claim: String, class: Option<String> },
    StartJob { name: String, task: Box<Task>, claims: JobClaims },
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

    /// A repository's spec, or else the verdict. One that is missing may yet be applied.
    pub fn repository(&self, name: &str) -> Result<RepositorySpec, Verdict> {
        match self.resources.repositories.get(name) {
            Some(Ok(spec)) => Ok(spec.clone()),
            other => {
                let cause = other.and_then(|found| found.as_ref().err()).map_or(name, |blocker| &blocker.message);
                Err(Verdict::At(self.operation.status.phase, format!("Waiting for its repository: {cause}")))
            }
        }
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

    /// Runs the main task once. Returns the verdict until it has succeeded, and then puts its result into the status.
    pub fn run_task(&mut self, task: Task, claims: JobClaims) -> Result<Option<Verdict>, Error> {
        self.plan.status.verify_job_name = Some(self.operation.job_name(Purpose::Main));
        let TaskResult { contents, file, warnings, stored, .. } = match self.run_job(Purpose::Main, task, claims)? {
            Ok(result) => result,
            Err(verdict) => return Ok(Some(verdict)),
        };
        let status = &mut self.plan.status;
        status.contents = contents;
        status.file = file.or(status.file.take());
        status.backup_id = stored.map(|backup| backup.id);
        status.warnings = Some(warnings).filter(|warnings| !warnings.is_empty());
        Ok(None)
    }

    /// Runs a task once. Returns its result, and until then the verdict.
    pub fn run_job(
        &mut self,
        purpose: Purpose,
        task: Task,
        claims: JobClaims,
    ) -> Result<Result<TaskResult, Verdict>, Error> {
        let name = self.operation.job_name(purpose);
        let status = &mut self.plan.status;
        let job = if purpose == Purpose::Main { &self.resources.job } else { &self.resources.safety_job };
        Ok(Err(match job {
            JobState::NotOurs => return Err(jobs::not_ours(&name)),
            JobState::Absent => {
                let verdict = Verdict::At(status.phase, jobs::starting(&name));
                self.plan.actions.push(Action::StartJob { name, task: Box::new(task), claims });
                verdict
            }
            JobState::Pending(cause) => Verdict::At(status.phase, cause.clone()),
            JobState::Running => {
                note_progress(status, self.operation.now);
                Verdict::At(status.phase, format!("Job {name}: it is running"))
            }
            JobState::Failed(cause) => Verdict::Failed(cause.clone()),
            JobState::Succeeded(result) => return Ok(Ok(serde_json::from_str(result)?)),
        }))
    }

    fn metadata(&self, name: &str, lifetime: Lifetime) -> ObjectMeta {
        let owner = self.operation.object.controller_owner_ref(&self.operation.resource);
        let mut annotations = Map::from([(MADE_BY.to_owned(), self.operation.uid().to_owned())]);
        if lifetime != Lifetime::Owned {
            annotations.extend(annotations::missing_for_argo_cd(&ObjectMeta::default()));
        }
        ObjectMeta {
            name: Some(name.to_owned()),
            owner_references: Some(Vec::from_iter(owner.filter(|_| lifetime == Lifetime::Owned))),
            annotations: Some(annotations),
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
