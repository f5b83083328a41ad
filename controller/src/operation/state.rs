//! Plain data about one backup or restore.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kaniward_api::{
    Finding, Findings,
    backup::{OperationStatus, Phase},
    decode, names,
    repository::RepositorySpec,
};
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject, ObjectMeta},
};
use serde::de::DeserializeOwned;

use crate::{
    kanidm::{jobs::JobState, plan::snapshots::Snapshot},
    runtime::conditions::Blocker,
};

/// One KanidmBackup or KanidmRestore, during a pass.
pub struct Operation {
    pub resource: ApiResource,
    pub object: DynamicObject,
    /// The stored status, and then what this pass has added to it.
    pub status: OperationStatus,
    pub now: Timestamp,
}

/// The objects that an operation works with, as far as they exist.
#[derive(Default)]
pub struct Resources {
    /// Those of the claims that it may name.
    pub claims: Vec<ObjectMeta>,
    /// The repositories that it may name, or why each cannot be used.
    pub repositories: BTreeMap<String, Result<RepositorySpec, Blocker>>,
    pub job: JobState,
    pub safety_job: JobState,
    /// The VolumeSnapshots of the namespace, while it waits for one. Nothing if the cluster has no such kind.
    pub snapshots: Option<Vec<Snapshot>>,
}

/// Which of an operation's Jobs is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Main,
    /// The one that saves the current data to a repository, before a restore.
    SafetyBackup,
}

/// Where a pass leaves an operation.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is at this phase, for this reason.
    At(Phase, String),
    Failed(String),
    /// Its Kanidm must not be changed. No deadline runs meanwhile.
    Paused,
}

impl Operation {
    pub fn name(&self) -> String {
        self.object.name_any()
    }

    pub fn namespace(&self) -> &str {
        self.object.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.object.metadata.uid.as_deref().unwrap_or_default()
    }

    /// It has part of the uid, since an earlier resource of this name may have left a Job that has yet to be collected.
    pub fn job_name(&self, purpose: Purpose) -> String {
        match purpose {
            Purpose::Main => format!("{}-{:.6}", self.name(), self.uid()),
            Purpose::SafetyBackup => format!("{}-{:.6}", names::task_object(&self.name(), "safety"), self.uid()),
        }
    }

    /// How long each phase may take, if the spec says.
    pub fn timeout_seconds(&self) -> Option<i64> {
        self.object.data["spec"]["timeoutSeconds"].as_i64()
    }

    /// The spec, unless the webhook's `rules` would have denied it.
    pub fn valid_spec<S: DeserializeOwned>(&self, rules: fn(&str, &S) -> Findings) -> Result<S, Verdict> {
        let failed = |finding: Finding| Verdict::Failed(finding.to_string());
        let spec = decode(&self.object.data, "spec").map_err(|error| failed(error.into()))?;
        rules(&self.name(), &spec).into_iter().find(Finding::is_error).map_or(Ok(spec), |error| Err(failed(error)))
    }
}
