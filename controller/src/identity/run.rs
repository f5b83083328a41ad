//! Starting passes: for each resource that the index announces, and for all of them at every resync.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::select_all};
use kaniward_api::identity::Kind;
use kaniward_index::Identity;
use kube::runtime::{Config, applier, controller::Action};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use super::{controller::Controller, departure, reconcile::reconcile};
use crate::runtime::locked;

const PRUNE_PERIOD: Duration = Duration::from_hours(1);

impl Controller {
    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        // Each kind has a task of its own, so that thousands of passes cannot starve the renewal of the Lease.
        let kinds = Kind::ALL.map(|kind| AbortOnDropHandle::new(tokio::spawn(self.clone().run_kind(kind))));
        tokio::select! {
            _ = select_all(kinds) => {}
            () = self.resync() => {}
        }
    }

    async fn run_kind(self: Arc<Self>, kind: Kind) {
        let reconciler = |identity: Arc<Identity>, controller: Arc<Self>| {
            async move {
                let requeue_after = controller.reconcile_within_limit(identity).await;
                Ok::<_, Infallible>(requeue_after.map_or_else(Action::await_change, Action::requeue))
            }
            .boxed()
        };
        let store = self.index.store(kind).clone();
        let keys = self.index.subscribe(kind).map(Ok::<_, Infallible>);
        applier(reconciler, |_, never, _| match *never {}, self, store, keys, Config::default()).count().await;
    }

    async fn reconcile_within_limit(self: Arc<Self>, identity: Arc<Identity>) -> Option<Duration> {
        let kanidm = identity.target.kanidm.clone();
        let kind = identity.kind;
        if !locked(&self.limiter).begin(&kanidm, &identity.key()) {
            return None;
        }
        let requeue_after = Box::pin(reconcile(&self, identity)).await;
        let next = locked(&self.limiter).end(&kanidm, kind, |key| self.index.get(key).is_some());
        self.index.notify(next);
        requeue_after
    }

    /// At intervals, forgets what has gone, expires every cache and starts a pass for every resource.
    async fn resync(&self) {
        let mut pruned_at = Instant::now();
        loop {
            sleep(self.settings.identity_resync).await;
            locked(&self.memories).retain(|key, _| self.index.get(key).is_some());
            locked(&self.stalled).retain(|key, _| self.index.get(key).is_some());
            locked(&self.directories).retain(|kanidm, _| self.index.host(kanidm).is_some());
            self.triggers.prune();
            self.brakes.expire();
            let directories: Vec<_> = locked(&self.directories).values().flatten().cloned().collect();
            for directory in &directories {
                directory.expire();
            }
            self.index.notify_all(|_| true);
            if pruned_at.elapsed() >= PRUNE_PERIOD {
                pruned_at = Instant::now();
                for directory in directories {
                    if let Err(failure) = departure::prune(&self.kube, &directory).await {
                        warn!(kanidm = %directory.kanidm, ?failure, "cannot prune the records of deleted identities");
                    }
                }
            }
        }
    }
}
