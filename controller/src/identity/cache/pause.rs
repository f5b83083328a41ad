//! Answering for a server that has just failed, so that a dead one cannot tie up every pass.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;

use crate::runtime::{Error, failure::Failure, locked};

/// How long a failed read is the answer to every other.
const PAUSE: Duration = Duration::from_secs(2);
/// The same for a directory that is too large, which it costs Kanidm seconds to show again.
const LONG_PAUSE: Duration = Duration::from_secs(30);

/// The last read's failure, and until when it stands.
#[derive(Default)]
pub struct Pause(Mutex<Option<(Instant, Failure)>>);

impl Pause {
    /// Runs a read, unless the last one has just failed.
    pub async fn guard<T>(&self, read: impl Future<Output = Result<T, Error>>) -> Result<T, Failure> {
        let last_failure = locked(&self.0).clone();
        if let Some((_, failure)) = last_failure.filter(|(until, _)| Instant::now() < *until) {
            return Err(failure);
        }
        let outcome = read.await;
        let pause = if matches!(outcome, Err(Error::Precondition(_))) { LONG_PAUSE } else { PAUSE };
        // Even a refusal counts as transient, since no resource can be judged without the copy.
        let outcome = outcome.map_err(|error| Failure::Transient(format!("Cannot read from Kanidm: {error}")));
        *locked(&self.0) = outcome.as_ref().err().map(|failure| (Instant::now() + pause, failure.clone()));
        outcome
    }
}
