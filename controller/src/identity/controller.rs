//! What all passes share, and what the rest of the program tells and asks this controller.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use kaniward_api::identity::{KanidmKey, Kind};
use kaniward_index::{Index, Key, Lane};
use tokio::{sync::Semaphore, time::Instant};

use super::{
    cache::Directory,
    deletion::Brakes,
    memory::Memory,
    ownership::Reservations,
    prior_owner::PriorOwner,
    trail::{self, EventBudget},
    triggers::{Trigger, Triggers},
};
use crate::{
    connection::Connection,
    runtime::{
        Settings,
        conditions::{Blocker, UNTESTED},
        kube::Kube,
        locked,
        other_operator::OtherOperator,
    },
};

/// How many requests the bulk lanes have at the API server at once. An edit would queue there behind any more.
const BULK_REQUESTS: usize = 8;

/// The controller of all four identity kinds, for one term as the leader.
pub struct Controller {
    pub index: Index,
    pub(super) kube: Kube,
    pub(super) settings: Settings,
    pub(super) other_operator: Arc<dyn OtherOperator>,
    pub(super) prior_owner: Arc<dyn PriorOwner>,
    pub(super) triggers: Arc<Triggers>,
    pub(super) bulk_requests: Semaphore,
    pub(super) brakes: Brakes,
    pub(super) reservations: Reservations,
    pub(super) event_budget: Mutex<EventBudget>,
    /// Each Kanidm's directory, or why it cannot be used. A Kanidm is absent until [`Self::connect`] has named it.
    pub(super) directories: Mutex<HashMap<KanidmKey, Result<Arc<Directory>, Blocker>>>,
    pub(super) memories: Mutex<HashMap<Key, Memory>>,
    /// When the CRDs, namespaces and Kanidm of the resources with this kind, namespace and Kanidm were last seen not
    /// to be under deletion.
    pub(super) parents_checked: Mutex<HashMap<(Kind, String, KanidmKey), Instant>>,
    /// The resources whose passes keep failing, with their Kanidm and the cause. The status of a Ready one does not show it.
    pub(super) stalled: Mutex<HashMap<Key, (KanidmKey, String)>>,
}

impl Controller {
    pub fn new(
        kube: Kube,
        settings: Settings,
        index: Index,
        other_operator: Arc<dyn OtherOperator>,
        prior_owner: Arc<dyn PriorOwner>,
    ) -> Arc<Self> {
        Arc::new(Self {
            triggers: Arc::new(Triggers::new(index.clone())),
            index,
            kube,
            settings,
            other_operator,
            prior_owner,
            bulk_requests: Semaphore::new(BULK_REQUESTS),
            brakes: Brakes::default(),
            reservations: Reservations::default(),
            event_budget: Mutex::default(),
            directories: Mutex::default(),
            memories: Mutex::default(),
            parents_checked: Mutex::default(),
            stalled: Mutex::default(),
        })
    }

    /// Sets how a Kanidm can be reached, or why it cannot. If that is new, each of its identities gets a pass.
    pub fn connect(&self, kanidm: &KanidmKey, connection: Result<Connection, Blocker>) {
        let mut directories = locked(&self.directories);
        match (directories.get(kanidm), &connection) {
            (Some(Ok(known)), Ok(connection)) if known.connection.id == connection.id => return,
            (Some(Err(known)), Err(blocker)) if known == blocker => return,
            _ => {}
        }
        if connection.is_ok() {
            trail::count_reverted(kanidm, false);
        }
        let max_identities = self.settings.max_identities;
        let open = |connection| {
            Directory::new(kanidm.clone(), connection, self.index.clone(), self.triggers.clone(), max_identities)
        };
        directories.insert(kanidm.clone(), connection.map(open).map(Arc::new));
        drop(directories);
        self.index.notify_all(|_, own| own == kanidm);
    }

    /// Why changes that are made directly in a Kanidm go uncorrected.
    pub fn resync_fault(&self, kanidm: &KanidmKey) -> Option<Blocker> {
        if let Some(Err(blocker)) = locked(&self.directories).get(kanidm) {
            return Some(Blocker::new(UNTESTED, &blocker.message));
        }
        let stalled = locked(&self.stalled);
        let own: Vec<_> = stalled.iter().filter(|(key, (own, _))| own == kanidm && self.index.contains(key)).collect();
        let (first, (_, cause)) = own.iter().min_by_key(|(key, _)| (key.namespace(), key.name()))?;
        let message = format!("{} of its identities cannot be checked. {first}: {cause}", own.len());
        Some(Blocker::new("ResyncFailing", message))
    }

    /// Notes that a Secret has changed, so that the resources which read it get a pass.
    pub fn note_secret(&self, namespace: &str, name: &str) {
        self.triggers.fire([Trigger::Secret(namespace, name)], Lane::Edit);
    }

    /// The way into a Kanidm, or why there is none. Nothing if that is not known yet.
    pub fn connection(&self, kanidm: &KanidmKey) -> Option<Result<Connection, Blocker>> {
        Some(self.directory(kanidm)?.map(|directory| directory.connection.clone()))
    }

    /// A Kanidm's directory, or why it cannot be used. Nothing if that is not known yet.
    pub(super) fn directory(&self, kanidm: &KanidmKey) -> Option<Result<Arc<Directory>, Blocker>> {
        // Whoever connects the Kanidm reports a pause too, but may be busy with it for minutes before noticing.
        if self.index.host(kanidm).is_some_and(|host| host.is_paused) {
            return Some(Err(Blocker::kanidm_unavailable(kanidm, &Blocker::paused().message)));
        }
        locked(&self.directories).get(kanidm).cloned()
    }
}
