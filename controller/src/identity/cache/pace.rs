//! How many entries one request creates, and how soon the next one follows. No I/O.
//!
//! Kanidm writes one request at a time, and each new entry costs more the more there are. So the size of a request follows
//! from the time that the last one took, and a lock or an edit never has long to wait behind it.

use std::{collections::VecDeque, time::Duration};

use kaniward_client::kanidm::entries::CREATES_PER_REQUEST;
use tokio::time::Instant;

/// How long a request should take.
const BUDGET: Duration = Duration::from_millis(300);
/// Among 100,000 persons any request takes most of the budget, so smaller ones would only slow the import.
const MIN_SIZE: usize = 16;
/// This many new entries within [`IMPORT_WINDOW`] are an import.
const IMPORT_SIZE: usize = 100;
const IMPORT_WINDOW: Duration = Duration::from_secs(30);

pub struct Pace {
    /// The most entries for the next request.
    pub size: usize,
    /// When it may be sent.
    pub next_at: Instant,
    /// When each of the last entries was created, the oldest first.
    created: VecDeque<Instant>,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { size: MIN_SIZE, next_at: now, created: VecDeque::new() }
    }

    /// Notes that a request for `count` entries has just ended.
    pub fn note(&mut self, count: usize, took: Duration, now: Instant) {
        // Every request has a fixed cost, so a rest in which the next one fills saves Kanidm work.
        self.next_at = if count < self.size { now + took.min(BUDGET) } else { now };
        let fitting = BUDGET.as_micros() * count as u128 / took.as_micros().max(1);
        let fitting = usize::try_from(fitting).unwrap_or(usize::MAX).clamp(MIN_SIZE, CREATES_PER_REQUEST);
        self.size = if took > BUDGET { fitting } else { fitting.max(self.size) };

        self.created.extend(std::iter::repeat_n(now, count));
        let surplus = self.created.len().saturating_sub(IMPORT_SIZE);
        self.created.drain(..surplus);
    }

    /// Whether many entries have just been created, so that more are likely to follow.
    pub fn is_importing(&self, now: Instant) -> bool {
        self.created.len() == IMPORT_SIZE && self.created.front().is_some_and(|oldest| now - *oldest < IMPORT_WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(count: usize) -> Duration {
        Duration::from_millis(count.try_into().unwrap())
    }

    #[test]
    fn the_size_settles_where_a_request_fills_the_budget() {
        let now = Instant::now();
        let mut pace = Pace::new(now);
        // The milliseconds that Kanidm takes for any request and for each entry, and the size that results.
        for (fixed, each, expected) in [(5, 1, CREATES_PER_REQUEST), (100, 4, 50), (250, 7, MIN_SIZE), (20, 2, 139)] {
            for _ in 0..20 {
                pace.note(pace.size, millis(fixed + each * pace.size), now);
            }
            assert_eq!((pace.size, pace.next_at), (expected, now));
        }
    }

    #[test]
    fn a_request_that_was_not_full_is_followed_by_a_rest_and_shrinks_no_other() {
        let now = Instant::now();
        let mut pace = Pace { size: 100, ..Pace::new(now) };
        pace.note(1, millis(200), now);
        assert_eq!((pace.size, pace.next_at), (100, now + millis(200)));
    }

    #[test]
    fn it_is_an_import_only_while_many_entries_are_recent() {
        let now = Instant::now();
        let mut pace = Pace::new(now);
        pace.note(IMPORT_SIZE - 1, BUDGET, now);
        assert!(!pace.is_importing(now));
        pace.note(1, BUDGET, now);
        assert!(pace.is_importing(now));
        pace.note(1, BUDGET, now + IMPORT_WINDOW);
        assert!(!pace.is_importing(now + IMPORT_WINDOW));
    }
}
