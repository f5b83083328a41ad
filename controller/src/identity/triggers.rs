//! Which resources wait for an entry, a policy or a Secret, so that each gets a pass when that changes.

use std::{
    collections::{BTreeSet, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Mutex,
};

use kaniward_api::identity::KanidmKey;
use kaniward_index::{Index, Key, Lane};

use crate::runtime::locked;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trigger<'a> {
    /// An entry with this name or UUID comes or goes.
    Entry(&'a KanidmKey, &'a str),
    /// An account policy changes.
    Policy(&'a KanidmKey),
    /// The Secret with this namespace and name changes.
    Secret(&'a str, &'a str),
}

pub struct Triggers {
    index: Index,
    hasher: RandomState,
    /// A row for each membership of each group, so a hash stands for the trigger. A clash only costs a needless pass.
    /// No row lacks its key: `None` is the lower bound for a search.
    waiting: Mutex<BTreeSet<(u64, Option<Key>)>>,
    triggered: Mutex<HashSet<Key>>,
}

impl Triggers {
    pub fn new(index: Index) -> Self {
        Self { index, hasher: RandomState::new(), waiting: Mutex::default(), triggered: Mutex::default() }
    }

    /// Asks for one more pass when any of these happens.
    pub fn watch<'a>(&self, key: &Key, triggers: impl IntoIterator<Item = Trigger<'a>>) {
        for trigger in triggers {
            locked(&self.waiting).insert((self.hasher.hash_one(trigger), Some(key.clone())));
        }
    }

    /// Starts a pass for each resource that waits for any of these.
    pub fn fire<'a>(&self, triggers: impl IntoIterator<Item = Trigger<'a>>, lane: Lane) {
        let mut keys = HashSet::new();
        for hash in triggers.into_iter().map(|trigger| self.hasher.hash_one(trigger)) {
            let mut waiting = locked(&self.waiting);
            let rows: Vec<_> = waiting.range((hash, None)..).take_while(|(own, _)| *own == hash).cloned().collect();
            keys.extend(rows.iter().filter_map(|row| waiting.take(row)?.1));
        }
        locked(&self.triggered).extend(keys.iter().cloned());
        self.index.notify(keys, lane);
    }

    /// Whether anything that the resource waited for has happened since this was last asked.
    pub fn take_fired(&self, key: &Key) -> bool {
        locked(&self.triggered).remove(key)
    }

    /// Forgets the resources that have gone.
    pub fn prune(&self) {
        locked(&self.triggered).retain(|key| self.index.contains(key));
        locked(&self.waiting).retain(|(_, key)| key.iter().any(|key| self.index.contains(key)));
    }
}

#[cfg(test)]
mod tests {
    use kaniward_api::identity::Kind;

    use super::*;

    #[test]
    fn a_trigger_fires_once_for_those_that_wait_for_it() {
        let triggers = Triggers::new(Index::new().0);
        let kanidm = KanidmKey::default();
        let groups = ["staff", "sales", "board"].map(|name| Key::new(Kind::Group, "auth", name));
        for (group, members) in groups.iter().zip([["ada", "bob"], ["ada", "eve"], ["eve", "kim"]]) {
            triggers.watch(group, members.map(|name| Trigger::Entry(&kanidm, name)));
        }
        let fire = |trigger| {
            triggers.fire([trigger], Lane::FollowUp);
            groups.each_ref().map(|group| triggers.take_fired(group))
        };
        assert_eq!(fire(Trigger::Secret("auth", "ada")), [false, false, false]);
        assert_eq!(fire(Trigger::Entry(&kanidm, "ada")), [true, true, false]);
        assert_eq!(fire(Trigger::Entry(&kanidm, "ada")), [false, false, false]);
        assert_eq!(fire(Trigger::Entry(&kanidm, "eve")), [false, true, true]);
    }
}
