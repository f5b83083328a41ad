//! Starting passes: for each resource that the index announces, and for all of them at every resync.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::StreamExt;
use kaniward_api::identity::KanidmKey;
use kaniward_index::{Lane, Notice};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use tokio_util::{task::AbortOnDropHandle, time::DelayQueue};
use tracing::warn;

use super::{cache::Directory, controller::Controller, departure, queue::Queue, reconcile::reconcile};
use crate::runtime::locked;

const PRUNE_PERIOD: Duration = Duration::from_hours(1);
/// A timer cannot be set for years. A pass that comes early sets it again.
const LONGEST_TIMER: Duration = Duration::from_hours(24);

impl Controller {
    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        // This has a task of its own, so that thousands of notices cannot starve the renewal of the Lease.
        let dispatcher = AbortOnDropHandle::new(tokio::spawn(self.clone().dispatch()));
        tokio::select! {
            _ = dispatcher => {}
            () = self.resync() => {}
        }
    }

    async fn dispatch(self: Arc<Self>) {
        let mut notices = self.index.subscribe();
        let mut queue = Queue::default();
        let mut passes = JoinSet::new();
        let mut timers = DelayQueue::new();
        let mut timer_of = HashMap::new();
        loop {
            while let Some((key, lane)) = queue.begin() {
                if let Some(timer) = timer_of.remove(&key) {
                    timers.remove(&timer);
                }
                let controller = self.clone();
                passes.spawn(async move { (Box::pin(reconcile(&controller, &key, lane)).await, key) });
            }
            tokio::select! {
                // Notices go first, so that an urgent one is not held up behind those of a resync.
                biased;
                Some(notice) = notices.recv() => if !self.is_premature(&notice) {
                    queue.push(notice);
                },
                Some(timer) = timers.next() => {
                    timer_of.remove(timer.get_ref());
                    self.index.notify([timer.into_inner()], Lane::Resync);
                }
                Some(ended) = passes.join_next() => {
                    let Ok((requeue_after, key)) = ended else { return };
                    queue.end(&key);
                    if let Some(delay) = requeue_after {
                        timer_of.insert(key.clone(), timers.insert(key, delay.min(LONGEST_TIMER)));
                    }
                }
            }
        }
    }

    /// Whether it asks for a comparison with a Kanidm that has yet to be connected, which will announce it again.
    ///
    /// A new leader would otherwise spend its first seconds on such passes.
    fn is_premature(&self, Notice { kanidm, lane, .. }: &Notice) -> bool {
        *lane == Lane::Resync && self.directory(kanidm).is_none() && self.index.host(kanidm).is_some()
    }

    /// At intervals, forgets what has gone, reads every directory again and starts a pass for every resource.
    async fn resync(self: &Arc<Self>) {
        let mut pruned_at = Instant::now();
        // Each Kanidm has tasks of its own, so that one which hangs delays no other.
        let mut tasks = JoinSet::new();
        loop {
            sleep(self.settings.identity_resync).await;
            while tasks.try_join_next().is_some() {}
            locked(&self.memories).retain(|key, _| self.index.contains(key));
            locked(&self.stalled).retain(|key, _| self.index.contains(key));
            locked(&self.directories).retain(|kanidm, _| self.index.host(kanidm).is_some());
            self.triggers.prune();
            self.brakes.expire();
            let directories: Vec<_> = locked(&self.directories).values().flatten().cloned().collect();
            for directory in &directories {
                directory.expire();
                tasks.spawn(self.clone().resync_kanidm(directory.kanidm.clone()));
            }
            self.index.notify_all(|_, kanidm| directories.iter().all(|directory| directory.kanidm != *kanidm));
            if pruned_at.elapsed() >= PRUNE_PERIOD {
                pruned_at = Instant::now();
                for directory in directories {
                    tasks.spawn(self.clone().prune_departures(directory));
                }
            }
        }
    }

    async fn prune_departures(self: Arc<Self>, directory: Arc<Directory>) {
        if let Err(failure) = departure::prune(&self.kube, &directory).await {
            warn!(kanidm = %directory.kanidm, ?failure, "cannot prune the records of deleted identities");
        }
    }

    /// The passes begin only after the read, since an edit would have to wait for one that waits for it.
    async fn resync_kanidm(self: Arc<Self>, kanidm: KanidmKey) {
        if let Some(Ok(directory)) = self.directory(&kanidm)
            && self.index.has_identities(&kanidm)
            && matches!(self.other_operator.running().await, Ok(None))
        {
            // The passes meet a failure again, and report it.
            directory.load().await.ok();
        }
        self.index.notify_all(|_, own| *own == kanidm);
    }
}
