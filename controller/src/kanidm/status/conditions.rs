//! The conditions of a Kanidm. Each gives the most basic of its blockers, or says that all is well. No I/O.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kaniward_api::{Finding, Kanidm, annotations::REINITIALIZE, kanidm::Snapshots};
use kaniward_client::agent::{Report, UPLOADS_SINCE};

use super::outcome::Outcome;
use crate::{
    kanidm::{
        observe::Observed,
        plan::{accounts, bootstrap, domain, passwords, references, rollout::CHANGE_WAITING, spec, volumes},
        provision::mail,
        state::{ClusterState, Node},
    },
    runtime::conditions::{Blocker, Conditions, PAUSED},
};

pub const READY: &str = "Ready";
pub const PROGRESSING: &str = "Progressing";
pub const TLS_SECRET_READY: &str = "TlsSecretReady";
pub const DIRECTORY_SYNCED: &str = "DirectorySynced";
pub const STEP_FAILED: &str = "StepFailed";
pub const REPLICA_FAILURE: &str = "ReplicaFailure";

/// All that the conditions are drawn from.
pub struct Evidence<'a> {
    pub kanidm: &'a Kanidm,
    pub observed: &'a Observed,
    pub state: &'a ClusterState,
    pub outcome: &'a Outcome,
}

