//! The index itself: its tables, the questions that it answers, and its subscribers.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use kaniward_api::{
    identity::{KanidmKey, Kind, Target, UniqueValue},
    kanidm::IdentityPolicy,
    names::Map,
    tenancy::{Access, Tenancy},
    version::Minor,
};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::{
    identity::Identity,
    key::Key,
    notice::{Lane, Notice},
    resources::{Claim, Resources, Row},
};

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
    pub resources: Resources,
    /// The pods with the labels of Kaniop's operator, and whether each may act.
    pub operators: HashMap<OperatorPod, bool>,
    /// The kinds that have not been listed yet.
    pub unlisted_kinds: HashSet<String>,
    pub subscribers: Vec<UnboundedSender<Notice>>,
}

impl Tables {
    pub fn announce(&self, row: &Row, lane: Lane) {
        for subscriber in &self.subscribers {
            subscriber.send(row.notice(lane)).ok();
        }
    }
}

/// A handle on the index.
#[derive(Clone)]
pub struct Index {
    tables: Arc<Mutex<Tables>>,
}

impl Index {
    pub(crate) fn with_tables(tables: Tables) -> Self {
        Self { tables: Arc::new(Mutex::new(tables)) }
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

    /// One resource.
    pub fn get(&self, key: &Key) -> Option<Arc<Identity>> {
        let row = self.tables().resources.get(key)?.clone();
        row.unpack()
    }

    /// Whether it exists, which is much cheaper to find out.
    pub fn contains(&self, key: &Key) -> bool {
        self.tables().resources.get(key).is_some()
    }

    /// The [`weight`](crate::weight) of all resources together.
    pub fn weight(&self) -> usize {
        self.tables().resources.weight()
    }

    /// Whether any resource refers to a Kanidm.
    pub fn has_identities(&self, kanidm: &KanidmKey) -> bool {
        self.tables().resources.all().any(|row| *row.kanidm == *kanidm)
    }

    /// The resources of a Kanidm, each with its [`weight`](crate::weight).
    pub fn weights(&self, kanidm: &KanidmKey) -> Vec<(Key, usize)> {
        let tables = self.tables();
        tables.resources.all().filter(|row| *row.kanidm == *kanidm).map(|row| (row.key.clone(), row.weight)).collect()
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
        self.claimants(&Claim::Entry(target), |_| true).filter(|each| each.target == *target).collect()
    }

    /// Those that ask to have it renamed.
    pub fn renamers(&self, target: &Target) -> Vec<Arc<Identity>> {
        self.claimants(&Claim::Entry(target), Row::asks_for_rename)
            .filter(|each| each.former_target().as_ref() == Some(target))
            .collect()
    }

    /// The resources other than `of` that ask for an entry.
    pub fn other_requesters(&self, of: &Key, target: &Target) -> Vec<Arc<Identity>> {
        self.claimants(&Claim::Entry(target), |row| row.key != *of).filter(|each| each.target == *target).collect()
    }

    /// The same for a value that Kanidm keeps unique.
    pub fn other_holders(&self, of: &Key, kanidm: &KanidmKey, value: &UniqueValue) -> Vec<Arc<Identity>> {
        self.claimants(&Claim::Value(kanidm, &value.text), |row| row.key != *of && *row.kanidm == *kanidm)
            .filter(|other| other.unique_values().iter().any(|own| own.text == value.text))
            .collect()
    }

    /// The resources that make a claim and pass a test, from namespaces that may use their Kanidm.
    fn claimants(&self, claim: &Claim<'_>, test: impl Fn(&Row) -> bool) -> impl Iterator<Item = Arc<Identity>> {
        let rows: Vec<_> = self.tables().resources.claimants(claim).filter(|row| test(row)).cloned().collect();
        rows.into_iter()
            .filter(|row| self.access(row.key.kind(), row.key.namespace(), &row.kanidm) != Some(Access::None))
            .filter_map(|row| row.unpack())
    }

    /// A notice for each resource now, and another each time that it, or what it depends on, changes.
    pub fn subscribe(&self) -> UnboundedReceiver<Notice> {
        let (sender, receiver) = unbounded_channel();
        let mut tables = self.tables();
        tables.subscribers.retain(|earlier| !earlier.is_closed());
        tables.subscribers.push(sender);
        drop(tables);
        self.notify_all(|_, _| true);
        receiver
    }

    /// Tells the subscribers of some resources.
    pub fn notify(&self, keys: impl IntoIterator<Item = Key>, lane: Lane) {
        let tables = self.tables();
        for row in keys.into_iter().filter_map(|key| tables.resources.get(&key)) {
            tables.announce(row, lane);
        }
    }

    /// Tells them of every resource that passes a test, which is given its key and its Kanidm.
    pub fn notify_all(&self, test: impl Fn(&Key, &KanidmKey) -> bool) {
        let tables = self.tables();
        for row in tables.resources.all().filter(|row| test(&row.key, &row.kanidm)) {
            tables.announce(row, Lane::Resync);
        }
    }
}
