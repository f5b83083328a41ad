//! How soon one request that creates entries follows another, and whether they amount to an import. No I/O.

use std::{collections::VecDeque, time::Duration};

use kaniward_client::kanidm::entries::CREATES_PER_REQUEST;
use tokio::time::Instant;

const MAX_REST: Duration = Duration::from_millis(500);
/// This many new entries within [`IMPORT_WINDOW`] are an import.
const IMPORT_SIZE: usize = 100;
const IMPORT_WINDOW: Duration = Duration::from_secs(30);

pub struct Pace {
    /// When the next request may be sent.
    pub next_at: Instant,
    /// When each of the last entries was created, the oldest first.
    created: VecDeque<Instant>,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { next_at: now, created: VecDeque::new() }
    }

    /// Notes that a request for `count` entries has just ended.
    pub fn note(&mut self, count: usize, took: Duration, now: Instant) {
        // Each request has Kanidm rewrite its groups of everybody, so a rest in which the next one fills saves it work.
        self.next_at = if count < CREATES_PER_REQUEST { now + took.min(MAX_REST) } else { now };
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

    const TOOK: Duration = Duration::from_millis(100);

    #[test]
    fn only_a_request_that_was_not_full_is_followed_by_a_rest() {
        let now = Instant::now();
        let mut pace = Pace::new(now);
        for (count, took, rest) in
            [(1, TOOK, TOOK), (1, 9 * MAX_REST, MAX_REST), (CREATES_PER_REQUEST, TOOK, Duration::ZERO)]
        {
            pace.note(count, took, now);
            assert_eq!(pace.next_at, now + rest);
        }
    }

    #[test]
    fn it_is_an_import_only_while_many_entries_are_recent() {
        let now = Instant::now();
        let mut pace = Pace::new(now);
        pace.note(IMPORT_SIZE - 1, TOOK, now);
        assert!(!pace.is_importing(now));
        pace.note(1, TOOK, now);
        assert!(pace.is_importing(now));
        pace.note(1, TOOK, now + IMPORT_WINDOW);
        assert!(!pace.is_importing(now + IMPORT_WINDOW));
    }
}
