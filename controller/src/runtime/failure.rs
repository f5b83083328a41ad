//! Telling a refusal, which is reported and rarely repeated, from a failure that the next try may not meet.

pub use kaniward_api::identity::KANIDM_ERROR;

use super::{conditions::Blocker, error::Error};

/// Why a step did not happen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// Something else must change first.
    Blocked(Blocker),
    /// It may pass by itself.
    Transient(String),
}

impl From<Blocker> for Failure {
    fn from(blocker: Blocker) -> Self {
        Self::Blocked(blocker)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match &error {
            Error::Kanidm(cause) if cause.is_refusal() => {
                Blocker::new(KANIDM_ERROR, format!("Kanidm answered {error}")).into()
            }
            Error::Rejected(status) if matches!(status.code, 400 | 403 | 413 | 422) => {
                Blocker::new("Rejected", error.to_string()).into()
            }
            _ => Self::Transient(error.to_string()),
        }
    }
}

/// The outcome of a step as a value to report, unless it is worth trying again first.
pub fn unless_transient<T>(outcome: Result<T, Failure>) -> Result<Result<T, Blocker>, Failure> {
    match outcome {
        Err(Failure::Blocked(blocker)) => Ok(Err(blocker)),
        other => other.map(Ok),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_about_the_request_itself_is_a_refusal() {
        let is_refusal = |status| {
            let error = Error::Kanidm(kaniward_client::Error::Status { status, body: String::new() });
            matches!(Failure::from(error), Failure::Blocked(_))
        };
        assert_eq!([400, 403, 404, 409, 500].map(is_refusal), [true; 5]);
        assert_eq!([401, 408, 429, 502, 503].map(is_refusal), [false; 5]);
    }
}