impl Evidence<'_> {
    pub fn conditions(&self, mut all: Conditions<'_>) -> Vec<Condition> {
        all.good(READY, self.first_cause().as_ref(), "Ready", "Every server is a member and serves clients");
        self.servers(&mut all);
        self.objects(&mut all);
        self.domain(&mut all);
        self.backups(&mut all);
        all.list
    }

    fn unready(&self) -> Option<Blocker> {
        let unready = self.state.wanted().filter(|node| !node.is_available());
        Blocker::joined("ReplicasNotReady", unready.map(|node| format!("{}: {}", node.name, why_unready(node))))
    }

    fn rejected(&self) -> Option<Blocker> {
        Blocker::joined("ChildRejected", &self.outcome.children.failures)
    }

    /// Why the Kanidm is not Ready.
    fn first_cause(&self) -> Option<Blocker> {
        // These wait for a person, or were asked for, and the servers may be perfectly usable.
        const TOLERATED: [&str; 5] = [PAUSED, CHANGE_WAITING, passwords::NEEDED, accounts::NO_TOKEN, volumes::REFUSED];
        let outcome = self.outcome;
        let plan = &self.outcome.plan;
        let is_paused = outcome.freeze.as_ref().is_some_and(|blocker| blocker.reason == PAUSED);
        let mut causes = vec![
            outcome.freeze.clone(),
            self.rejected(),
            self.observed.tokens.0.not_ours().cloned(),
            outcome.seed.clone(),
            self.state.wanted().next().is_none().then(|| Blocker::new("ScaledToZero", "The spec asks for no server")),
            self.observed.tls.fault.clone(),
            Blocker::joined(STEP_FAILED, &outcome.failures),
            plan.volumes.clone(),
            // Waiting for a node says less than why that node is silent.
            plan.domain.clone().filter(|blocker| blocker.reason != domain::WAITING || self.state.silent().is_empty()),
            plan.refresh.clone(),
            self.unready(),
            plan.domain.clone(),
        ];
        if !is_paused {
            causes.extend(
                [
                    &plan.rollout,
                    &outcome.upgrade.blocker,
                    &plan.scale,
                    &outcome.provisioned.passwords,
                    &outcome.provisioned.tokens,
                ]
                .map(Clone::clone),
            );
            // A pod that must not be replaced keeps the takeover waiting for a person.
            let is_stuck = plan.rollout.as_ref().is_some_and(|blocker| blocker.reason == CHANGE_WAITING);
            causes.push(outcome.takeover.clone().and_then(Result::err).filter(|_| !is_stuck));
        }
        causes.into_iter().flatten().find(|blocker| !TOLERATED.contains(&blocker.reason))
    }

    fn servers(&self, all: &mut Conditions<'_>) {
        let outcome = self.outcome;
        let plan = &self.outcome.plan;
        let none_ready = (!self.state.nodes.iter().any(Node::is_available))
            .then(|| Blocker::new("NoReplicaReady", "No server is available"));
        all.good("Available", none_ready.as_ref(), "ReplicaReady", "At least one server is available");
        let no_secret = self
            .observed
            .admin
            .0
            .is_none()
            .then(|| Blocker::new("AdminSecretMissing", "The admin Secret does not exist yet"));
        all.good("Initialized", no_secret.as_ref(), "AdminSecretExists", "The admin Secret exists");
        if let Some(freeze) = &outcome.freeze {
            all.set(PROGRESSING, "False", freeze.reason, &freeze.message);
        } else {
            let unready = self.unready();
            let moving = [&plan.rollout, &outcome.upgrade.blocker, &plan.refresh, &unready, &plan.scale]
                .into_iter()
                .flatten()
                .next();
            all.bad(PROGRESSING, moving, "NotProgressing", "Every server matches the spec");
        }
        let refused = Blocker::joined("FailedCreate", self.observed.failed_creates.values());
        all.bad(REPLICA_FAILURE, refused.as_ref(), "NoReplicaFailure", "No pod was refused");
    }

    fn objects(&self, all: &mut Conditions<'_>) {
        let outcome = self.outcome;
        let spec = &self.kanidm.spec;
        let freeze = self.outcome.freeze.as_ref();
        let warnings = Blocker::joined("Warnings", outcome.findings.iter().map(Finding::to_string));
        let warnings = warnings.unwrap_or_else(|| Blocker::new("Valid", "No rule objects"));
        all.good("SpecValid", spec::invalid(&outcome.findings).as_ref(), warnings.reason, &warnings.message);

        let yielded = outcome.other_budget.as_ref().map(|name| format!(". Our PodDisruptionBudget yields to {name}"));
        let applied = format!("The API server took every child{}", yielded.unwrap_or_default());
        all.good("ChildrenApplied", self.rejected().as_ref().or(freeze), "Applied", &applied);
        let failed = Blocker::joined(STEP_FAILED, outcome.failures.iter().chain(&outcome.minor_failures));
        all.good("Reconciled", failed.as_ref().or(freeze), "Reconciled", "No step has failed");
        all.good(
            "DiskSpace",
            volumes::low_space(self.state).as_ref(),
            "Enough",
            "Every volume has room for a copy of its database",
        );
        all.good(
            TLS_SECRET_READY,
            self.observed.tls.fault.as_ref().or(self.observed.tls.wrong_host(self.kanidm).as_ref()),
            "Usable",
            "The TLS Secret holds a certificate and its key",
        );
        if spec.persistent_storage().is_some() {
            all.good(
                "StorageSized",
                outcome.storage.as_ref().or(freeze),
                "Sized",
                "No claim is smaller than the spec asks",
            );
            all.good(
                "VolumesAvailable",
                outcome.plan.volumes.as_ref(),
                "Available",
                "No pod is stuck without its volume",
            );
        }
        if spec.domain_appearance.is_some() {
            all.good(
                "AppearanceApplied",
                outcome.provisioned.appearance.as_ref(),
                "Applied",
                "Kanidm has the name and the logo",
            );
        }
        if spec.domain_settings.is_some() {
            let blocker = outcome.provisioned.settings.as_ref();
            all.good("DomainSettingsApplied", blocker, "Applied", "The domain has the settings");
        }
        if spec.mail_sender.is_some() {
            let stopped = (!mail::is_running(self.observed))
                .then(|| Blocker::new("MailSenderStarting", "Its pod is not available"));
            all.good(
                "MailSenderReady",
                outcome.provisioned.mail.as_ref().or(stopped.as_ref()),
                "Running",
                "The mail sender has a token and runs",
            );
        }
        if spec.gateway.is_some() {
            let missing = outcome
                .children
                .unserved
                .iter()
                .map(|kind| format!("The cluster has no CRD for {kind}, so it is not created"));
            all.good(
                "GatewayApiAvailable",
                Blocker::joined("CrdMissing", missing).as_ref().or(freeze),
                "Served",
                "The Gateway API is installed",
            );
        }
    }

    fn backups(&self, all: &mut Conditions<'_>) {
        let outcome = self.outcome;
        let spec = &self.kanidm.spec;
        if spec.backup.is_some() {
            let failure =
                |node: &Node| Some(format!("{}: {}", node.name, node.report.as_ref().ok()?.backup_failure.as_ref()?));
            let none = self.state.backup_source().is_none().then(Blocker::untested);
            let failed = Blocker::joined("BackupFailed", self.state.serving().filter_map(failure));
            let has_zone = self.state.backup.as_ref().is_some_and(|plan| plan.time_zone.is_some());
            let in_utc =
                self.state.serving().filter(|node| has_zone && node.reports(|report| report.revision < UPLOADS_SINCE));
            let in_utc = Blocker::joined(
                "AgentTooOld",
                in_utc.map(|node| format!("{} keeps to UTC until its pod is replaced", node.name)),
            );
            all.good(
                "BackupsWorking",
                failed.or(in_utc).or(none).as_ref(),
                "Scheduled",
                "The last scheduled backup did not fail",
            );
        }
        if let Some(restored) = bootstrap::outcome(&self.state.pin) {
            all.good("Bootstrapped", restored.as_ref().err(), "Restored", restored.as_deref().unwrap_or_default());
        }
        if let Some(check) = references::last_check(self.state) {
            all.good(
                "ReferencesIntact",
                references::blocker(check).as_ref(),
                "Intact",
                "No entry names one that is gone",
            );
        }
        if spec.snapshots.as_ref().is_some_and(Snapshots::is_enabled) {
            all.good(
                "SnapshotsWorking",
                outcome.snapshots.as_ref().or(outcome.freeze.as_ref()),
                "Scheduled",
                "The last snapshot did not fail",
            );
        }
    }

    fn domain(&self, all: &mut Conditions<'_>) {
        let outcome = self.outcome;
        let pin = &self.state.pin;
        all.good("DomainPinned", outcome.plan.domain.as_ref(), "Pinned", "The domain is pinned");
        all.good(
            "AdminPasswordsValid",
            outcome.provisioned.passwords.as_ref(),
            "Tested",
            "Both passwords in the admin Secret log in",
        );
        let no_token = self.observed.tokens.0.not_ours().or(outcome.provisioned.tokens.as_ref());
        all.good("Managed", no_token, "ApiTokenValid", "Kaniward has an API token");
        all.good(DIRECTORY_SYNCED, outcome.directory.as_ref(), "Synced", "Identities are compared with their entries");
        if let Some(progress) = &outcome.takeover {
            all.good("TakenOver", progress.as_ref().err(), "TakenOver", progress.as_deref().unwrap_or_default());
        }
        if !self.kanidm.spec.external_nodes().is_empty() {
            let faults = || self.observed.peer_certificates.iter().filter_map(|each| each.as_ref().err());
            let required = Blocker::joined("PeerCertificateMissing", faults().filter(|fault| fault.is_error()));
            let optional = Blocker::joined("OptionalMissing", faults())
                .unwrap_or_else(|| Blocker::new("Found", "Every peer has a certificate"));
            all.good("PeerCertificatesReady", required.as_ref(), optional.reason, &optional.message);
        }
        if let Some((upstream, uuid)) = self.state.upstream.as_ref().zip(pin.uuid.as_ref()) {
            let message = format!(
                "This cluster had domain {uuid} before it was told to join {upstream}. Unless that is the peer's too, \
                 nothing replicates. To give it up, annotate with {REINITIALIZE}: {uuid}"
            );
            let own = (!pin.history.joined).then(|| Blocker::new("HoldsOwnDomain", message));
            all.good("Joined", own.as_ref(), "Joined", "The domain was taken from another cluster");
        }
    }
}

