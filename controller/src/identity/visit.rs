//! One visit to one resource: observe, decide, act, report.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use kaniward_api::{
    Finding, Findings, Rule,
    annotations::{self, PAUSED},
    identity::Spec,
    rules::{check_identity, markers::check_markers},
    tenancy::{self, Access},
};
use kaniward_index::Identity;
use kube::{Api, Resource, ResourceExt, api::DynamicObject, runtime::events::EventType};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::{Instrument, debug, debug_span, info, warn};

use super::{Hub, credentials, directory::Directory, entry::Managed, finalize, report::Report};
use crate::runtime::{
    backoff::Refusals,
    conditions::{Blocker, KANIDM_UNAVAILABLE},
    failure::{Failure, unless_transient},
    kube::{Kube, Mode, call},
    locked,
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(30);
/// How many failures in a row are worth a status. Fewer come with every restart of a server.
const QUIET_FAILURES: u32 = 4;
/// How many are worth a condition on the Kanidm. They take about eight seconds.
const STALLED_AFTER: u32 = 6;

/// What is remembered of one resource between visits. It saves work; losing it loses nothing.
#[derive(Default)]
pub struct Memo {
    uid: Option<String>,
    /// Versions that our own writes have replaced. The index may still show one of them.
    superseded: Vec<String>,
    failures: u32,
    pub refusals: Refusals,
    /// A digest of each credential that was found to be Kanidm's, and when.
    pub audited: HashMap<&'static str, (String, Instant)>,
    /// The account's API tokens as they were last listed. Each is fixed for life.
    pub tokens: Option<Vec<kaniward_client::kanidm::ApiToken>>,
}

impl Memo {
    /// True of most resources most of the time, and then it is not kept.
    fn is_empty(&self) -> bool {
        let Self { uid: _, superseded, failures, refusals, audited, tokens } = self;
        superseded.is_empty() && *failures == 0 && refusals.is_empty() && audited.is_empty() && tokens.is_none()
    }
}

pub struct Visit<'a> {
    pub hub: &'a Hub,
    pub kube: Kube,
    /// The resource, with whatever this visit has written.
    pub identity: Arc<Identity>,
    pub memo: Memo,
    pub report: Report,
    pub now: Timestamp,
    /// Something is expected to end within this time, and nothing will say so.
    pub again: Option<Duration>,
    /// The API server has shown, in this visit, that the index was not behind.
    is_confirmed: bool,
}

/// Returns when to come again, unless a change or the resync comes first.
pub async fn visit(hub: &Hub, identity: Arc<Identity>) -> Option<Duration> {
    let key = identity.key();
    let mut memo = locked(&hub.memos).remove(&key).filter(|memo| memo.uid == identity.metadata.uid).unwrap_or_default();
    // The watch will bring the newer version, and the index its rivals.
    if identity.resource_version().is_some_and(|version| memo.superseded.contains(&version))
        || hub.index.check().is_err()
    {
        locked(&hub.memos).insert(key, memo);
        return None;
    }
    memo.uid = identity.uid();
    memo.superseded = vec![];
    let kube = hub.kube.managing(identity.kind.field_manager());
    let report = Report::new(&identity);
    let controller = identity.kind.controller();
    let span = debug_span!("reconcile", controller, namespace = identity.home(), name = identity.name());
    let mut visit =
        Visit { hub, kube, identity, memo, report, now: Timestamp::now(), again: None, is_confirmed: false };
    let again = match kaniward_metrics::reconcile(controller, Box::pin(visit.run())).instrument(span).await {
        Ok(()) => {
            visit.memo.failures = 0;
            locked(&hub.stalled).remove(&key);
            visit.again.into_iter().chain(visit.memo.refusals.next_try()).min()
        }
        Err(failure) => Some(visit.stumble(failure).await),
    };
    if !visit.memo.is_empty() {
        locked(&hub.memos).insert(key, visit.memo);
    }
    again
}

