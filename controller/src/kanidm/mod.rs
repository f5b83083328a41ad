//! The Kanidm controller.
//!
//! Watches only say when to look. Each pass reads what it needs live, so that nothing is ever
//! deleted or overwritten on the strength of a stale cache.

mod act;
mod admin_secret;
mod agents;
mod appearance;
mod children;
mod claims;
mod failover;
mod finalize;
#[cfg(test)]
mod formats;
mod inside;
mod jobs;
mod mail;
mod observe;
mod operations;
mod passwords;
mod pin;
mod plan;
mod pods;
mod readings;
mod reconcile;
mod render;
mod snapshots;
mod spec;
mod status;
mod survey;
mod takeover;
mod tls_secret;
mod tokens;
mod triggers;
mod upgrade;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use kaniward_api::{Kanidm, identity::KanidmKey};
use kaniward_metrics::Readings;
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::{controller::Action, events::EventType, reflector::ObjectRef},
};
use tokio::time::Instant;
use tracing::{Instrument, debug, debug_span, info, warn};

use crate::{
    identity::Hub,
    runtime::{Settings, backoff::Refusals, kube::Kube, locked, secrets},
};
pub use children::Ownership;
use failover::Failovers;
use reconcile::Progress;
use triggers::Cordons;

const CONCURRENCY: u16 = 16;
const MIN_POLL: Duration = Duration::from_millis(500);
const MAX_POLL: Duration = Duration::from_secs(10);

/// What one pass works with.
struct Pass<'a> {
    kube: &'a Kube,
    settings: &'a Settings,
    hub: &'a Arc<Hub>,
    other_operator: &'a Arc<dyn crate::runtime::other_operator::OtherOperator>,
    cordons: &'a Cordons,
    failovers: &'a Failovers,
    kanidm: &'a Kanidm,
    namespace: &'a str,
}

impl Pass<'_> {
    fn key(&self) -> KanidmKey {
        KanidmKey { namespace: self.namespace.to_owned(), name: self.kanidm.name_any() }
    }

    /// Says in the log and in an Event what was done, and why.
    async fn announce(&self, reason: &str, note: &str) {
        info!(reason, "{note}");
        self.kube.event(&self.kanidm.object_ref(&()), EventType::Normal, reason, note).await;
    }
}

/// What is remembered of one Kanidm between passes. It saves work; losing it loses nothing.
#[derive(Default)]
struct Memory {
    applied: children::Applied,
    sessions: passwords::Sessions,
    refusals: Refusals,
    last_progress: Option<Instant>,
    /// When status last said that Kaniop is running.
    last_protest: Option<Instant>,
    state: Readings,
    lag: Readings,
}

impl Memory {
    /// Looks again soon after something moved, and ever less often while nothing does.
    fn next_look(&mut self, progress: Progress, resync: Duration) -> Duration {
        if progress == Progress::Moving {
            self.last_progress = None;
        }
        let idle = self.last_progress.get_or_insert_with(Instant::now).elapsed();
        if progress == Progress::Settled { resync } else { (idle / 4).clamp(MIN_POLL, MAX_POLL).min(resync) }
    }
}

struct Context {
    kube: Kube,
    settings: Settings,
    hub: Arc<Hub>,
    other_operator: Arc<dyn crate::runtime::other_operator::OtherOperator>,
    cordons: Cordons,
    failovers: Arc<Failovers>,
    memories: Mutex<HashMap<ObjectRef<DynamicObject>, Memory>>,
}

impl Context {
    fn pass<'a>(&'a self, kanidm: &'a Kanidm) -> Pass<'a> {
        let Self { kube, settings, hub, other_operator, cordons, failovers, .. } = self;
        let namespace = kanidm.metadata.namespace.as_deref().unwrap_or_default();
        Pass { kube, settings, hub, other_operator, cordons, failovers, kanidm, namespace }
    }
}

/// Kanidms are read untyped, so that one that does not decode cannot stop the others.
fn resource() -> ApiResource {
    ApiResource::erase::<Kanidm>(&())
}

fn kanidms(kube: &Kube, namespace: &str) -> Api<DynamicObject> {
    Api::namespaced_with(kube.client.clone(), namespace, &resource())
}

/// Runs until it is dropped.
pub async fn run(
    kube: Kube,
    settings: Settings,
    hub: Arc<Hub>,
    other_operator: Arc<dyn crate::runtime::other_operator::OtherOperator>,
) {
    let failovers = Arc::<Failovers>::default();
    let (controller, cordons) = triggers::controller(&kube.client, hub.clone(), &failovers);
    let context =
        Arc::new(Context { kube, settings, hub, other_operator, cordons, failovers, memories: Mutex::default() });
    let kanidms = controller
        .with_config(kube::runtime::Config::default().concurrency(CONCURRENCY))
        .run(visit, |_, never, _| match *never {}, context.clone())
        .for_each(async |result| match result {
            Err(kube::runtime::controller::Error::QueueError(error)) => {
                kaniward_metrics::watch_failed("Kanidm", &error);
            }
            // It went without a last pass, as when someone removes our finalizer.
            Err(kube::runtime::controller::Error::ObjectNotFound(key)) => {
                let namespace = key.namespace.clone().unwrap_or_default();
                context.failovers.end(&KanidmKey { namespace, name: key.name.clone() });
                locked(&context.memories)
                    .retain(|known, _| (&known.name, &known.namespace) != (&key.name, &key.namespace));
            }
            Err(error) => debug!(%error, "skipped a Kanidm"),
            Ok(_) => {}
        });
    tokio::select! {
        () = kanidms => {}
        () = Box::pin(operations::run(context.clone())) => {}
    }
}

async fn visit(object: Arc<DynamicObject>, context: Arc<Context>) -> Result<Action, std::convert::Infallible> {
    let key = ObjectRef::from_obj_with(&*object, resource());
    let mut memory = locked(&context.memories).remove(&key).unwrap_or_default();
    let namespace = object.namespace().unwrap_or_default();
    let pass = async {
        match Box::pin(reconcile::reconcile(&context, &namespace, &object.name_any(), &mut memory)).await {
            // Someone else wrote first, and the next pass starts from what they wrote.
            Err(error) if error.code() == Some(409) => Ok(Progress::Moving),
            outcome => outcome,
        }
    };
    let span = debug_span!("reconcile", controller = "kanidm", namespace, name = object.name_any());
    let progress = match kaniward_metrics::reconcile("kanidm", pass).instrument(span).await {
        Ok(Progress::Gone) => {
            context.failovers.end(&KanidmKey { namespace, name: object.name_any() });
            return Ok(Action::await_change());
        }
        Ok(progress) => progress,
        Err(error) => {
            warn!(%error, "cannot reconcile");
            Progress::Waiting
        }
    };
    let pause = memory.next_look(progress, context.settings.kanidm_resync);
    locked(&context.memories).insert(key, memory);
    Ok(Action::requeue(pause))
}
