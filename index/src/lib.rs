//! What every replica knows of identities, Kanidms and namespaces, from watches.
//!
//! The webhook answers from it without a network call, and the leader reconciles from it. It may be
//! a moment behind, so nothing is deleted on its word alone.

mod feed;
mod identity;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use kaniward_api::{
    identity::{KanidmKey, Kind, Target},
    names::Map,
    tenancy::{Access, Tenancy},
    version::Minor,
};
use kube::runtime::reflector::{Store, store::Writer};

pub use feed::Feed;
pub use identity::{Identity, Key};

/// What matters about a Kanidm to those that refer to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// Who may use it.
    pub tenancy: Tenancy,
    /// The version that its spec asks for.
    pub version: Option<Minor>,
    /// Whether it is being deleted.
    pub is_leaving: bool,
    /// Whether nothing may be changed in it.
    pub is_paused: bool,
}

/// A pod with the labels of Kaniop's operator.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperatorPod {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its service account.
    pub account: String,
}

#[derive(Default)]
struct Tables {
    hosts: HashMap<KanidmKey, Host>,
    /// The labels of each namespace.
    namespaces: HashMap<String, Map>,
    /// It may list resources that have gone since, so it is checked against the stores. Nearly all have one key.
    claims: HashMap<Target, Box<[Key]>>,
    /// The pods with the labels of Kaniop's operator, and whether each may act.
    operators: HashMap<OperatorPod, bool>,
    /// The kinds that have not been listed yet.
    awaited: HashSet<String>,
    subscribers: Vec<(Kind, UnboundedSender<Key>)>,
}

/// A handle on the index.
#[derive(Clone)]
pub struct Index {
    stores: [Store<Identity>; 4],
    tables: Arc<Mutex<Tables>>,
}

impl Index {
    /// An empty index, and what fills it.
    pub fn new() -> (Self, Feed) {
        let writers = Kind::ALL.map(Writer::new);
        let index = Self { stores: writers.each_ref().map(Writer::as_reader), tables: Arc::default() };
        (index.clone(), Feed::new(index, writers))
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether everything has been listed once, or else a kind that has not.
    pub fn check(&self) -> Result<(), String> {
        self.tables().awaited.iter().min().map_or(Ok(()), |kind| Err(format!("{kind} objects are not listed yet")))
    }

    /// The resources of one kind.
    pub fn store(&self, kind: Kind) -> &Store<Identity> {
        &self.stores[kind as usize]
    }

    /// One resource.
    pub fn get(&self, key: &Key) -> Option<Arc<Identity>> {
        self.store(key.dyntype).get(key)
    }

    /// The live pods that have the labels of Kaniop's operator.
    pub fn operator_pods(&self) -> BTreeSet<OperatorPod> {
        self.tables().operators.iter().filter(|(_, is_live)| **is_live).map(|(pod, _)| pod.clone()).collect()
    }

    /// One Kanidm.
    pub fn host(&self, kanidm: &KanidmKey) -> Option<Host> {
        self.tables().hosts.get(kanidm).cloned()
    }

    /// What a namespace may do in a Kanidm. Nothing if either is not known.
    pub fn access(&self, kind: Kind, namespace: &str, kanidm: &KanidmKey) -> Option<Access> {
        let tables = self.tables();
        let host = tables.hosts.get(kanidm)?;
        let labels = tables.namespaces.get(namespace)?;
        Some(host.tenancy.access(kind, namespace == kanidm.namespace, labels))
    }

    /// The other resources that ask for an entry, from namespaces that may.
    pub fn rivals(&self, of: &Key, target: &Target) -> Vec<Arc<Identity>> {
        let keys = self.tables().claims.get(target).cloned().unwrap_or_default();
        let is_allowed = |rival: &Identity| self.access(rival.kind, rival.home(), &target.kanidm) != Some(Access::None);
        let others = keys.iter().filter(|key| *key != of).filter_map(|key| self.get(key));
        others.filter(|rival| rival.target == *target && is_allowed(rival)).collect()
    }

    /// The keys of the resources of one kind, each time that it, or what it depends on, changes.
    pub fn subscribe(&self, kind: Kind) -> UnboundedReceiver<Key> {
        let (sender, receiver) = unbounded();
        self.tables().subscribers.push((kind, sender));
        self.announce_all(|identity| identity.kind == kind);
        receiver
    }

    /// Tells the subscribers of some resources.
    pub fn announce(&self, keys: impl IntoIterator<Item = Key>) {
        let mut tables = self.tables();
        for key in keys {
            tables
                .subscribers
                .retain(|(kind, sender)| *kind != key.dyntype || sender.unbounded_send(key.clone()).is_ok());
        }
    }

    /// Tells the subscribers of every resource that passes a test.
    pub fn announce_all(&self, test: impl Fn(&Identity) -> bool) {
        if !self.tables().subscribers.is_empty() {
            self.announce(self.stores.iter().flat_map(Store::state).filter(|each| test(each)).map(|each| each.key()));
        }
    }
}
