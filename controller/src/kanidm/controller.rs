//! Running a pass for each Kanidm that the watches name, and choosing when to look again.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use kaniward_api::identity::KanidmKey;
use kube::{
    ResourceExt,
    api::DynamicObject,
    runtime::controller::{self, Action},
};
use tokio::time::Instant;
use tracing::{Instrument, debug, debug_span, warn};

use super::{
    context::{Context, resource},
    failover::Failovers,
    reconcile::{Cache, Progress, Reconciler},
    takeover::Takeover,
    watches::{self, CordonWriter},
};
use crate::runtime::locked;

const MIN_POLL: Duration = Duration::from_millis(500);
const MAX_POLL: Duration = Duration::from_secs(10);

struct Controller {
    context: Arc<Context>,
    takeover: Box<dyn Takeover>,
    failovers: Arc<Failovers>,
    /// With when each Kanidm last moved.
    caches: Mutex<HashMap<KanidmKey, (Cache, Instant)>>,
    /// The Kanidms for which a watch has reported a change since their last pass began.
    changed: Mutex<HashSet<KanidmKey>>,
}

/// Runs until it is dropped. `cordons` fills the store of that name in the context.
pub async fn run(context: Arc<Context>, takeover: Box<dyn Takeover>, cordons: CordonWriter) {
    let failovers = Arc::new(Failovers::new(context.clone()));
    let kanidms = context.kube.controller(&resource());
    let triggers = watches::triggers(&context, &kanidms.store(), &failovers, cordons);
    let controller =
        Arc::new(Controller { context, takeover, failovers, caches: Mutex::default(), changed: Mutex::default() });
    let note_change = {
        let controller = controller.clone();
        move |kanidm: &_| {
            locked(&controller.changed).insert(watches::key(kanidm));
        }
    };
    // Any number of passes may run at once, since Kanidms that hang would otherwise take the turns of the others.
    let results = kanidms.reconcile_on(triggers.inspect(note_change)).run(
        reconcile,
        |_, never, _| match *never {},
        controller.clone(),
    );
    results
        .for_each(async |result| match result {
            Err(controller::Error::QueueError(error)) => kaniward_metrics::watch_failed("Kanidm", &error),
            // It went without a last pass, as when someone removes our finalizer.
            Err(controller::Error::ObjectNotFound(gone)) => {
                let key = watches::key(&gone);
                controller.failovers.end(&key);
                locked(&controller.caches).remove(&key);
                locked(&controller.changed).remove(&key);
            }
            Err(error) => debug!(%error, "skipped a Kanidm"),
            Ok(_) => {}
        })
        .await;
}

async fn reconcile(object: Arc<DynamicObject>, controller: Arc<Controller>) -> Result<Action, Infallible> {
    let Controller { context, takeover, failovers, caches, changed } = &*controller;
    let key = KanidmKey { namespace: object.namespace().unwrap_or_default(), name: object.name_any() };
    let known = locked(caches).remove(&key);
    let (mut cache, mut moved_at) = known.unwrap_or_else(|| (Cache::default(), Instant::now()));
    if locked(changed).remove(&key) {
        cache.unchanged = None;
    }
    let mut reconciler = Reconciler { context, takeover: takeover.as_ref(), failovers, cache: &mut cache };
    let pass = async {
        match Box::pin(reconciler.run(&key)).await {
            Err(error) if error.is_conflict() => Ok(Progress::Moving),
            outcome => outcome,
        }
    };
    let span = debug_span!("reconcile", controller = "kanidm", namespace = key.namespace, name = key.name);
    let outcome = kaniward_metrics::reconcile("kanidm", pass).instrument(span).await;
    let progress = outcome.inspect_err(|error| warn!(%error, "cannot reconcile")).unwrap_or(Progress::Waiting);
    match progress {
        Progress::Gone => {
            failovers.end(&key);
            return Ok(Action::await_change());
        }
        Progress::Moving => moved_at = Instant::now(),
        Progress::Waiting | Progress::Settled => {}
    }
    locked(caches).insert(key, (cache, moved_at));
    Ok(Action::requeue(next_pass(progress, moved_at.elapsed(), context.settings.kanidm_resync)))
}

/// No watch says what happens inside a server, so it is polled: soon after something moved, and then ever less often.
fn next_pass(progress: Progress, idle: Duration, resync: Duration) -> Duration {
    if progress == Progress::Settled { resync } else { (idle / 4).clamp(MIN_POLL, MAX_POLL).min(resync) }
}
