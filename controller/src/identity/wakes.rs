//! Who waits for what, so that nothing has to wait for a timer.

use std::{
    collections::{HashMap, HashSet},
    sync::Mutex,
};

use kaniward_api::identity::KanidmKey;
use kaniward_index::{Index, Key};

use crate::runtime::locked;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// An entry with this name or UUID comes or goes.
    Entry(KanidmKey, String),
    /// An account policy changes.
    Policy(KanidmKey),
    /// The Secret with this namespace and name changes.
    Secret(String, String),
}

pub struct Wakes {
    index: Index,
    waiting: Mutex<HashMap<Topic, HashSet<Key>>>,
    woken: Mutex<HashSet<Key>>,
}

impl Wakes {
    pub fn new(index: Index) -> Self {
        Self { index, waiting: Mutex::default(), woken: Mutex::default() }
    }

    /// Asks for one more visit when any of these happens. To miss nothing, ask first and then look.
    pub fn watch(&self, key: &Key, topics: impl IntoIterator<Item = Topic>) {
        let mut waiting = locked(&self.waiting);
        for topic in topics {
            waiting.entry(topic).or_default().insert(key.clone());
        }
    }

    pub fn fire(&self, topics: impl IntoIterator<Item = Topic>) {
        let mut waiting = locked(&self.waiting);
        let keys: HashSet<_> = topics.into_iter().filter_map(|topic| waiting.remove(&topic)).flatten().collect();
        drop(waiting);
        locked(&self.woken).extend(keys.iter().cloned());
        self.index.announce(keys);
    }

    /// Whether anything that the resource waited for has happened since this was last asked.
    pub fn take(&self, key: &Key) -> bool {
        locked(&self.woken).remove(key)
    }

    /// Forgets the resources that have gone.
    pub fn prune(&self) {
        locked(&self.woken).retain(|key| self.index.get(key).is_some());
        locked(&self.waiting).retain(|_, keys| {
            keys.retain(|key| self.index.get(key).is_some());
            !keys.is_empty()
        });
    }
}
