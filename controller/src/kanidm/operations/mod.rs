//! The controller of what is done once: backups and restores.
//!
//! Each visit takes at most one step, and all progress is in the status, the Job or the pin. Every phase has
//! a deadline. An unfinished one is polled, since it waits for agents that no watch reports on.

mod backup;
mod copies;
mod restore;
mod workshop;

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kaniward_api::{
    Finding, Findings, Kanidm,
    annotations::{self, PAUSED},
    backup::{KanidmBackup, KanidmRestore, OperationStatus, Phase, is_copy},
    decode,
    finding::quote,
};
use kaniward_metrics::METRICS;
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        Controller,
        controller::{self, Action},
        events::EventType,
        watcher,
    },
};
use serde_json::json;
use tracing::{Instrument, debug_span, info, warn};

use super::{Context, Pass, kanidms, observe::Observed, plan::ClusterState, reconcile, survey, takeover};
use crate::runtime::{Error, conditions::Conditions, kube::call};

const POLL: Duration = Duration::from_secs(2);
const DEFAULT_TIMEOUT: i64 = 900;
const TARGET_PAUSED: &str = "Waiting for the annotation kaniop.rs/paused to be removed from the Kanidm";

/// What a visit has found.
enum Verdict {
    /// It is at this phase, for this reason.
    At(Phase, String),
    Failed(String),
    /// Its Kanidm must not be changed. No deadline runs meanwhile.
    Paused,
}

/// One backup or restore, during a visit.
struct Operation<'a> {
    context: &'a Context,
    resource: ApiResource,
    object: DynamicObject,
    /// It is stored after the visit.
    status: OperationStatus,
    now: Timestamp,
}

/// A Kanidm, and how it is doing.
struct Target<'a> {
    pass: Pass<'a>,
    observed: Observed,
    state: ClusterState,
}

pub async fn run(context: Arc<Context>) {
    for outcomes in [&METRICS.kanidm_backup_outcomes, &METRICS.kanidm_restore_outcomes] {
        outcomes.count(&[("result", "failure")], false);
    }
    let run_kind = async |controller: &'static str, resource: ApiResource| {
        let api = Api::<DynamicObject>::all_with(context.kube.client.clone(), &resource);
        let visit = |object: Arc<DynamicObject>, context: Arc<Context>| {
            let resource = resource.clone();
            async move {
                let span =
                    debug_span!("reconcile", controller, namespace = object.namespace(), name = object.name_any());
                let work = Box::pin(visit(&context, resource, &object));
                let outcome = kaniward_metrics::reconcile(controller, work).instrument(span).await;
                let is_over = outcome.inspect_err(|error| warn!(%error, "cannot reconcile")).unwrap_or(false);
                Ok::<_, Infallible>(if is_over { Action::await_change() } else { Action::requeue(POLL) })
            }
        };
        let watch = Controller::new_with(api, watcher::Config::default(), resource.clone());
        let outcomes = watch.run(visit, |_, never, _| match *never {}, context.clone());
        let note_failure = async |outcome| {
            if let Err(controller::Error::QueueError(error)) = outcome {
                kaniward_metrics::watch_failed(&resource.kind, &error);
            }
        };
        outcomes.for_each(note_failure).await;
    };
    tokio::select! {
        () = run_kind("kanidm-backup", ApiResource::erase::<KanidmBackup>(&())) => {}
        () = run_kind("kanidm-restore", ApiResource::erase::<KanidmRestore>(&())) => {}
    }
}

/// Returns whether nothing more will happen.
async fn visit(context: &Context, resource: ApiResource, seen: &DynamicObject) -> Result<bool, Error> {
    if context.hub.index.check().is_err() || context.other_operator.running().await?.is_some() {
        return Ok(false);
    }
    let api = Api::<DynamicObject>::namespaced_with(
        context.kube.client.clone(),
        &seen.namespace().unwrap_or_default(),
        &resource,
    );
    let Some(object) = call(api.get_opt(&seen.name_any())).await? else {
        return Ok(true);
    };
    // One whose status cannot be read may well have run.
    let mut stored = match decode::<Option<OperationStatus>>(&object.data, "status") {
        Ok(status) => status.unwrap_or_default(),
        Err(error) => {
            let note = format!("Nothing is done, since the status cannot be read: {}", Finding::from(error));
            warn!("{note}");
            context.kube.event(&object.object_ref(&resource), EventType::Warning, "InvalidStatus", &note).await;
            return Ok(true);
        }
    };

    let mut operation = Operation { context, resource, object, status: stored.clone(), now: Timestamp::now() };
    let is_leaving = operation.object.metadata.deletion_timestamp.is_some();
    let is_paused = annotations::is_true(&operation.object.metadata, PAUSED);
    if !is_leaving && !is_paused {
        copies::note_run(&mut operation).await?;
    }
    if stored.phase.is_final() || is_leaving {
        if operation.is_restore() && !Box::pin(restore::release(&operation)).await? {
            return Ok(false);
        }
        if stored.phase == Phase::Completed && stored.phase_since.is_some() {
            operation.remove_job().await?;
        }
        return Ok(true);
    }
    if is_paused {
        return Ok(true);
    }

    let outcome = if is_copy(&operation.object.metadata) {
        Box::pin(copies::settle(&mut operation)).await
    } else if operation.is_restore() {
        Box::pin(restore::advance(&mut operation)).await
    } else {
        Box::pin(backup::advance(&mut operation)).await
    };
    let (phase, message) = match outcome {
        Ok(Verdict::Failed(cause)) => (Phase::Failed, cause),
        // Going back would start a deadline over.
        Ok(Verdict::At(phase, message)) => (phase.max(stored.phase), message),
        Ok(Verdict::Paused) => {
            return operation.report(&stored, stored.phase, TARGET_PAUSED.to_owned()).await.map(|()| false);
        }
        Err(Error::NotLeader) => return Ok(false),
        Err(error) => (stored.phase, error.to_string()),
    };
    if stored.message == TARGET_PAUSED {
        stored.phase_since = Some(Time(operation.now));
        operation.status.phase_since.clone_from(&stored.phase_since);
    }
    let (phase, message) = operation.against_deadline(phase, message);
    operation.report(&stored, phase, message).await.map(|()| false)
}

