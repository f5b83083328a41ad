//! A limit on the visits to each Kanidm, so that a slow one holds up only its own identities.
//!
//! A resource that has to wait is a key in a queue, once, however often it is announced.

use std::collections::{HashMap, HashSet, VecDeque};

use kaniward_api::identity::{KanidmKey, Kind};
use kaniward_index::Key;

/// For each Kanidm and kind. It is also what makes the batches large.
const CONCURRENCY: usize = 64;

#[derive(Default)]
pub struct Turns(HashMap<(KanidmKey, Kind), Lane>);

#[derive(Default)]
struct Lane {
    running: usize,
    queue: VecDeque<Key>,
    queued: HashSet<Key>,
}

impl Turns {
    /// Whether a visit may begin. If not, the resource is queued.
    pub fn begin(&mut self, kanidm: &KanidmKey, key: &Key) -> bool {
        let lane = self.0.entry((kanidm.clone(), key.dyntype)).or_default();
        if lane.running < CONCURRENCY {
            lane.running += 1;
            lane.queued.remove(key);
            return true;
        }
        if lane.queued.insert(key.clone()) {
            lane.queue.push_back(key.clone());
        }
        false
    }

    /// Ends a visit, and returns the resources whose turn it is, of those that still `exist`.
    pub fn end(&mut self, kanidm: &KanidmKey, kind: Kind, exists: impl Fn(&Key) -> bool) -> Vec<Key> {
        let id = (kanidm.clone(), kind);
        let Some(lane) = self.0.get_mut(&id) else {
            return vec![];
        };
        lane.running -= 1;
        // One that is called may not come, so the last visit calls all that are left, and strands none.
        let count = if lane.running == 0 { usize::MAX } else { 1 };
        let waiting =
            std::iter::from_fn(|| lane.queue.pop_front()).filter(|key| lane.queued.remove(key) && exists(key));
        let next = waiting.take(count).collect();
        if lane.running == 0 {
            self.0.remove(&id);
        }
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kanidm(name: &str) -> KanidmKey {
        KanidmKey { namespace: "auth".to_owned(), name: name.to_owned() }
    }

    fn person(number: usize) -> Key {
        Key::new_with(&number.to_string(), Kind::Person)
    }

    #[test]
    fn a_slow_kanidm_queues_each_identity_once_and_holds_up_no_other() {
        let mut turns = Turns::default();
        let slow = kanidm("slow");
        assert!((0..CONCURRENCY).all(|number| turns.begin(&slow, &person(number))));
        for _resync in 0..100 {
            assert!((CONCURRENCY..1000).all(|number| !turns.begin(&slow, &person(number))));
        }
        assert_eq!(turns.0[&(slow.clone(), Kind::Person)].queue.len(), 1000 - CONCURRENCY);
        assert!(turns.begin(&kanidm("other"), &person(0)));

        let deleted = person(CONCURRENCY);
        let ends = (0..CONCURRENCY).flat_map(|_| turns.end(&slow, Kind::Person, |key| *key != deleted));
        assert_eq!(ends.collect::<Vec<_>>(), (CONCURRENCY + 1..1000).map(person).collect::<Vec<_>>());
        assert_eq!(turns.0.len(), 1);
    }
}