pub fn why_unready(node: &Node) -> String {
    match &node.report {
        Ok(Report { unready: Some(why), activity: Some(activity), .. }) => format!("{why}: {activity}"),
        Ok(report) => report.unready.clone().unwrap_or_else(|| "the pod is not available yet".to_owned()),
        Err(reason) => reason.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        kanidm::plan::tests::{member, silent, state},
        testing::kanidm,
    };

    #[test]
    fn ready_gives_the_most_basic_cause_and_none_that_leaves_the_servers_usable() {
        #[expect(clippy::unnecessary_wraps, reason = "every use is for an optional field")]
        fn because(reason: &'static str) -> Option<Blocker> {
            Some(Blocker::new(reason, ""))
        }
        type Change = fn(&mut Outcome);
        let cases: [(Vec<Node>, Change, Option<&str>); 9] = [
            (vec![member("a-0")], |_| {}, None),
            (vec![], |_| {}, Some("ScaledToZero")),
            (vec![silent("a-0")], |outcome| outcome.plan.domain = because(domain::WAITING), Some("ReplicasNotReady")),
            (vec![silent("a-0")], |outcome| outcome.plan.domain = because("DataLost"), Some("DataLost")),
            (vec![silent("a-0")], |outcome| outcome.freeze = because("InvalidSpec"), Some("InvalidSpec")),
            (vec![member("a-0")], |outcome| outcome.plan.rollout = because("RollingOut"), Some("RollingOut")),
            (vec![member("a-0")], |outcome| outcome.plan.rollout = because(CHANGE_WAITING), None),
            (vec![member("a-0")], |outcome| outcome.provisioned.passwords = because(passwords::NEEDED), None),
            (vec![member("a-0")], |outcome| *outcome = Outcome::new(because(PAUSED), vec![], &<_>::default()), None),
        ];
        for (index, (nodes, change, expected)) in cases.into_iter().enumerate() {
            let mut outcome = Outcome::new(None, vec![], &<_>::default());
            outcome.provisioned.passwords = None;
            outcome.provisioned.tokens = None;
            change(&mut outcome);
            let evidence = Evidence {
                kanidm: &kanidm(json!({})),
                observed: &Observed::nothing(),
                state: &state(Some("x"), nodes),
                outcome: &outcome,
            };
            assert_eq!(evidence.first_cause().map(|cause| cause.reason), expected, "case {index}");
        }
    }
}
