//! How long to wait before trying again, and the memory of requests that were refused.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::{conditions::Blocker, failure::Failure};

const AFTER_REFUSAL: Backoff = Backoff { first: Duration::from_secs(5), factor: 4, max: Duration::from_hours(1) };

/// A delay that grows with each failure in a row.
pub struct Backoff {
    pub first: Duration,
    pub factor: u32,
    pub max: Duration,
}

impl Backoff {
    /// The delay after this many failures, which is none before the first.
    pub fn delay(&self, failures: u32) -> Duration {
        let Some(repeats) = failures.checked_sub(1) else {
            return Duration::ZERO;
        };
        self.first.saturating_mul(self.factor.saturating_pow(repeats)).min(self.max)
    }
}

struct Refusal {
    /// A digest of what was asked. Anything else is tried at once.
    request: String,
    blocker: Blocker,
    count: u32,
    until: Instant,
}

/// The last refusal of each step.
#[derive(Default)]
pub struct Refusals(HashMap<&'static str, Refusal>);

impl Refusals {
    /// Repeats the refusal of this very request, while it is too early to send it again.
    pub fn check(&self, step: &'static str, request: &str) -> Result<(), Failure> {
        let current = self.0.get(step).filter(|refusal| refusal.request == request && Instant::now() < refusal.until);
        current.map_or(Ok(()), |refusal| Err(refusal.blocker.clone().into()))
    }

    /// Notes how a request went, and passes that on.
    pub fn note<T>(&mut self, step: &'static str, request: &str, outcome: Result<T, Failure>) -> Result<T, Failure> {
        let earlier = self.0.remove(step).filter(|refusal| refusal.request == request);
        if let Err(Failure::Blocked(blocker)) = &outcome {
            let count = earlier.map_or(1, |earlier| earlier.count.saturating_add(1));
            let until = Instant::now() + AFTER_REFUSAL.delay(count);
            let refusal = Refusal { request: request.to_owned(), blocker: blocker.clone(), count, until };
            self.0.insert(step, refusal);
        }
        outcome
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// How long until one of them may be tried again.
    pub fn next_try(&self) -> Option<Duration> {
        self.0.values().filter_map(|refusal| refusal.until.checked_duration_since(Instant::now())).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_grows_by_its_factor_up_to_its_limit() {
        let delays = [0, 1, 2, 5, 6, u32::MAX].map(|failures| AFTER_REFUSAL.delay(failures).as_secs());
        assert_eq!(delays, [0, 5, 20, 1280, 3600, 3600]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_request_is_repeated_ever_more_rarely_and_another_goes_at_once() {
        let mut refusals = Refusals::default();
        let mut sent = 0;
        let refusal = Err::<(), _>(Failure::from(Blocker::new("Refused", "no")));
        for _ in 0..24 * 60 {
            if refusals.check("step", "same").is_ok() {
                sent += 1;
                refusals.note("step", "same", refusal.clone()).unwrap_err();
            }
            tokio::time::advance(Duration::from_mins(1)).await;
        }
        assert_eq!(sent, 29);
        assert_eq!((refusals.check("step", "same"), refusals.check("step", "changed")), (refusal, Ok(())));
    }
}
