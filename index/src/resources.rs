//! The table of identity resources, and the lookups by what they ask for. No I/O.

use std::{
    collections::HashSet,
    hash::{BuildHasher, Hash, RandomState},
    sync::Arc,
};

use hashbrown::HashTable;
use kaniward_api::{
    annotations::RECORD,
    identity::{KanidmKey, Kind, Target},
};
use kube::api::DynamicObject;

use crate::{
    identity::{Identity, trimmed, weight},
    key::Key,
    notice::{Lane, Notice},
    packed::Packed,
};

/// A hash that stands for a name or a value, which saves a copy of each. Readers compare the originals.
type Fingerprint = u64;

/// Something that a resource asks for, and that another may ask for too.
#[derive(Hash)]
pub enum Claim<'a> {
    /// To have an entry, or to have it renamed.
    Entry(&'a Target),
    /// A value that Kanidm keeps unique.
    Value(&'a KanidmKey, &'a str),
}

/// One resource, with what must be known of it without unpacking it.
pub struct Row {
    pub key: Key,
    pub kanidm: Arc<KanidmKey>,
    pending: Option<Lane>,
    pub weight: usize,
    /// Stands for its uid and resource version.
    version: Fingerprint,
    /// Stands for what its user has written: all but its status, its record and its finalizers.
    intent: Fingerprint,
    entry: Fingerprint,
    /// The entry that it asks to have renamed.
    former: Option<Fingerprint>,
    values: Box<[Fingerprint]>,
    packed: Packed,
}

impl Row {
    pub fn unpack(&self) -> Option<Arc<Identity>> {
        self.packed.unpack(self.key.kind()).map(Arc::new)
    }

    pub fn asks_for_rename(&self) -> bool {
        self.former.is_some()
    }

    /// Whether it differs from another row of its resource only in what the controller writes.
    pub fn is_echo_of(&self, earlier: &Self) -> bool {
        self.intent == earlier.intent
    }

    fn entries(&self) -> impl Iterator<Item = Fingerprint> {
        [self.entry].into_iter().chain(self.former)
    }

    fn claims(&self) -> impl Iterator<Item = Fingerprint> {
        self.entries().chain(self.values.iter().copied())
    }

    pub fn notice(&self, lane: Lane) -> Notice {
        Notice { key: self.key.clone(), kanidm: self.kanidm.clone(), lane: self.pending.unwrap_or(lane) }
    }
}

#[derive(Default)]
pub struct Resources {
    /// By key. A map would hold a copy of each.
    rows: HashTable<Arc<Row>>,
    /// Each row under each of its claims. Nearly every claim has one.
    claimants: HashTable<(Fingerprint, Arc<Row>)>,
    hasher: RandomState,
    /// That of all rows together.
    weight: usize,
}

/// Makes rows for the [`Resources`] that it came from, without holding their lock.
pub struct Packer {
    hasher: RandomState,
    /// The rows of one Kanidm share its name.
    kanidms: HashSet<Arc<KanidmKey>>,
}

impl Packer {
    /// `earlier` is the row that the table has, which is used again if the object has not changed.
    pub fn pack(&mut self, kind: Kind, object: DynamicObject, earlier: Option<Arc<Row>>) -> Arc<Row> {
        let version = self.hasher.hash_one((&object.metadata.uid, &object.metadata.resource_version));
        if let Some(row) = earlier.filter(|row| row.version == version) {
            return row;
        }
        let object = trimmed(object);
        let packed = Packed::new(&object);
        let weight = weight(&object.data["spec"]);
        let identity = Identity::new(kind, object);
        let kanidm = &identity.target.kanidm;
        let values = identity.unique_values();
        let meta = &identity.metadata;
        let annotations: Vec<_> = meta.annotations.iter().flatten().filter(|(name, _)| *name != RECORD).collect();
        Arc::new(Row {
            key: identity.key(),
            pending: Lane::of_pending(&identity),
            weight,
            version,
            intent: self.hasher.hash_one((&meta.uid, meta.generation, annotations)),
            entry: self.hasher.hash_one(Claim::Entry(&identity.target)),
            former: identity.former_target().map(|former| self.hasher.hash_one(Claim::Entry(&former))),
            values: values.iter().map(|value| self.hasher.hash_one(Claim::Value(kanidm, &value.text))).collect(),
            kanidm: self.share(kanidm),
            packed,
        })
    }

