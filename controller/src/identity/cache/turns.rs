//! The order in which writes go to one Kanidm.
//!
//! Kanidm writes one at a time. With the queues here instead of there, a lock or an edit waits for at most one write of
//! an import or a resync.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use kaniward_index::Lane;
use tokio::{
    sync,
    time::{Instant, sleep_until},
};

use crate::runtime::locked;

/// The longest rest between two requests that create entries.
const MAX_REST: Duration = Duration::from_secs(2);
/// This many new entries within [`IMPORT_WINDOW`] are an import.
const IMPORT_SIZE: usize = 100;
const IMPORT_WINDOW: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Turns {
    lanes: Mutex<HashMap<Lane, Arc<sync::Mutex<()>>>>,
    bulk: sync::Mutex<()>,
    rest_until: Mutex<Option<Instant>>,
    /// When each of the last entries was created, the oldest first.
    created: Mutex<VecDeque<Instant>>,
}

impl Turns {
    /// Runs a write after the earlier ones of its lane. The bulk lanes also take turns with one another.
    pub async fn take<T>(&self, lane: Lane, write: impl Future<Output = T>) -> T {
        let queue = locked(&self.lanes).entry(lane).or_default().clone();
        let _turn = queue.lock().await;
        let _bulk_turn = if lane.is_bulk() { Some(self.bulk.lock().await) } else { None };
        write.await
    }

    /// Runs a write that creates `count` entries, after a rest as long as the last one took.
    ///
    /// That leaves Kanidm half of its time for logins and edits, and makes the next batch larger.
    pub async fn take_to_create<T>(&self, count: usize, write: impl Future<Output = T>) -> T {
        let rest_until = *locked(&self.rest_until);
        if let Some(deadline) = rest_until {
            sleep_until(deadline).await;
        }
        let timed = async {
            let start = Instant::now();
            (write.await, start.elapsed())
        };
        let (outcome, took) = self.take(Lane::Creation, timed).await;
        let now = Instant::now();
        *locked(&self.rest_until) = Some(now + took.min(MAX_REST));
        let mut created = locked(&self.created);
        created.extend(std::iter::repeat_n(now, count));
        let surplus = created.len().saturating_sub(IMPORT_SIZE);
        created.drain(..surplus);
        outcome
    }

    /// Whether many entries have just been created, so that more are likely to follow.
    pub fn is_importing(&self) -> bool {
        let created = locked(&self.created);
        created.len() == IMPORT_SIZE && created.front().is_some_and(|oldest| oldest.elapsed() < IMPORT_WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const WRITE: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_lock_waits_for_one_write_however_many_bulk_ones_are_queued() {
        let turns = Turns::default();
        let kanidm = sync::Mutex::new(());
        let start = Instant::now();
        let write = async || {
            let _writing = kanidm.lock().await;
            sleep(WRITE).await;
            start.elapsed()
        };
        let bulk = [Lane::Creation, Lane::Resync, Lane::FollowUp].repeat(10);
        let lanes = bulk.into_iter().chain([Lane::Lockout]);
        let ends = join_all(lanes.map(|lane| turns.take(lane, write()))).await;
        assert_eq!(ends.last(), Some(&(2 * WRITE)));
    }

    #[tokio::test(start_paused = true)]
    async fn creates_rest_in_between_and_are_an_import_only_while_many_are_recent() {
        let turns = Turns::default();
        let start = Instant::now();
        turns.take_to_create(IMPORT_SIZE - 1, async { sleep(WRITE).await }).await;
        assert!(!turns.is_importing());
        turns.take_to_create(1, async { sleep(WRITE).await }).await;
        assert_eq!(start.elapsed(), 3 * WRITE);
        assert!(turns.is_importing());
        sleep(IMPORT_WINDOW).await;
        turns.take_to_create(1, async {}).await;
        assert!(!turns.is_importing());
    }
}
