//! The error of any call to the API server, to Kanidm or to an agent.

/// A step that failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The API server said no.
    #[error("{}", .0.message)]
    Rejected(Box<kube::core::Status>),
    /// The API server could not be asked.
    #[error("the API server did not answer: {0}")]
    Unreachable(String),
    /// This replica no longer leads, so it must not write.
    #[error("this replica is no longer the leader")]
    NotLeader,
    /// Kanidm or an agent could not do what was asked.
    #[error(transparent)]
    Kanidm(#[from] kaniward_client::Error),
    /// A certificate could not be made or read.
    #[error(transparent)]
    Certificates(#[from] kaniward_certs::Error),
    /// An object did not have the expected form.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// Something is not as the step needs it to be.
    #[error("{0}")]
    Precondition(String),
    /// The controllers ended by themselves, which they never should.
    #[error("the controllers stopped")]
    Stopped,
}

impl Error {
    /// The HTTP status, if the API server refused.
    pub(crate) fn code(&self) -> Option<u16> {
        match self {
            Self::Rejected(status) => Some(status.code),
            _ => None,
        }
    }

    /// Whether someone else wrote first, so that the next pass should start from what they wrote.
    pub(crate) fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }
}
