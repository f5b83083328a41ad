//! The index itself: its tables, the questions that it answers, and its subscribers.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::BuildHasher,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use kaniward_api::{
    identity::{KanidmKey, Kind, Target, UniqueValue},
    kanidm::IdentityPolicy,
    names::Map,
    tenancy::{Access, Tenancy},
    version::Minor,
};
use kube::runtime::reflector::Store;

use crate::identity::{Identity, Key};

/// What matters about a Kanidm to those that refer to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// Who may use it.
    pub tenancy: Tenancy,
    /// How changes to its identities reach it.
    pub policy: IdentityPolicy,
    /// The version that its spec asks for.
    pub version: Option<Minor>,
    /// Whether it is being deleted.
    pub is_terminating: bool,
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
pub(crate) struct Tables {
    pub kanidms: HashMap<KanidmKey, Host>,
    /// The labels of each namespace.
    pub namespaces: HashMap<String, Map>,
    /// The resources that ask for each entry or to have it renamed, which is nearly always one. Some may have gone
    /// since, so a reader checks them against the stores.
    pub requesters: HashMap<Target, Box<[Key]>>,
    /// The same for each value that Kanidm keeps unique, by [`Tables::fingerprint`].
    pub holders: HashMap<u64, Box<[Key]>>,
    /// The pods with the labels of Kaniop's operator, and whether each may act.
    pub operators: HashMap<OperatorPod, bool>,
    /// The kinds that have not been listed yet.
    pub unlisted_kinds: HashSet<String>,
    subscribers: Vec<(Kind, UnboundedSender<Key>)>,
}

impl Tables {
    /// A hash stands for a value, which saves a copy of every address. Readers compare the values themselves.
    pub fn fingerprint(&self, kanidm: &KanidmKey, value: &UniqueValue) -> u64 {
        self.holders.hasher().hash_one((kanidm, &value.text))
    }
}

/// A handle on the index.
#[derive(Clone)]
pub struct Index {
    stores: [Store<Identity>; 4],
    tables: Arc<Mutex<Tables>>,
}

impl Index {
    pub(crate) fn with_stores(stores: [Store<Identity>; 4]) -> Self {
        Self { stores, tables: Arc::default() }
    }

    pub(crate) fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For the readiness probe: fails, naming a kind, until every kind has been listed once.
    pub fn check(&self) -> Result<(), String> {
        self.tables()
            .unlisted_kinds
            .iter()
            .min()
            .map_or(Ok(()), |kind| Err(format!("{kind} objects are not listed yet")))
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
        self.tables().kanidms.get(kanidm).cloned()
    }

    /// How changes to identities reach a Kanidm.
    pub fn policy(&self, kanidm: &KanidmKey) -> IdentityPolicy {
        self.tables().kanidms.get(kanidm).map(|host| host.policy).unwrap_or_default()
    }

    /// What a namespace may do in a Kanidm, or `None` if either is not known.
    pub fn access(&self, kind: Kind, namespace: &str, kanidm: &KanidmKey) -> Option<Access> {
        let tables = self.tables();
        let host = tables.kanidms.get(kanidm)?;
        let labels = tables.namespaces.get(namespace)?;
        Some(host.tenancy.access(kind, namespace == kanidm.namespace, labels))
    }

    /// Whether a namespace may have RADIUS servers for a Kanidm, or `None` if either is not known.
    pub fn admits_radius(&self, namespace: &str, kanidm: &KanidmKey) -> Option<bool> {
        let tables = self.tables();
        let host = tables.kanidms.get(kanidm)?;
        Some(host.tenancy.admits_radius(namespace == kanidm.namespace, tables.namespaces.get(namespace)?))
    }

    /// The resources that ask for an entry, from namespaces that may use the Kanidm.
    pub fn requesters(&self, target: &Target) -> Vec<Arc<Identity>> {
        let keys = self.tables().requesters.get(target).cloned().unwrap_or_default();
        self.allowed(&keys).filter(|each| each.target == *target).collect()
    }

    /// Those that ask to have it renamed.
    pub fn renamers(&self, target: &Target) -> Vec<Arc<Identity>> {
        let keys = self.tables().requesters.get(target).cloned().unwrap_or_default();
        self.allowed(&keys).filter(|each| each.former_target().as_ref() == Some(target)).collect()
    }

    /// The resources other than `of` that ask for an entry.
    pub fn other_requesters(&self, of: &Key, target: &Target) -> Vec<Arc<Identity>> {
        self.requesters(target).into_iter().filter(|other| other.key() != *of).collect()
    }

    /// The same for a value that Kanidm keeps unique.
    pub fn other_holders(&self, of: &Key, kanidm: &KanidmKey, value: &UniqueValue) -> Vec<Arc<Identity>> {
        let tables = self.tables();
        let keys = tables.holders.get(&tables.fingerprint(kanidm, value)).cloned().unwrap_or_default();
        drop(tables);
        let has_it = |other: &Arc<Identity>| other.unique_values().iter().any(|own| own.text == value.text);
        self.allowed(&keys)
            .filter(|other| other.key() != *of && other.target.kanidm == *kanidm)
            .filter(has_it)
            .collect()
    }

    fn allowed(&self, keys: &[Key]) -> impl Iterator<Item = Arc<Identity>> {
        let is_allowed = |other: &Arc<Identity>| {
            self.access(other.kind, other.namespace(), &other.target.kanidm) != Some(Access::None)
        };
        keys.iter().filter_map(|key| self.get(key)).filter(is_allowed)
    }

    /// The keys of the resources of one kind, each time that it, or what it depends on, changes.
    pub fn subscribe(&self, kind: Kind) -> UnboundedReceiver<Key> {
        let (sender, receiver) = unbounded();
        self.tables().subscribers.push((kind, sender));
        self.notify_all(|identity| identity.kind == kind);
        receiver
    }

    /// Tells the subscribers of some resources.
    pub fn notify(&self, keys: impl IntoIterator<Item = Key>) {
        let mut tables = self.tables();
        for key in keys {
            tables
                .subscribers
                .retain(|(kind, sender)| *kind != key.dyntype || sender.unbounded_send(key.clone()).is_ok());
        }
    }

    /// Tells the subscribers of every resource that passes a test.
    pub fn notify_all(&self, test: impl Fn(&Identity) -> bool) {
        if !self.tables().subscribers.is_empty() {
            self.notify(self.stores.iter().flat_map(Store::state).filter(|each| test(each)).map(|each| each.key()));
        }
    }
}
