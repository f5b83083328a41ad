//! The controller of persons, groups, OAuth2 clients and service accounts.
//!
//! ```text
//! index → visit (one resource) → bind: which entry is its own?
//!           ↑                  → describe, diff: what must change there?
//!         wakes                → credentials, status
//!           ↑                        ↓
//!       directory (one Kanidm): a copy of its entries, and batched reads and creates
//! ```
//!
//! A visit that finds nothing to do costs Kanidm nothing: one search for each resync serves them all.

mod bind;
mod credentials;
mod departure;
mod describe;
mod diff;
mod directory;
mod entry;
mod finalize;
mod report;
mod seal;
#[cfg(test)]
mod tests;
mod turns;
mod vault;
mod visit;
mod wakes;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, select_all},
};
use kaniward_api::identity::{KanidmKey, Kind};
use kaniward_index::{Identity, Index, Key};
use kube::runtime::{Config, applier, controller::Action};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

pub use departure::forget_departures;

use crate::{
    connection::Connection,
    runtime::{Error, other_operator::OtherOperator},
    runtime::{
        Settings,
        conditions::{Blocker, UNTESTED},
        kube::Kube,
        locked,
    },
};
use directory::Directory;
use turns::Turns;
use visit::Memo;
use wakes::{Topic, Wakes};

const PRUNE_PERIOD: Duration = Duration::from_hours(1);

/// An operator that managed identities before Kaniward did, and left no record on them.
pub trait PriorOwner: Send + Sync {
    /// Whether it managed this resource's entry until `taken_over`. That entry then counts as created for it.
    fn has_managed<'a>(
        &'a self,
        identity: &'a Identity,
        taken_over: jiff::Timestamp,
    ) -> BoxFuture<'a, Result<bool, Error>>;
}

/// What all visits share, for one term as the leader.
pub struct Hub {
    kube: Kube,
    settings: Settings,
    pub index: Index,
    other_operator: Arc<dyn OtherOperator>,
    prior_owner: Arc<dyn PriorOwner>,
    wakes: Arc<Wakes>,
    /// A Kanidm that its own controller has not looked at yet is absent.
    directories: Mutex<HashMap<KanidmKey, Result<Arc<Directory>, Blocker>>>,
    memos: Mutex<HashMap<Key, Memo>>,
    sightings: Mutex<finalize::Sightings>,
    turns: Mutex<Turns>,
    /// The resources whose visits keep failing, with their Kanidm and the cause. A settled one's status does not say.
    stalled: Mutex<HashMap<Key, (KanidmKey, String)>>,
}

impl Hub {
    pub fn new(
        kube: Kube,
        settings: Settings,
        index: Index,
        other_operator: Arc<dyn OtherOperator>,
        prior_owner: Arc<dyn PriorOwner>,
    ) -> Arc<Self> {
        let wakes = Arc::new(Wakes::new(index.clone()));
        Arc::new(Self {
            kube,
            other_operator,
            prior_owner,
            settings,
            index,
            wakes,
            directories: Mutex::default(),
            memos: Mutex::default(),
            sightings: Mutex::default(),
            turns: Mutex::default(),
            stalled: Mutex::default(),
        })
    }

    /// Takes the news of how a Kanidm can be reached, or why it cannot.
    pub fn connect(&self, kanidm: &KanidmKey, connection: Result<Connection, Blocker>) {
        let mut directories = locked(&self.directories);
        match (directories.get(kanidm), &connection) {
            (Some(Ok(known)), Ok(connection)) if known.connection.id == connection.id => return,
            (Some(Err(known)), Err(blocker)) if known == blocker => return,
            _ => {}
        }
        let directory =
            connection.map(|connection| Arc::new(Directory::new(kanidm.clone(), connection, self.wakes.clone())));
        directories.insert(kanidm.clone(), directory);
        drop(directories);
        self.index.announce_all(|identity| identity.target.kanidm == *kanidm);
    }

    /// Why changes that are made directly in a Kanidm go uncorrected.
    pub fn resync_fault(&self, kanidm: &KanidmKey) -> Option<Blocker> {
        if let Some(Err(blocker)) = locked(&self.directories).get(kanidm) {
            return Some(Blocker::new(UNTESTED, &blocker.message));
        }
        let stalled = locked(&self.stalled);
        let own = || stalled.iter().filter(|(key, (host, _))| host == kanidm && self.index.get(key).is_some());
        let (key, (_, cause)) = own().min_by_key(|(key, _)| (&key.namespace, &key.name))?;
        let first = self.index.get(key)?;
        let message = format!("{} of its identities cannot be checked. {first}: {cause}", own().count());
        Some(Blocker::new("ResyncFailing", message))
    }

    /// Takes the news that a Secret has changed.
    pub fn note_secret(&self, namespace: &str, name: &str) {
        self.wakes.fire([Topic::Secret(namespace.to_owned(), name.to_owned())]);
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) {
        // Tasks of their own, so that thousands of visits cannot starve the Lease.
        let kinds = Kind::ALL.map(|kind| AbortOnDropHandle::new(tokio::spawn(self.clone().run_kind(kind))));
        tokio::select! {
            _ = select_all(kinds) => {}
            () = self.resync() => {}
        }
    }

    async fn run_kind(self: Arc<Self>, kind: Kind) {
        let visit = |identity: Arc<Identity>, hub: Arc<Self>| {
            async move {
                let again = hub.visit_in_turn(identity).await;
                Ok::<_, Infallible>(again.map_or_else(Action::await_change, Action::requeue))
            }
            .boxed()
        };
        let store = self.index.store(kind).clone();
        let keys = self.index.subscribe(kind).map(Ok::<_, Infallible>);
        applier(visit, |_, never, _| match *never {}, self, store, keys, Config::default()).count().await;
    }

    async fn visit_in_turn(&self, identity: Arc<Identity>) -> Option<Duration> {
        let kanidm = identity.target.kanidm.clone();
        let kind = identity.kind;
        if !locked(&self.turns).begin(&kanidm, &identity.key()) {
            return None;
        }
        let again = Box::pin(visit::visit(self, identity)).await;
        let next = locked(&self.turns).end(&kanidm, kind, |key| self.index.get(key).is_some());
        self.index.announce(next);
        again
    }

    /// Has every directory read again and every resource visited, and forgets what has gone.
    async fn resync(&self) {
        let mut pruned = Instant::now();
        loop {
            sleep(self.settings.identity_resync).await;
            locked(&self.memos).retain(|key, _| self.index.get(key).is_some());
            locked(&self.stalled).retain(|key, _| self.index.get(key).is_some());
            locked(&self.directories).retain(|kanidm, _| self.index.host(kanidm).is_some());
            self.wakes.prune();
            let directories: Vec<_> = locked(&self.directories).values().flatten().cloned().collect();
            for directory in &directories {
                directory.expire();
            }
            self.index.announce_all(|_| true);
            if pruned.elapsed() >= PRUNE_PERIOD {
                pruned = Instant::now();
                for directory in directories {
                    if let Err(failure) = departure::prune(&self.kube, &directory).await {
                        warn!(kanidm = %directory.kanidm, ?failure, "cannot prune the records of deleted identities");
                    }
                }
            }
        }
    }
}
