//! The way into one directory.

mod session;
mod untyped;

pub use session::Session;

/// How to reach a Kanidm: its writer, as Kaniward's own account.
pub struct Connection {
    /// Changes whenever anything else here does.
    pub id: String,
    pub operator: Session,
    /// The name of that account.
    pub account: String,
    /// The session of `idm_admin`, which only service accounts need.
    pub idm_admin: Option<Session>,
    pub origin: String,
    /// Changes with each restore, after which no stored credential can be taken for Kanidm's.
    pub epoch: String,
    /// Since when Kaniward manages the directory, if another operator did before.
    pub taken_over: Option<jiff::Timestamp>,
}
