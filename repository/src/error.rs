//! What can go wrong. A caller may pass over a damaged backup, and over nothing else.

use kaniward_api::repository::Role;

/// Codes with which a store says that it does not know the caller, although their status is that of a refusal.
const BAD_CREDENTIALS: [&str; 6] = [
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "InvalidToken",
    "AuthenticationFailed",
    "No such key",
];

/// An operation that failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The spec, or a Secret that it names, cannot be used.
    #[error("{0}")]
    Settings(String),
    /// The store could not be asked, or said no.
    #[error("the {role} cannot {action}: {}", words(source))]
    Store {
        /// Who asked.
        role: Role,
        /// What for.
        action: String,
        /// The store's answer.
        source: Box<object_store::Error>,
    },
    /// A backup is not what its manifest says.
    #[error("{0}")]
    Damaged(String),
    /// A backup may well be whole, but none of the keys opens it.
    #[error("{0}")]
    NoKey(String),
    /// A scratch file could not be used.
    #[error("cannot use the scratch space: {0}")]
    Scratch(#[from] std::io::Error),
}

impl Error {
    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Store { source, .. } if matches!(**source, object_store::Error::NotFound { .. }))
    }

    /// Whether the store knows the caller, and does not let it do that.
    pub(crate) fn is_forbidden(&self) -> bool {
        let Self::Store { source, .. } = self else {
            return false;
        };
        let words = words(source);
        (matches!(**source, object_store::Error::PermissionDenied { .. }) || words.contains("Immutable"))
            && !BAD_CREDENTIALS.iter().any(|code| words.contains(code))
    }
}

/// The innermost cause, which for a refusal is the store's reply. The outer ones have a URL that may carry a token.
fn words(error: &object_store::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    let text = causes.last().map(ToString::to_string).unwrap_or_default();
    let element = |name: &str| text.split_once(&format!("<{name}>"))?.1.split_once("</").map(|(content, _)| content);
    match element("Code").zip(element("Message")) {
        Some((code, message)) => format!("{code:.100}: {message:.400}"),
        None => format!("{text:.500}"),
    }
}
