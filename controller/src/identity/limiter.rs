//! A limit on the passes that run at once for each Kanidm, so that a slow one holds up only its own identities.
//!
//! A resource that has to wait is a key in a queue, once, however often it is announced.

use std::collections::{HashMap, HashSet, VecDeque};

use kaniward_api::identity::{KanidmKey, Kind};
use kaniward_index::Key;

/// How many passes run at once for each Kanidm and kind. Their reads and creates are batched, so this is also how
/// large a batch can get.
const CONCURRENCY: usize = 64;

#[derive(Default)]
pub struct Limiter(HashMap<(KanidmKey, Kind), Queue>);

#[derive(Default)]
struct Queue {
    running: usize,
    order: VecDeque<Key>,
    queued: HashSet<Key>,
}

impl Limiter {
    /// Whether a pass may begin. If not, the resource is queued.
    pub fn begin(&mut self, kanidm: &KanidmKey, key: &Key) -> bool {
        let queue = self.0.entry((kanidm.clone(), key.dyntype)).or_default();
        if queue.running < CONCURRENCY {
            queue.running += 1;
            queue.queued.remove(key);
            return true;
        }
        if queue.queued.insert(key.clone()) {
            queue.order.push_back(key.clone());
        }
        false
    }

    /// Ends a pass, and returns the queued resources to announce next, of those that still `exist`.
    pub fn end(&mut self, kanidm: &KanidmKey, kind: Kind, exists: impl Fn(&Key) -> bool) -> Vec<Key> {
        let id = (kanidm.clone(), kind);
        let Some(queue) = self.0.get_mut(&id) else {
            return vec![];
        };
        queue.running -= 1;
        // A resource that is announced may never get its pass, and then would announce no other. So the last pass to
        // end announces all that are left.
        let count = if queue.running == 0 { usize::MAX } else { 1 };
        let waiting =
            std::iter::from_fn(|| queue.order.pop_front()).filter(|key| queue.queued.remove(key) && exists(key));
        let next = waiting.take(count).collect();
        if queue.running == 0 {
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
        let mut limiter = Limiter::default();
        let slow = kanidm("slow");
        assert!((0..CONCURRENCY).all(|number| limiter.begin(&slow, &person(number))));
        for _resync in 0..100 {
            assert!((CONCURRENCY..1000).all(|number| !limiter.begin(&slow, &person(number))));
        }
        assert_eq!(limiter.0[&(slow.clone(), Kind::Person)].order.len(), 1000 - CONCURRENCY);
        assert!(limiter.begin(&kanidm("other"), &person(0)));

        let deleted = person(CONCURRENCY);
        let ends = (0..CONCURRENCY).flat_map(|_| limiter.end(&slow, Kind::Person, |key| *key != deleted));
        assert_eq!(ends.collect::<Vec<_>>(), (CONCURRENCY + 1..1000).map(person).collect::<Vec<_>>());
        assert_eq!(limiter.0.len(), 1);
    }
}
