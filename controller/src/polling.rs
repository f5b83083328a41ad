//! The controller of a kind whose inputs no watch reports: reading the resource, writing its status, and choosing when
//! to look again.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, OwnerReference};
use kaniward_api::{
    annotations::{self, PAUSED},
    decode,
    rules::check_stored_fields,
};
use kaniward_metrics::{Reading, Readings};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{
        Config,
        controller::{self, Action},
        events::EventType,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tracing::{Instrument, debug_span, warn};

use crate::{
    kanidm::{Context, jobs::Series},
    runtime::{
        Error,
        conditions::{self, Blocker, Conditions},
        locked,
    },
};

const WARNING_FREE: &str = "WarningFree";
const CONCURRENCY: u16 = 8;
const MIN_POLL: Duration = Duration::from_secs(1);
const MAX_POLL: Duration = Duration::from_secs(30);
/// The reason of a condition that waits for a Job, or for something that is expected. It is worth no Event.
pub const WAITING: &str = "Waiting";

/// One pass over one resource.
pub struct Pass<'a, S> {
    pub context: &'a Context,
    pub object: &'a DynamicObject,
    pub owner: OwnerReference,
    pub stored: &'a S,
    pub is_paused: bool,
    pub now: Timestamp,
}

/// What a pass has found.
pub struct Report<S> {
    pub status: S,
    /// When something last moved that no condition shows, such as a Job.
    pub last_activity: Option<Timestamp>,
    pub readings: Vec<Reading>,
}

pub trait Kind: 'static {
    /// The controller's name in metrics and traces.
    const CONTROLLER: &str;
    type Status: Default + Serialize + DeserializeOwned + Send + Sync;

    fn resource() -> ApiResource;

    /// Nothing if there is no more to do until the resource changes.
    fn reconcile(
        pass: &Pass<'_, Self::Status>,
    ) -> impl Future<Output = Result<Option<Report<Self::Status>>, Error>> + Send;
}

impl<S: Sync> Pass<'_, S> {
    pub fn namespace(&self) -> &str {
        self.object.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn is_terminating(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    pub fn conditions<'a>(&self, stored: &'a [Condition]) -> Conditions<'a> {
        Conditions::new(stored, &self.object.metadata, self.now)
    }

    /// Reads the resource's Jobs for a task, and tidies them.
    pub async fn series(&self, task: &'static str, inputs: &Value) -> Result<Series, Error> {
        let series =
            Series::read(&self.context.kube, self.namespace(), self.owner.clone(), task, inputs, self.now).await?;
        if !self.is_paused {
            series.tidy(&self.context.kube).await?;
        }
        Ok(series)
    }
}

/// The metrics of each resource, by its namespace and name. They go when the resource or the leadership does.
type Published = Mutex<HashMap<(String, String), Readings>>;

/// Runs until it is dropped.
pub async fn run<K: Kind>(context: Arc<Context>) {
    let shared = Arc::new((context.clone(), Published::default()));
    let pass = |object: Arc<DynamicObject>, shared: Arc<(Arc<Context>, Published)>| async move {
        let controller = K::CONTROLLER;
        let span = debug_span!("reconcile", controller, namespace = object.namespace(), name = object.name_any());
        let work = Box::pin(reconcile::<K>(&shared.0, &shared.1, &object));
        let outcome = kaniward_metrics::reconcile(controller, work).instrument(span).await;
        let delay = outcome.inspect_err(|error| warn!(%error, "cannot reconcile")).unwrap_or(Some(MIN_POLL * 5));
        Ok::<_, Infallible>(delay.map_or_else(Action::await_change, Action::requeue))
    };
    let controller = context.kube.controller(&K::resource()).with_config(Config::default().concurrency(CONCURRENCY));
    let note = async |result| match result {
        Err(controller::Error::QueueError(error)) => kaniward_metrics::watch_failed(&K::resource().kind, &error),
        Err(controller::Error::ObjectNotFound(gone)) => {
            drop(locked(&shared.1).remove(&(gone.namespace.unwrap_or_default(), gone.name)));
        }
        _ => {}
    };
    controller.run(pass, |_, never, _| match *never {}, shared.clone()).for_each(note).await;
}

/// Returns when to look again.
async fn reconcile<K: Kind>(
    context: &Context,
    published: &Published,
    seen: &DynamicObject,
) -> Result<Option<Duration>, Error> {
    if context.index.check().is_err() || context.other_operator.running().await?.is_some() {
        return Ok(Some(MIN_POLL * 2));
    }
    let resource = K::resource();
    let key = (seen.namespace().unwrap_or_default(), seen.name_any());
    let api = context.kube.untyped(&key.0, &resource);
    let Some(object) = api.get(&key.1).await? else {
        locked(published).remove(&key);
        return Ok(None);
    };
    let now = Timestamp::now();
    let stored: K::Status = decode(&object.data, "status").unwrap_or_default();
    let owner = object.controller_owner_ref(&resource).unwrap_or_default();
    let is_paused = annotations::is_true(&object.metadata, PAUSED);
    let pass = Pass { context, object: &object, owner, stored: &stored, is_paused, now };
    let Some(Report { status, last_activity, readings }) = K::reconcile(&pass).await? else {
        locked(published).remove(&key);
        return Ok(None);
    };
    locked(published).entry(key).or_default().publish(readings);

    let mut status = json!(status);
    let old: Vec<Condition> = decode(&json!(stored), "conditions").unwrap_or_default();
    let mut new = pass.conditions(&old);
    new.list = decode(&status, "conditions").unwrap_or_default();
    new.list.retain(|condition| condition.type_ != WARNING_FREE);
    if let Some(unknown) = Blocker::joined("Warnings", check_stored_fields(&resource.kind, &object.data)) {
        new.good(WARNING_FREE, Some(&unknown), "", "");
    }
    let new = new.list;
    status["conditions"] = json!(new);
    if status != json!(stored) {
        api.patch_status(&object.metadata, &status).await?;
        for fault in new.iter().filter(|condition| is_new_fault(condition, &old)) {
            context.kube.event(&object.object_ref(&resource), EventType::Warning, &fault.reason, &fault.message).await;
        }
    }
    // No watch says when a Job, a Secret or the Kanidm changes, so they are polled, ever less often after a change.
    let changed =
        new.iter().map(|condition| condition.last_transition_time.0).chain(last_activity).max().unwrap_or(now);
    Ok(Some((now.duration_since(changed).unsigned_abs() / 4).clamp(MIN_POLL, MAX_POLL)))
}

fn is_new_fault(condition: &Condition, old: &[Condition]) -> bool {
    ["Ready", "DrillPassed"].contains(&condition.type_.as_str())
        && condition.status == "False"
        && ![WAITING, "Suspended", conditions::PAUSED, conditions::KANIDM_UNAVAILABLE, conditions::KANIDM_MISSING]
            .contains(&condition.reason.as_str())
        && !old.iter().any(|old| old.type_ == condition.type_ && old.reason == condition.reason)
}