impl Visit<'_> {
    async fn run(&mut self) -> Result<(), Failure> {
        if self.hub.other_operator.running().await?.is_some() {
            return Ok(());
        }
        let outcome = if self.identity.is_leaving() { finalize::release(self).await } else { self.converge().await };
        match unless_transient(outcome)? {
            Ok(false) => return Ok(()),
            Ok(true) => {}
            Err(blocker) => self.report.halt(blocker),
        }
        self.write_status().await
    }

    async fn stumble(&mut self, failure: Failure) -> Duration {
        let cause = match failure {
            Failure::Transient(cause) | Failure::Blocked(Blocker { message: cause, .. }) => cause,
        };
        self.memo.failures = self.memo.failures.saturating_add(1);
        debug!(resource = %self.identity, cause, "cannot reconcile");
        if self.memo.failures >= STALLED_AFTER {
            locked(&self.hub.stalled).insert(self.identity.key(), (self.identity.target.kanidm.clone(), cause.clone()));
        }
        if self.memo.failures == QUIET_FAILURES && !self.is_settled() {
            warn!(resource = %self.identity, cause, "cannot reconcile");
            self.report.halt(Blocker::new("Retrying", cause));
            self.write_status().await.ok();
        }
        MAX_RETRY.min(FIRST_RETRY * 2_u32.pow(self.memo.failures.min(8) - 1))
    }

    /// Whether its status says that all is well with this very spec.
    fn is_settled(&self) -> bool {
        let Identity { status, metadata, .. } = &*self.identity;
        status.ready && status.observed_generation == metadata.generation && !self.identity.is_leaving()
    }

    /// Returns whether there is anything to report.
    async fn converge(&mut self) -> Result<bool, Failure> {
        let identity = self.identity.clone();
        let target = &identity.target;
        if annotations::is_true(&identity.metadata, PAUSED) {
            return Err(
                Blocker::new("Paused", format!("Nothing is changed while the annotation {PAUSED} is set")).into()
            );
        }
        let spec = self.judge_spec(&identity)?;
        let access = match self.hub.index.access(identity.kind, identity.home(), &target.kanidm) {
            Some(Access::None) => {
                let finding = tenancy::not_selected(identity.kind, identity.home(), target);
                return Err(Blocker::new("ResourceNotWatched", finding.to_string()).into());
            }
            Some(access) => access,
            None if self.hub.index.host(&target.kanidm).is_some() => return Ok(false),
            None => {
                return Err(
                    Blocker::new(KANIDM_MISSING, format!("Waiting for Kanidm {} to exist", target.kanidm)).into()
                );
            }
        };
        let directory = match self.directory() {
            Some(Ok(directory)) => directory,
            // Rewriting thousands of statuses for each outage would tell nobody anything new.
            Some(Err(blocker)) if !self.is_settled() => return Err(blocker.into()),
            _ => return Ok(false),
        };

        let mut managed = Managed::claim(self, &directory, spec, access).await?;
        managed.align().await?;
        credentials::maintain(&mut managed, spec).await?;
        let Managed { entry, description, .. } = managed;
        self.report.describe(&identity, &description, &entry, directory.hides_validity(&entry), self.now);
        Ok(true)
    }

    /// The webhook's rules again: admitted is not stored, and admission can be bypassed.
    fn judge_spec<'a>(&mut self, identity: &'a Identity) -> Result<&'a Spec, Blocker> {
        let invalid =
            |errors: &str| Blocker::new("InvalidSpec", format!("Nothing is changed until this is corrected: {errors}"));
        let spec = identity.spec.as_ref().map_err(|error| invalid(&Finding::from(error.clone()).to_string()))?;
        // Kanidm itself judges what depends on its version.
        let findings = check_identity(&identity.metadata, &identity.target, spec, None);
        let (errors, mut warnings): (Findings, Findings) = findings.into_iter().partition(Finding::is_error);
        warnings.extend(check_markers(&identity.metadata));
        self.report.warn(&warnings);
        let is_nameless = errors.iter().any(|error| error.rule == Rule::EntryNameInvalid);
        let blocker = Blocker::joined("", errors).map(|errors| invalid(&errors.message));
        // Such a name may be changed, and what Kaniop said of it must not then speak for another entry.
        if let Some(blocker) = blocker.as_ref().filter(|_| is_nameless) {
            self.report.absent(blocker);
        }
        blocker.map_or(Ok(spec), Err)
    }

    pub fn directory(&self) -> Option<Result<Arc<Directory>, Blocker>> {
        let kanidm = &self.identity.target.kanidm;
        // The Kanidm's own pass says so too, but may be minutes into an order.
        if self.hub.index.host(kanidm).is_some_and(|host| host.is_paused) {
            let message =
                format!("Waiting for Kanidm {kanidm}: Nothing is changed while the annotation {PAUSED} is set");
            return Some(Err(Blocker::new(KANIDM_UNAVAILABLE, message)));
        }
        locked(&self.hub.directories).get(kanidm).cloned()
    }

    /// Whether the entry was made for this resource by the operator that ran before.
    pub async fn is_inherited(&self, directory: &Directory) -> Result<bool, crate::runtime::Error> {
        match directory.connection.taken_over {
            Some(at) => self.hub.prior_owner.has_managed(&self.identity, at).await,
            None => Ok(false),
        }
    }

    fn api(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.kube.client.clone(), self.identity.home(), &self.identity.kind.resource())
    }

    fn adopt_reply(&mut self, object: DynamicObject) {
        if object.metadata.resource_version != self.identity.metadata.resource_version {
            self.memo.superseded.extend(self.identity.resource_version());
        }
        self.identity = Arc::new(Identity::new(self.identity.kind, object));
    }

    /// Must precede every change to an entry or a Secret: an index that is behind would undo a former leader's work.
    pub async fn confirm(&mut self) -> Result<(), Failure> {
        if !self.is_confirmed {
            let stored = call(self.api().get_metadata_opt(self.identity.name())).await?;
            self.is_confirmed = stored.is_some_and(|live| live.resource_version() == self.identity.resource_version());
        }
        if self.is_confirmed { Ok(()) } else { Err(Failure::Transient("the watch is behind".to_owned())) }
    }

    /// Patches the metadata, unless the resource has changed since it was read.
    pub async fn patch(&mut self, mut metadata: Value) -> Result<(), Failure> {
        metadata["resourceVersion"] = json!(self.identity.resource_version());
        let object =
            self.kube.merge(&self.api(), self.identity.name(), &json!({"metadata": metadata}), Mode::Real).await?;
        self.is_confirmed = true;
        self.adopt_reply(object);
        Ok(())
    }

    async fn write_status(&mut self) -> Result<(), Failure> {
        let identity = self.identity.clone();
        let status = self.report.finish(&self.identity, self.now);
        if status == identity.status {
            return Ok(());
        }
        let patch =
            json!({"metadata": {"uid": identity.uid()}, "status": super::report::as_patch(identity.kind, &status)});
        let object = self.kube.merge_status(&self.api(), identity.name(), &patch).await?;
        self.adopt_reply(object);
        if let Some(blocker) = super::report::news(&identity.status, &status) {
            self.kube
                .event(&identity.object_ref(&identity.kind), EventType::Warning, &blocker.reason, &blocker.message)
                .await;
        }
        Ok(())
    }

    /// Says in the log and in an Event what was done.
    pub async fn announce(&self, type_: EventType, reason: &str, note: &str) {
        info!(resource = %self.identity, reason, "{note}");
        self.kube.event(&self.identity.object_ref(&self.identity.kind), type_, reason, note).await;
    }
}

pub const KANIDM_MISSING: &str = "KanidmMissing";
