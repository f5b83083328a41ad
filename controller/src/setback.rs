//! Telling a refusal, which is reported and rarely repeated, from a failure that the next try may not meet.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{Error, conditions::Hold};

const FIRST_DELAY: Duration = Duration::from_secs(5);
const MAX_DELAY: Duration = Duration::from_hours(1);

/// Why a step did not happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Setback {
    /// Something else must change first.
    Held(Hold),
    /// It may pass by itself.
    Passing(String),
}

impl From<Hold> for Setback {
    fn from(hold: Hold) -> Self {
        Self::Held(hold)
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        use kaniward_client::Error::{Status, Unexpected};
        match &error {
            // Kanidm, or a proxy in the pod, says "not now".
            Error::Kanidm(Status { status: 408 | 429, .. }) => Self::Passing(error.to_string()),
            // Many of Kanidm's 500s are permanent.
            Error::Kanidm(Status { status: 400 | 403..=500, .. } | Unexpected(_)) => {
                Hold::new(KANIDM_ERROR, format!("Kanidm answered {error}")).into()
            }
            Error::Rejected(status) if matches!(status.code, 400 | 403 | 413 | 422) => {
                Hold::new("Rejected", error.to_string()).into()
            }
            _ => Self::Passing(error.to_string()),
        }
    }
}

pub const KANIDM_ERROR: &str = "KanidmError";

impl Setback {
    /// Whether it is a refusal by Kanidm that has these words in it.
    pub fn says(&self, words: &str) -> bool {
        matches!(self, Self::Held(hold) if hold.reason == KANIDM_ERROR && hold.message.contains(words))
    }
}

/// The outcome of a step as a value to report, unless it is worth trying again first.
pub fn settle<T>(outcome: Result<T, Setback>) -> Result<Result<T, Hold>, Setback> {
    match outcome {
        Err(Setback::Held(hold)) => Ok(Err(hold)),
        other => other.map(Ok),
    }
}

struct Refusal {
    /// A digest of what was asked. Anything else is tried at once.
    request: String,
    hold: Hold,
    delay: Duration,
    until: Instant,
}

/// The last refusal of each step.
#[derive(Default)]
pub struct Refusals(HashMap<&'static str, Refusal>);

impl Refusals {
    /// Repeats the refusal of this very request, while it is too early to send it again.
    pub fn check(&self, step: &'static str, request: &str) -> Result<(), Setback> {
        let standing = self.0.get(step).filter(|refusal| refusal.request == request && Instant::now() < refusal.until);
        standing.map_or(Ok(()), |refusal| Err(refusal.hold.clone().into()))
    }

    /// Notes how a request went, and passes that on.
    pub fn note<T>(&mut self, step: &'static str, request: &str, outcome: Result<T, Setback>) -> Result<T, Setback> {
        let earlier = self.0.remove(step).filter(|refusal| refusal.request == request);
        if let Err(Setback::Held(hold)) = &outcome {
            let delay = earlier.map_or(FIRST_DELAY, |earlier| MAX_DELAY.min(earlier.delay * 4));
            let refusal =
                Refusal { request: request.to_owned(), hold: hold.clone(), delay, until: Instant::now() + delay };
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
    fn only_an_answer_about_the_request_itself_is_a_refusal() {
        let is_refusal = |status| {
            let error = Error::Kanidm(kaniward_client::Error::Status { status, body: String::new() });
            matches!(Setback::from(error), Setback::Held(_))
        };
        assert_eq!([400, 403, 404, 409, 500].map(is_refusal), [true; 5]);
        assert_eq!([401, 408, 429, 502, 503].map(is_refusal), [false; 5]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_refused_request_is_repeated_ever_more_rarely_and_another_goes_at_once() {
        let mut refusals = Refusals::default();
        let mut sent = 0;
        let refusal = Err::<(), _>(Setback::from(Hold::new(KANIDM_ERROR, "no")));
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
