//! What a pass has concluded, gathered as it goes.

use kaniward_api::{Findings, KanidmStatus};

use crate::{
    kanidm::{
        apply::{children::SyncResult, upgrade::UpgradeCheck},
        plan::Plan,
        provision::Provisioned,
    },
    runtime::{Error, conditions::Blocker},
};

pub struct Outcome {
    /// What the admission rules say of the spec.
    pub findings: Findings,
    /// Why nothing may be changed.
    pub freeze: Option<Blocker>,
    pub upgrade: UpgradeCheck,
    /// Why no server may start.
    pub seed: Option<Blocker>,
    pub children: SyncResult,
    /// The PodDisruptionBudget to which ours has yielded.
    pub other_budget: Option<String>,
    pub plan: Plan,
    pub provisioned: Provisioned,
    pub snapshots: Option<Blocker>,
    pub storage: Option<Blocker>,
    /// Why drift in the directory goes uncorrected.
    pub directory: Option<Blocker>,
    /// How far the takeover is, if there has been one.
    pub takeover: Option<Result<String, Blocker>>,
    /// Steps that were tried in vain.
    pub failures: Vec<String>,
    /// The same, for those that the servers can do without.
    pub minor_failures: Vec<String>,
    pub has_acted: bool,
    /// Something is under way that no condition shows.
    pub is_waiting: bool,
}

impl Outcome {
    pub fn new(freeze: Option<Blocker>, findings: Findings, stored: &KanidmStatus) -> Self {
        Self {
            findings,
            freeze,
            upgrade: UpgradeCheck::default(),
            seed: None,
            children: SyncResult::default(),
            other_budget: None,
            plan: Plan::default(),
            provisioned: Provisioned::untested(stored),
            snapshots: None,
            storage: None,
            directory: None,
            takeover: None,
            failures: vec![],
            minor_failures: vec![],
            has_acted: false,
            is_waiting: false,
        }
    }

    /// Notes a failure for status, so that the pass can go on with whatever does not need that step.
    pub fn note<T>(&mut self, step: &str, result: Result<T, Error>) -> Option<T> {
        match result {
            Ok(value) => return Some(value),
            // Someone else wrote first, and the next pass starts from that.
            Err(error) if error.is_conflict() => self.has_acted = true,
            Err(error) => self.failures.push(format!("{step}: {error}")),
        }
        None
    }
}
