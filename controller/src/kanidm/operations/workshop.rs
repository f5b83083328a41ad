//! The Job, claims and snapshots that an operation works with.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use kaniward_api::{
    backup::Phase,
    kanidm::{ClaimTemplate, address},
    layout::{AGENT_CA_FILE, AGENT_PORT, ARCHIVE_DIR, DATA_DIR, INBOX_DIR, OPERATOR_IDENTITY_FILE, SCRATCH_DIR},
    task::{Destination, Origin, Task, TaskResult},
};

use kube::{Resource, api::DynamicObject};
use serde_json::{Value, json};

use super::{Operation, Verdict};
use crate::{
    kanidm::{
        Pass,
        jobs::{self, State},
        plan::Node,
        render::{Mount, job_spec},
        snapshots,
    },
    runtime::{
        Error,
        kube::{Mode, call},
    },
};

/// On what an operation has made: its uid.
const MADE_BY: &str = "kaniop.rs/made-by";

pub fn agent_of(node: &Node) -> String {
    address(&node.pod_host, AGENT_PORT.into())
}

/// What a claim that is like the servers' own would be.
pub fn like_own(pass: &Pass<'_>) -> Option<PersistentVolumeClaimSpec> {
    let spec = pass.kanidm.spec.persistent_storage().and_then(ClaimTemplate::plain_spec)?;
    Some(PersistentVolumeClaimSpec {
        data_source: None,
        data_source_ref: None,
        selector: None,
        volume_name: None,
        ..spec
    })
}

impl Operation<'_> {
    /// What is not owned outlives the resource.
    fn metadata(&self, name: &str, is_owned: bool) -> Value {
        let owners = Vec::from_iter(self.object.controller_owner_ref(&self.resource).filter(|_| is_owned));
        json!({"name": name, "ownerReferences": owners, "annotations": {MADE_BY: self.object.metadata.uid}})
    }

    fn check_own(&self, kind: &str, found: &impl Resource) -> Result<(), Error> {
        let meta = found.meta();
        let uid = self.object.metadata.uid.as_deref();
        let name = meta.name.as_deref().unwrap_or_default();
        let is_own = kaniward_api::annotations::get(meta, MADE_BY) == uid;
        is_own
            .then_some(())
            .ok_or_else(|| Error::Precondition(format!("{kind} {name} exists, and was not made for this")))
    }

    /// One that is to outlive the resource may be left from an earlier one of its name.
    pub(super) async fn ensure_claim(
        &self,
        pass: &Pass<'_>,
        name: &str,
        spec: PersistentVolumeClaimSpec,
        is_owned: bool,
    ) -> Result<(), Error> {
        let api = pass.kube.api::<PersistentVolumeClaim>(pass.namespace);
        match call(api.get_opt(name)).await? {
            Some(found) if is_owned => self.check_own("Claim", &found),
            Some(found) if kaniward_api::annotations::get(&found.metadata, MADE_BY).is_some() => Ok(()),
            Some(_) => Err(Error::Precondition(format!(
                "Claim {name} exists, and no backup made it. To write to it all the same, name it in claimName"
            ))),
            None => {
                let claim = serde_json::from_value(json!({"metadata": self.metadata(name, is_owned), "spec": spec}))?;
                pass.kube.put(&api, &claim, Mode::Real).await.map(drop)
            }
        }
    }

    pub(super) async fn has_claim(&self, name: &str) -> Result<bool, Error> {
        Ok(call(self.context.kube.api::<PersistentVolumeClaim>(self.namespace()).get_opt(name)).await?.is_some())
    }

    /// The snapshot of a claim once it is ready, and until then the verdict.
    pub(super) async fn snapshot(
        &mut self,
        pass: &Pass<'_>,
        name: &str,
        claim: &str,
        class: Option<&String>,
        is_owned: bool,
    ) -> Result<Result<DynamicObject, Verdict>, Error> {
        let Some(all) = snapshots::read(pass).await? else {
            return Ok(Err(Verdict::Failed(snapshots::NO_CRD.to_owned())));
        };
        let found = all.into_iter().find(|snapshot| snapshot.metadata.name.as_deref() == Some(name));
        match &found {
            Some(found) => self.check_own("VolumeSnapshot", found)?,
            None => snapshots::take(pass, self.metadata(name, is_owned), claim, class).await?,
        }
        self.status.snapshot_name = Some(name.to_owned());
        let summary = found.as_ref().map(|found| snapshots::summarize(pass, found)).unwrap_or_default();
        let message = format!("Waiting for VolumeSnapshot {name} to be ready. {}", summary.error.unwrap_or_default());
        Ok(found.filter(|_| summary.ready).ok_or(Verdict::At(Phase::Snapshotting, message.trim_end().to_owned())))
    }

    /// Runs a task once. Returns the verdict until it has succeeded, and then puts its result into the status.
    pub(super) async fn run_task(
        &mut self,
        pass: &Pass<'_>,
        task: &Task,
        archive: Option<&str>,
        data: Option<&str>,
    ) -> Result<Option<Verdict>, Error> {
        // An earlier resource of this name may have left one that has yet to be collected.
        let name = format!("{}-{:.6}", self.name(), self.object.metadata.uid.as_deref().unwrap_or_default());
        self.status.verify_job_name = Some(name.clone());
        let state = if let Some(state) = jobs::state(pass, &name, &self.object.metadata).await? {
            state
        } else {
            let claim = |name: &str, read_only: bool| json!({"persistentVolumeClaim": {"claimName": name, "readOnly": read_only}});
            let mut mounts = vec![Mount(SCRATCH_DIR, json!({"emptyDir": {}}))];
            let only_reads = !matches!(task.to, Destination::File(..));
            mounts.extend(archive.map(|name| Mount(ARCHIVE_DIR, claim(name, only_reads))));
            mounts.extend(data.map(|name| Mount(DATA_DIR, claim(name, false))));
            if matches!(task.from, Origin::Server(_) | Origin::Kept(..)) || matches!(task.to, Destination::Server(_)) {
                let items = [AGENT_CA_FILE, OPERATOR_IDENTITY_FILE].map(|key| json!({"key": key, "path": key}));
                mounts.push(Mount(
                    INBOX_DIR,
                    json!({"secret": {"secretName": pass.kanidm.names().agent_secret(), "items": items}}),
                ));
            }
            let mut spec = job_spec(pass.kanidm, pass.settings, &["agent", "task", &json!(task).to_string()], mounts);
            spec["activeDeadlineSeconds"] = json!(self.timeout() * 2);
            jobs::start(pass, &name, self.object.controller_owner_ref(&self.resource), spec).await?
        };
        Ok(match state {
            State::Running(cause) => Some(Verdict::At(self.status.phase, cause)),
            State::Failed(cause) => Some(Verdict::Failed(cause)),
            State::Succeeded(result) => {
                let TaskResult { contents, file, warnings } = serde_json::from_str(&result)?;
                self.status.contents = contents;
                self.status.file = file.or(self.status.file.take());
                self.status.warnings = Some(warnings).filter(|warnings| !warnings.is_empty());
                None
            }
        })
    }

    /// Its pod would keep the claims from being deleted. That of a Job that failed stays, for its log.
    pub(super) async fn remove_job(&self) -> Result<(), Error> {
        match &self.status.verify_job_name {
            Some(name) => jobs::remove(&self.context.kube, name, &self.object.metadata).await,
            None => Ok(()),
        }
    }
}
