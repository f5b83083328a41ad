//! Which connection makes way when there are too many. Refusing the newest would let idle ones starve the rest.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

struct State {
    /// When it was accepted, or last began or finished a request.
    active: Instant,
    in_flight: usize,
    /// Whether a request of its was ever taken.
    proven: bool,
    evicted: CancellationToken,
}

/// The open connections of one listener.
#[derive(Clone)]
pub struct Crowd {
    limit: usize,
    members: Arc<Mutex<HashMap<u64, State>>>,
}

/// One connection's place, until it is dropped.
pub struct Member {
    crowd: Crowd,
    id: u64,
    evicted: CancellationToken,
}

impl Crowd {
    pub fn new(limit: usize) -> Self {
        Self { limit, members: Arc::default() }
    }

    fn members(&self) -> MutexGuard<'_, HashMap<u64, State>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes room if it must. Newcomers push out each other, once they have half of it.
    pub fn admit(&self, id: u64) -> Member {
        let mut members = self.members();
        let evicted = CancellationToken::new();
        if members.len() >= self.limit {
            let spares_proven = members.values().filter(|state| !state.proven).count() >= self.limit / 2;
            let stalest = members.iter().min_by_key(|(id, state)| (spares_proven && state.proven, state.active, **id));
            if let Some(state) = stalest.map(|(id, _)| *id).and_then(|id| members.remove(&id)) {
                state.evicted.cancel();
            }
        }
        members.insert(id, State { active: Instant::now(), in_flight: 0, proven: false, evicted: evicted.clone() });
        Member { crowd: self.clone(), id, evicted }
    }
}

impl Member {
    fn update(&self, change: impl FnOnce(&mut State)) {
        if let Some(state) = self.crowd.members().get_mut(&self.id) {
            state.active = Instant::now();
            change(state);
        }
    }

    /// Notes a request, for as long as the result lives.
    pub fn request(self: &Arc<Self>) -> InFlight {
        self.update(|state| state.in_flight += 1);
        InFlight(self.clone())
    }

    /// Returns when it is evicted, or has had no request for `limit`.
    pub async fn expired(&self, limit: Duration) {
        let deadline = || {
            let members = self.crowd.members();
            members.get(&self.id).map(|state| if state.in_flight > 0 { Instant::now() } else { state.active } + limit)
        };
        let idle = async {
            while let Some(deadline) = deadline().filter(|deadline| *deadline > Instant::now()) {
                sleep_until(deadline).await;
            }
        };
        self.evicted.run_until_cancelled(idle).await;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.crowd.members().remove(&self.id);
    }
}

pub struct InFlight(Arc<Member>);

impl InFlight {
    pub fn succeed(self) {
        self.0.update(|state| state.proven = true);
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
    async fn a_flood_pushes_out_itself_and_idle_regulars_make_way_for_a_newcomer() {
        let crowd = Crowd::new(4);
        let admit = |id| Arc::new(crowd.admit(id));
        let evicted =
            |members: &[Arc<Member>]| members.iter().map(|member| member.evicted.is_cancelled()).collect::<Vec<_>>();
        let regulars = [0, 1, 2, 3].map(admit);
        for regular in &regulars {
            regular.request().succeed();
        }
        let flood = [4, 5, 6, 7, 8].map(admit);
        assert_eq!(evicted(&regulars), [true, true, false, false]);
        assert_eq!(evicted(&flood), [true, true, true, false, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn only_time_without_a_request_counts() {
        let member = Arc::new(Crowd::new(1).admit(0));
        let start = Instant::now();
        let request = member.request();
        let slow = async {
            tokio::time::sleep(LIMIT * 5 / 2).await;
            request.succeed();
        };
        tokio::join!(slow, member.expired(LIMIT));
        assert_eq!(start.elapsed(), LIMIT * 7 / 2);
    }
}
