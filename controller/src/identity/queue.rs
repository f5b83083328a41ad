//! Which resource gets a pass next. No I/O.
//!
//! Each Kanidm, kind and lane has a line of its own, with its own limit on the passes that run at once. So a slow Kanidm
//! holds up only its own identities, and neither an import nor a resync holds up an edit. A resource waits in one line,
//! however often it is announced, and never has two passes at once.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use kaniward_api::identity::{KanidmKey, Kind};
use kaniward_index::{Key, Lane, Notice};

/// How many passes of a line run at once. Their reads and creates are batched, so this is also how large a batch gets.
const CONCURRENCY: usize = 64;
/// The same for new persons: enough to fill one request to Kanidm while another is under way.
const IMPORT_CONCURRENCY: usize = 256;

#[derive(Clone, PartialEq, Eq, Hash)]
struct LineId {
    kanidm: Arc<KanidmKey>,
    kind: Kind,
    lane: Lane,
}

fn concurrency(kind: Kind, lane: Lane) -> usize {
    if kind == Kind::Person && lane.is_creation() { IMPORT_CONCURRENCY } else { CONCURRENCY }
}

#[derive(Default)]
struct Line {
    running: usize,
    /// It may have keys that have moved to another line since, which are skipped.
    order: VecDeque<Key>,
}

#[derive(Default)]
pub struct Queue {
    /// Those in which anything runs or waits.
    lines: HashMap<LineId, Line>,
    /// The line that each resource waits in. One whose pass is running joins it when that ends.
    waiting: HashMap<Key, LineId>,
    running: HashMap<Key, LineId>,
}

impl Queue {
    /// Queues a resource, or moves it to a more urgent lane.
    pub fn push(&mut self, Notice { key, kanidm, lane }: Notice) {
        if self.waiting.get(&key).is_some_and(|line| line.kanidm == kanidm && line.lane <= lane) {
            return;
        }
        let id = LineId { kanidm, kind: key.kind(), lane };
        if !self.running.contains_key(&key) {
            self.lines.entry(id.clone()).or_default().order.push_back(key.clone());
        }
        self.waiting.insert(key, id);
    }

    /// A resource whose pass may begin, which then counts as running.
    pub fn begin(&mut self) -> Option<(Key, Lane)> {
        loop {
            self.lines.retain(|_, line| line.running > 0 || !line.order.is_empty());
            let open = self.lines.iter().filter(|(id, line)| self.is_open(id, line));
            let id = open.map(|(id, _)| id).min_by_key(|id| id.lane)?.clone();
            let line = self.lines.get_mut(&id)?;
            let is_due = |key: &Key| self.waiting.get(key) == Some(&id) && !self.running.contains_key(key);
            if let Some(key) = std::iter::from_fn(|| line.order.pop_front()).find(is_due) {
                line.running += 1;
                self.waiting.remove(&key);
                self.running.insert(key.clone(), id.clone());
                return Some((key, id.lane));
            }
        }
    }

    /// Notes that a pass has ended.
    pub fn end(&mut self, key: &Key) {
        if let Some(line) = self.running.remove(key).and_then(|id| self.lines.get_mut(&id)) {
            line.running -= 1;
        }
        if let Some(id) = self.waiting.get(key) {
            self.lines.entry(id.clone()).or_default().order.push_back(key.clone());
        }
    }

    fn is_open(&self, id: &LineId, line: &Line) -> bool {
        let has_work = line.running < concurrency(id.kind, id.lane) && !line.order.is_empty();
        // Otherwise an import would rewrite each group once for every member. Until it ends, the resync sees to them.
        has_work && !(id.lane == Lane::FollowUp && self.is_importing(&id.kanidm))
    }

    fn is_importing(&self, kanidm: &Arc<KanidmKey>) -> bool {
        self.lines.keys().any(|id| id.lane.is_creation() && id.kanidm == *kanidm)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const LANES: [Lane; 7] = [
        Lane::Lockout,
        Lane::Deletion,
        Lane::Edit,
        Lane::DisabledCreation,
        Lane::Creation,
        Lane::Resync,
        Lane::FollowUp,
    ];

    fn person(number: usize) -> Key {
        Key::new(Kind::Person, "auth", &number.to_string())
    }

    fn notice(kanidm: &str, number: usize, lane: Lane) -> Notice {
        let kanidm = KanidmKey { namespace: "auth".to_owned(), name: kanidm.to_owned() };
        Notice { key: person(number), kanidm: kanidm.into(), lane }
    }

    /// A queue in which a thousand persons are announced for one reason, with as many passes running as can.
    fn busy(lane: Lane) -> Queue {
        let mut queue = Queue::default();
        for number in (0..1000).cycle().take(3000) {
            queue.push(notice("idm", number, lane));
        }
        assert_eq!(std::iter::from_fn(|| queue.begin()).count(), concurrency(Kind::Person, lane));
        queue
    }

    #[test]
    fn a_full_line_holds_up_no_other_kanidm_and_no_more_urgent_lane() {
        for (index, crowded) in LANES.into_iter().enumerate() {
            let mut queue = busy(crowded);
            queue.push(notice("other", 1000, crowded));
            assert_eq!(queue.begin(), Some((person(1000), crowded)));
            for (number, urgent) in (900..).zip(&LANES[..index]) {
                queue.push(notice("idm", number, *urgent));
                assert_eq!(queue.begin(), Some((person(number), *urgent)));
            }
            assert_eq!(queue.begin(), None);
        }
    }

    #[test]
    fn follow_ups_wait_for_an_import_until_the_next_resync() {
        let mut queue = busy(Lane::Creation);
        queue.push(notice("idm", 1000, Lane::FollowUp));
        assert_eq!(queue.begin(), None);
        queue.push(notice("idm", 1000, Lane::Resync));
        assert_eq!(queue.begin(), Some((person(1000), Lane::Resync)));
    }

    #[test]
    fn every_notice_is_followed_by_a_pass_and_no_resource_has_two_at_once() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut queue = Queue::default();
            let mut unserved = HashSet::new();
            let mut running = vec![];
            for step in 0.. {
                let is_draining = step >= 2000;
                if !is_draining {
                    let notice = notice(["a", "b"][rng.usize(..2)], rng.usize(..600), LANES[rng.usize(..LANES.len())]);
                    unserved.insert(notice.key.clone());
                    queue.push(notice);
                }
                if !running.is_empty() && rng.usize(..4) == 0 {
                    queue.end(&running.swap_remove(rng.usize(..running.len())));
                }
                while let Some((key, _)) = queue.begin() {
                    assert!(unserved.remove(&key) && !running.contains(&key), "seed {seed}");
                    running.push(key);
                }
                if is_draining && running.is_empty() {
                    break;
                }
            }
            assert!(unserved.is_empty() && queue.lines.is_empty() && queue.waiting.is_empty(), "seed {seed}");
        }
    }
}
