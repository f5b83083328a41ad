//! The error of every client in this crate.

/// A call that failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// TLS could not be set up.
    #[error(transparent)]
    Certificates(#[from] kaniward_certs::Error),
    /// No usable answer arrived.
    #[error("{0}")]
    Transport(String),
    /// The server answered with an error.
    #[error("HTTP {status}: {body}")]
    Status {
        /// The status code.
        status: u16,
        /// The server's own words.
        body: String,
    },
    /// The server's answer makes no sense here.
    #[error("unexpected answer to {0}")]
    Unexpected(&'static str),
    /// The admin socket gives no reason for a failure.
    #[error("Kanidm refused {0}; its log has the reason")]
    Refused(&'static str),
}
