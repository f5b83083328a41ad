//! Which resources wait for an entry, a policy or a Secret, so that each gets a pass at once when that changes.

use std::{
    collections::{HashMap, HashSet},
    sync::Mutex,
};

use kaniward_api::identity::KanidmKey;
use kaniward_index::{Index, Key};

use crate::runtime::locked;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trigger {
    /// An entry with this name or UUID comes or goes.
    Entry(KanidmKey, String),
    /// An account policy changes.
    Policy(KanidmKey),
    /// The Secret with this namespace and name changes.
    Secret(String, String),
}

pub struct Triggers {
    index: Index,
    waiting: Mutex<HashMap<Trigger, HashSet<Key>>>,
    triggered: Mutex<HashSet<Key>>,
}

impl Triggers {
    pub fn new(index: Index) -> Self {
        Self { index, waiting: Mutex::default(), triggered: Mutex::default() }
    }

    /// Asks for one more pass when any of these happens.
    pub fn watch(&self, key: &Key, triggers: impl IntoIterator<Item = Trigger>) {
        let mut waiting = locked(&self.waiting);
        for trigger in triggers {
            waiting.entry(trigger).or_default().insert(key.clone());
        }
    }

    /// Starts a pass for each resource that waits for any of these.
    pub fn fire(&self, triggers: impl IntoIterator<Item = Trigger>) {
        let mut waiting = locked(&self.waiting);
        let keys: HashSet<_> = triggers.into_iter().filter_map(|trigger| waiting.remove(&trigger)).flatten().collect();
        drop(waiting);
        locked(&self.triggered).extend(keys.iter().cloned());
        self.index.notify(keys);
    }

    /// Whether anything that the resource waited for has happened since this was last asked.
    pub fn take_fired(&self, key: &Key) -> bool {
        locked(&self.triggered).remove(key)
    }

    /// Forgets the resources that have gone.
    pub fn prune(&self) {
        locked(&self.triggered).retain(|key| self.index.get(key).is_some());
        locked(&self.waiting).retain(|_, keys| {
            keys.retain(|key| self.index.get(key).is_some());
            !keys.is_empty()
        });
    }
}
