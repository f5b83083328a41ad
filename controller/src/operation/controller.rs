//! The controller of one kind of operation.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use kaniward_api::{
    Finding,
    annotations::{self, PAUSED, RUN},
    backup::{Export, OperationStatus, Phase, is_copy},
    decode,
    repository::is_record,
};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        controller::{self, Action},
        events::EventType,
    },
};
use serde_json::json;
use tracing::{Instrument, debug_span, info, warn};

use super::{
    copies,
    state::{Operation, Purpose, Verdict},
    status,
};
use crate::{
    kanidm::{Context, jobs},
    runtime::{Error, kube::Mode},
};

/// An unfinished operation is polled, since it waits for agents that no watch reports on.
const POLL: Duration = Duration::from_secs(2);

/// What differs between backups and restores.
pub trait Kind: 'static {
    /// The controller's name in metrics and traces.
    const CONTROLLER: &str;

    fn resource() -> ApiResource;

    /// Counts one that has ended, or with `has_happened` false only makes the series exist.
    fn count_outcome(result: &'static str, has_happened: bool);

    /// What a copy of the resource must be able to find again.
    fn export(status: &OperationStatus) -> Option<Export>;

    /// Observes, plans and applies the next step.
    fn advance(context: &Context, operation: &mut Operation) -> impl Future<Output = Result<Verdict, Error>> + Send;

    /// Ends a copy of an earlier resource, without running it.
    fn end_copy(context: &Context, operation: &mut Operation) -> impl Future<Output = Result<Verdict, Error>> + Send;

    /// Lets one go that has ended or is being deleted. Returns whether that is done.
    fn release(context: &Context, operation: &Operation) -> impl Future<Output = Result<bool, Error>> + Send;
}

/// Runs until it is dropped.
pub async fn run<K: Kind>(context: Arc<Context>) {
    K::count_outcome("failure", false);
    let pass = |object: Arc<DynamicObject>, context: Arc<Context>| async move {
        let controller = K::CONTROLLER;
        let span = debug_span!("reconcile", controller, namespace = object.namespace(), name = object.name_any());
        let work = Box::pin(reconcile::<K>(&context, &object));
        let outcome = kaniward_metrics::reconcile(controller, work).instrument(span).await;
        let is_over = outcome.inspect_err(|error| warn!(%error, "cannot reconcile")).unwrap_or(false);
        Ok::<_, Infallible>(if is_over { Action::await_change() } else { Action::requeue(POLL) })
    };
    let results = context.kube.controller(&K::resource()).run(pass, |_, never, _| match *never {}, context.clone());
    let report_watch_error = async |result| {
        if let Err(controller::Error::QueueError(error)) = result {
            kaniward_metrics::watch_failed(&K::resource().kind, &error);
        }
    };
    results.for_each(report_watch_error).await;
}

/// Returns whether nothing more will happen.
async fn reconcile<K: Kind>(context: &Context, seen: &DynamicObject) -> Result<bool, Error> {
    if context.index.check().is_err() || context.other_operator.running().await?.is_some() {
        return Ok(false);
    }
    let resource = K::resource();
    let api = context.kube.untyped(&seen.namespace().unwrap_or_default(), &resource);
    // The record of a backup shares the kind of a request, and has a controller of its own.
    let Some(object) = api.get(&seen.name_any()).await?.filter(|object| !is_record(&object.data["spec"])) else {
        return Ok(true);
    };
    let stored = match decode::<Option<OperationStatus>>(&object.data, "status") {
        Ok(status) => status.unwrap_or_default(),
        // One whose status cannot be read may well have run.
        Err(error) => {
            let note = format!("Nothing is done, since the status cannot be read: {}", Finding::from(error));
            warn!("{note}");
            context.kube.event(&object.object_ref(&resource), EventType::Warning, "InvalidStatus", &note).await;
            return Ok(true);
        }
    };

    let mut operation = Operation { resource, object, status: stored.clone(), now: Timestamp::now() };
    let is_terminating = operation.object.metadata.deletion_timestamp.is_some();
    let is_paused = annotations::is_true(&operation.object.metadata, PAUSED);
    if let Some(run) = copies::run_to_note(&operation, K::export(&stored)).filter(|_| !is_terminating && !is_paused) {
        let patch = json!({"metadata": {"uid": operation.uid(), "annotations": {RUN: json!(run).to_string()}}});
        operation.object = api.patch(&operation.name(), &patch, Mode::Real).await?;
    }
    if stored.phase.is_final() || is_terminating {
        return Box::pin(clean_up::<K>(context, &operation)).await;
    }
    if is_paused {
        return Ok(true);
    }

    let outcome = if is_copy(&operation.object.metadata) {
        Box::pin(K::end_copy(context, &mut operation)).await
    } else {
        Box::pin(K::advance(context, &mut operation)).await
    };
    let verdict = match outcome {
        Ok(verdict) => verdict,
        Err(Error::NotLeader) => return Ok(false),
        Err(error) => Verdict::At(stored.phase, error.to_string()),
    };
    let status = status::next(&operation, verdict);
    if status != stored {
        api.patch_status(&operation.object.metadata, &status).await?;
        announce::<K>(context, &operation, &stored, &status).await;
    }
    Ok(false)
}

async fn clean_up<K: Kind>(context: &Context, operation: &Operation) -> Result<bool, Error> {
    if !K::release(context, operation).await? {
        return Ok(false);
    }
    // The Job's pod would keep the claims from being deleted. That of a failed operation stays, for its log.
    let status = &operation.status;
    // A status without `phaseSince` is not ours, and neither is the Job that it names.
    let has_completed_here = status.phase == Phase::Completed && status.phase_since.is_some();
    if let Some(name) = status.verify_job_name.as_ref().filter(|_| has_completed_here) {
        jobs::remove(&context.kube, name, &operation.object.metadata).await?;
    }
    if has_completed_here && status.safety_backup_id.is_some() {
        jobs::remove(&context.kube, &operation.job_name(Purpose::SafetyBackup), &operation.object.metadata).await?;
    }
    Ok(true)
}

/// Reports a change of status in the metrics, the log and Events.
async fn announce<K: Kind>(context: &Context, operation: &Operation, old: &OperationStatus, new: &OperationStatus) {
    let about = operation.object.object_ref(&operation.resource);
    let phase = new.phase;
    if phase.is_final() && !is_copy(&operation.object.metadata) {
        K::count_outcome(if phase == Phase::Completed { "success" } else { "failure" }, true);
    }
    if phase != old.phase {
        let type_ = if phase == Phase::Failed { EventType::Warning } else { EventType::Normal };
        info!(?phase, "{}", new.message);
        context.kube.event(&about, type_, &format!("{phase:?}"), &new.message).await;
    }
    for warning in new.warnings.iter().flatten().filter(|_| old.warnings.is_none()) {
        context.kube.event(&about, EventType::Warning, "DanglingReferences", warning).await;
    }
}