fn first_error(findings: Findings) -> Option<Verdict> {
    findings.into_iter().find(Finding::is_error).map(|finding| Verdict::Failed(finding.to_string()))
}

impl<'a> Operation<'a> {
    fn name(&self) -> String {
        self.object.name_any()
    }

    fn namespace(&self) -> &str {
        self.object.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn is_restore(&self) -> bool {
        self.resource.kind == KanidmRestore::kind(&())
    }

    fn api(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.context.kube.client.clone(), self.namespace(), &self.resource)
    }

    /// The Kanidm that it is about, with the spec that is in force.
    async fn kanidm(&self) -> Result<Option<(Kanidm, DynamicObject)>, Error> {
        let name = self.object.data["spec"]["targetRef"]["name"].as_str().unwrap_or_default();
        let found = call(kanidms(&self.context.kube, self.namespace()).get_opt(name)).await?;
        let Some(object) = found.filter(|object| object.metadata.deletion_timestamp.is_none()) else {
            return Ok(None);
        };
        let mut kanidm = reconcile::typed(&object)
            .map_err(|finding| Error::Precondition(format!("Kanidm {}: {finding}", quote(name))))?;
        let pin = super::pin::StoredPin::fetch(&self.context.pass(&kanidm)).await?.pin;
        kanidm = takeover::in_force(&kanidm, pin.history.takeover.as_ref());
        // The spec may name an upgrade that has yet to be cleared.
        if let Some(image) =
            pin.history.image.filter(|_| pin.history.takeover.is_none_or(|takeover| takeover.rolling.is_none()))
        {
            kanidm.spec = kanidm.spec.with_image(&image);
        }
        Ok(Some((kanidm, object)))
    }

    async fn target<'k>(&self, kanidm: &'k Kanidm) -> Result<Target<'k>, Error>
    where
        'a: 'k,
    {
        let pass = self.context.pass(kanidm);
        let observed = Box::pin(Observed::read(&pass, self.now)).await?;
        Ok(Target { state: survey::state(&pass, &observed, self.now)?, pass, observed })
    }

    fn timeout(&self) -> i64 {
        self.object.data["spec"]["timeoutSeconds"].as_i64().unwrap_or(DEFAULT_TIMEOUT)
    }

    fn against_deadline(&self, phase: Phase, message: String) -> (Phase, String) {
        let limit = self.timeout();
        let spent = self.status.phase_since.as_ref().map_or(0, |since| self.now.duration_since(since.0).as_secs());
        if phase == self.status.phase && spent > limit {
            return (Phase::Failed, format!("{phase:?} took over {limit} s. {message}"));
        }
        (phase, message)
    }

    async fn report(&mut self, stored: &OperationStatus, phase: Phase, message: String) -> Result<(), Error> {
        let mut all = Conditions::new(&stored.conditions, &self.object.metadata, self.now);
        let reason = format!("{phase:?}");
        for (type_, holds) in [
            ("Ready", phase == Phase::Completed),
            ("Progressing", !phase.is_final()),
            ("Failed", phase == Phase::Failed),
        ] {
            all.set(type_, if holds { "True" } else { "False" }, &reason, &message);
        }
        let since = stored.phase_since.clone().filter(|_| phase == stored.phase).unwrap_or(Time(self.now));
        let status = &mut self.status;
        status.phase = phase;
        status.phase_since = Some(since);
        status.message = message;
        status.conditions = all.list;
        status.observed_generation = self.object.metadata.generation;
        if status == stored {
            return Ok(());
        }
        let kube = &self.context.kube;
        let patch = json!({"metadata": {"uid": self.object.uid()}, "status": self.status});
        kube.merge_status(&self.api(), &self.name(), &patch).await?;
        if phase.is_final() && !is_copy(&self.object.metadata) {
            let outcomes =
                if self.is_restore() { &METRICS.kanidm_restore_outcomes } else { &METRICS.kanidm_backup_outcomes };
            outcomes.count(&[("result", if phase == Phase::Completed { "success" } else { "failure" })], true);
        }
        if phase != stored.phase {
            let type_ = if phase == Phase::Failed { EventType::Warning } else { EventType::Normal };
            let message = &self.status.message;
            info!(?phase, "{message}");
            kube.event(&self.object.object_ref(&self.resource), type_, &reason, message).await;
        }
        for warning in self.status.warnings.iter().flatten().filter(|_| stored.warnings.is_none()) {
            kube.event(&self.object.object_ref(&self.resource), EventType::Warning, "DanglingReferences", warning)
                .await;
        }
        Ok(())
    }
}
