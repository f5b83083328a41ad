//! What only Kubernetes' Events tell: why a pod was not created, cannot mount its volume, or a claim does not grow.

use k8s_openapi::api::core::v1::Event;
use kube::api::ObjectMeta;
use tracing::warn;

use crate::kanidm::context::Pass;

/// The Events about one object. They only explain, so a failure to read them holds nothing up.
pub async fn about(pass: Pass<'_>, object: &ObjectMeta) -> Vec<Event> {
    let fields = format!("involvedObject.uid={}", object.uid.as_deref().unwrap_or_default());
    let events = pass.api::<Event>().list_by_fields(&fields).await;
    events.inspect_err(|error| warn!(%error, "cannot read Events")).unwrap_or_default()
}

fn has_reason(event: &Event, reasons: &[&str]) -> bool {
    event.reason.as_deref().is_some_and(|reason| reasons.contains(&reason))
}

/// The message of the last attempt at something, if that failed. Times are whole seconds, and a failure wins a tie.
pub fn last_failure(events: impl IntoIterator<Item = Event>, failed: &[&str], succeeded: &[&str]) -> Option<String> {
    let attempts = events.into_iter().filter(|event| has_reason(event, failed) || has_reason(event, succeeded));
    let last = attempts.max_by_key(|event| (event.last_timestamp.clone(), has_reason(event, failed)))?;
    has_reason(&last, failed).then_some(last.message?)
}