    fn share(&mut self, kanidm: &KanidmKey) -> Arc<KanidmKey> {
        if let Some(shared) = self.kanidms.get(kanidm) {
            return shared.clone();
        }
        self.kanidms.retain(|shared| Arc::strong_count(shared) > 1);
        let shared = Arc::new(kanidm.clone());
        self.kanidms.insert(shared.clone());
        shared
    }
}

impl Resources {
    pub fn packer(&self) -> Packer {
        Packer { hasher: self.hasher.clone(), kanidms: HashSet::new() }
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Row>> {
        self.rows.find(self.hasher.hash_one(key), |row| row.key == *key)
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Row>> {
        self.rows.iter()
    }

    /// The resources that make a claim, and very rarely another.
    pub fn claimants(&self, claim: &Claim<'_>) -> impl Iterator<Item = &Arc<Row>> + use<'_> {
        self.rows_under(self.hasher.hash_one(claim))
    }

    /// The resources that ask for the same entries as a row, or to have them renamed. It is among them if it is stored.
    pub fn rivals<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a Arc<Row>> {
        row.entries().flat_map(|claim| self.rows_under(claim))
    }

    fn rows_under(&self, claim: Fingerprint) -> impl Iterator<Item = &Arc<Row>> {
        self.claimants.iter_hash(claim).filter(move |(own, _)| *own == claim).map(|(_, row)| row)
    }

    /// Adds or replaces a row, and returns the one that it replaces.
    pub fn insert(&mut self, row: Arc<Row>) -> Option<Arc<Row>> {
        let earlier = self.remove(&row.key);
        for claim in row.claims() {
            self.claimants.entry(claim, is_claim_of(claim, &row), |(claim, _)| *claim).insert((claim, row.clone()));
        }
        self.weight += row.weight;
        let hash = |row: &Arc<Row>| self.hasher.hash_one(&row.key);
        self.rows.insert_unique(hash(&row), row, hash);
        earlier
    }

    pub fn remove(&mut self, key: &Key) -> Option<Arc<Row>> {
        let (row, _) = self.rows.find_entry(self.hasher.hash_one(key), |row| row.key == *key).ok()?.remove();
        self.weight -= row.weight;
        for claim in row.claims() {
            if let Ok(slot) = self.claimants.find_entry(claim, is_claim_of(claim, &row)) {
                slot.remove();
            }
        }
        Some(row)
    }

    /// Makes `listed` all the rows of a kind. Returns the old and the new rows of the resources that have changed.
    pub fn replace_kind(&mut self, kind: Kind, listed: Vec<Arc<Row>>) -> Vec<Arc<Row>> {
        let keys: HashSet<_> = listed.iter().map(|row| &row.key).collect();
        let stored = self.all().map(|row| &row.key);
        let gone: Vec<_> = stored.filter(|key| key.kind() == kind && !keys.contains(key)).cloned().collect();
        let mut changed: Vec<_> = gone.iter().filter_map(|key| self.remove(key)).collect();
        for row in listed {
            if !self.get(&row.key).is_some_and(|known| Arc::ptr_eq(known, &row)) {
                changed.extend(self.insert(row.clone()));
                changed.push(row);
            }
        }
        changed
    }
}

fn is_claim_of(claim: Fingerprint, row: &Arc<Row>) -> impl Fn(&(Fingerprint, Arc<Row>)) -> bool {
    move |(own, claimant)| *own == claim && Arc::ptr_eq(claimant, row)
}
