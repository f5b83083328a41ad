//! Limiting the open connections of a listener. When it is full an old one is evicted, because refusing the newest
//! would let idle clients lock everyone else out.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

struct State {
    /// When it was accepted, or last began or finished a request.
    last_active: Instant,
    in_flight: usize,
    /// Whether any of its requests has been answered with success.
    has_succeeded: bool,
    evicted: CancellationToken,
}

/// The open connections of one listener.
#[derive(Clone)]
pub struct Connections {
    limit: usize,
    slots: Arc<Mutex<HashMap<u64, State>>>,
}

/// One connection's place within the limit. Dropping it frees the place.
pub struct Slot {
    connections: Connections,
    id: u64,
    evicted: CancellationToken,
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { limit, slots: Arc::default() }
    }

    fn slots(&self) -> MutexGuard<'_, HashMap<u64, State>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a new connection, and evicts the least recently active one if the listener is full. Once half of the
    /// connections have never had a successful request, only those are evicted, so a flood cannot push out every real
    /// client.
    pub fn admit(&self, id: u64) -> Slot {
        let mut slots = self.slots();
        let evicted = CancellationToken::new();
        if slots.len() >= self.limit {
            let spares_successful = slots.values().filter(|state| !state.has_succeeded).count() >= self.limit / 2;
            let stalest = slots
                .iter()
                .min_by_key(|(id, state)| (spares_successful && state.has_succeeded, state.last_active, **id));
            if let Some(state) = stalest.map(|(id, _)| *id).and_then(|id| slots.remove(&id)) {
                state.evicted.cancel();
            }
        }
        slots.insert(
            id,
            State { last_active: Instant::now(), in_flight: 0, has_succeeded: false, evicted: evicted.clone() },
        );
        Slot { connections: self.clone(), id, evicted }
    }
}

impl Slot {
    fn update(&self, change: impl FnOnce(&mut State)) {
        if let Some(state) = self.connections.slots().get_mut(&self.id) {
            state.last_active = Instant::now();
            change(state);
        }
    }

    /// Counts a request as in flight until the result is dropped.
    pub fn request(self: &Arc<Self>) -> InFlight {
        self.update(|state| state.in_flight += 1);
        InFlight(self.clone())
    }

    /// Returns when it is evicted, or has had no request for `limit`.
    pub async fn expired(&self, limit: Duration) {
        let deadline = || {
            let slots = self.connections.slots();
            slots
                .get(&self.id)
                .map(|state| if state.in_flight > 0 { Instant::now() } else { state.last_active } + limit)
        };
        let idle = async {
            while let Some(deadline) = deadline().filter(|deadline| *deadline > Instant::now()) {
                sleep_until(deadline).await;
            }
        };
        self.evicted.run_until_cancelled(idle).await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connections.slots().remove(&self.id);
    }
}

pub struct InFlight(Arc<Slot>);

impl InFlight {
    pub fn succeed(self) {
        self.0.update(|state| state.has_succeeded = true);
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.update(|state| state.in_flight -= 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_mins(2);

    #[tokio::test(start_paused = true)]
    async fn a_flood_evicts_established_connections_only_until_it_has_half_the_slots() {
        let connections = Connections::new(4);
        let admit = |id| Arc::new(connections.admit(id));
        let evicted = |slots: &[Arc<Slot>]| slots.iter().map(|slot| slot.evicted.is_cancelled()).collect::<Vec<_>>();
        let established = [0, 1, 2, 3].map(admit);
        for connection in &established {
            connection.request().succeed();
        }
        let flood = [4, 5, 6, 7, 8].map(admit);
        assert_eq!(evicted(&established), [true, true, false, false]);
        assert_eq!(evicted(&flood), [true, true, true, false, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn only_time_without_a_request_counts() {
        let slot = Arc::new(Connections::new(1).admit(0));
        let start = Instant::now();
        let request = slot.request();
        let slow = async {
            tokio::time::sleep(LIMIT * 5 / 2).await;
            request.succeed();
        };
        tokio::join!(slow, slot.expired(LIMIT));
        assert_eq!(start.elapsed(), LIMIT * 7 / 2);
    }
}
