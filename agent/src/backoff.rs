//! The agent's one back-off, for starts, orders, backups and certificate reloads that fail.

use std::time::Duration;

use tokio::time::Instant;

const MAX_DELAY: Duration = Duration::from_secs(30);

/// Failures in a row, and when the next attempt is due. The delay doubles with each failure.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
    until: Option<Instant>,
}

impl Backoff {
    pub fn fail(&mut self, first_delay: Duration) {
        self.until = Some(Instant::now() + MAX_DELAY.min(first_delay * 2_u32.pow(self.failures.min(8))));
        self.failures = self.failures.saturating_add(1);
    }

    /// Puts the next attempt off for at least this long.
    pub fn postpone(&mut self, delay: Duration) {
        self.until = self.until.max(Some(Instant::now() + delay));
    }

    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// Whether the last attempt failed.
    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Whether another attempt may be made.
    pub fn is_over(&self) -> bool {
        self.until.is_none_or(|until| Instant::now() >= until)
    }
}
