//! Entries by name and by UUID, without a copy of either. No I/O.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use hashbrown::HashTable;
use kaniward_directory::Entry;

#[derive(Default)]
pub struct Table {
    hasher: RandomState,
    by_name: HashTable<Arc<Entry>>,
    by_uuid: HashTable<Arc<Entry>>,
}

impl Table {
    /// The entry with this name or UUID.
    pub fn get(&self, id: &str) -> Option<&Arc<Entry>> {
        let hash = self.hasher.hash_one(id);
        let named = self.by_name.find(hash, |entry| entry.name() == id);
        named.or_else(|| self.by_uuid.find(hash, |entry| entry.uuid() == id))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.by_uuid.iter()
    }

    /// Adds an entry, in place of any with its name or UUID.
    pub fn insert(&mut self, entry: Arc<Entry>) {
        self.remove(entry.name());
        self.remove(entry.uuid());
        let hash_of_name = |entry: &Arc<Entry>| self.hasher.hash_one(entry.name());
        let hash_of_uuid = |entry: &Arc<Entry>| self.hasher.hash_one(entry.uuid());
        self.by_name.insert_unique(hash_of_name(&entry), entry.clone(), hash_of_name);
        self.by_uuid.insert_unique(hash_of_uuid(&entry), entry, hash_of_uuid);
    }

    pub fn remove(&mut self, id: &str) -> Option<Arc<Entry>> {
        let entry = self.get(id)?.clone();
        for (table, key) in [(&mut self.by_name, entry.name()), (&mut self.by_uuid, entry.uuid())] {
            if let Ok(slot) = table.find_entry(self.hasher.hash_one(key), |own| Arc::ptr_eq(own, &entry)) {
                slot.remove();
            }
        }
        Some(entry)
    }
}
