//! The way into one directory.
//!
//! Whoever runs or finds a Kanidm builds a [`Connection`]. Identities use only that, and so need not know whose server
//! it is.

mod ldap;
mod session;

pub use ldap::Ldap;
pub use session::Session;

/// How to reach a Kanidm: the one server that takes our writes, and the accounts that we have there.
#[derive(Clone)]
pub struct Connection {
    /// Changes whenever anything else here does.
    pub id: String,
    /// The session of Kaniward's own service account.
    pub operator: Session,
    /// The name of that account.
    pub account: String,
    /// The session of `idm_admin`, which only service accounts need.
    pub idm_admin: Option<Session>,
    /// The URL at which people reach this Kanidm.
    pub origin: String,
    /// How applications reach its LDAP, if it serves that.
    pub ldap: Option<Ldap>,
    /// Whether anything sends the mails that it queues.
    pub can_mail: bool,
    /// Changes with each restore, after which no stored credential can be taken for Kanidm's.
    pub epoch: String,
    /// Since when Kaniward manages the directory, if another operator did before.
    pub taken_over: Option<jiff::Timestamp>,
}
