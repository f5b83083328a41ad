//! The order in which writes, and the parts of a full read, go to one Kanidm.
//!
//! Kanidm writes one at a time. With the queues here instead of there, a lock or an edit waits for at most one request of
//! an import or a resync.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use kaniward_index::Lane;
use tokio::{
    sync::{self, watch},
    time::timeout,
};

use crate::runtime::locked;

/// The longest that a bulk request gives way, so that a stream of edits cannot stop the resync.
const MAX_GIVE_WAY: Duration = Duration::from_millis(500);

/// While one is held, bulk requests give way. An edit takes several requests, and each would wait behind one of theirs.
pub type Precedence = watch::Receiver<()>;

#[derive(Default)]
pub struct Turns {
    lanes: Mutex<HashMap<Lane, Arc<sync::Mutex<()>>>>,
    bulk: sync::Mutex<()>,
    /// Nothing is sent. It is closed while nobody has precedence.
    urgent: watch::Sender<()>,
}

impl Turns {
    /// Runs a request after the earlier ones of its lane. The bulk lanes also take turns with one another.
    pub async fn take<T>(&self, lane: Lane, request: impl Future<Output = T>) -> T {
        let queue = locked(&self.lanes).entry(lane).or_default().clone();
        let _turn = queue.lock().await;
        if !lane.is_bulk() {
            return request.await;
        }
        let _bulk_turn = self.bulk.lock().await;
        timeout(MAX_GIVE_WAY, self.urgent.closed()).await.ok();
        request.await
    }

    pub fn precedence(&self) -> Precedence {
        self.urgent.subscribe()
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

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
    async fn a_bulk_request_gives_way_until_an_edit_ends_but_not_for_ever() {
        let turns = Turns::default();
        for (edit_takes, expected) in [(MAX_GIVE_WAY / 2, MAX_GIVE_WAY / 2), (9 * MAX_GIVE_WAY, MAX_GIVE_WAY)] {
            let start = Instant::now();
            let precedence = turns.precedence();
            let edit = async move {
                sleep(edit_takes).await;
                drop(precedence);
            };
            let (waited, ()) = tokio::join!(turns.take(Lane::Resync, async { start.elapsed() }), edit);
            assert_eq!(waited, expected);
        }
    }
}
