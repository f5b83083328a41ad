//! Standing down while another operator serves the same API. Two would undo each other's work.

use futures::future::BoxFuture;

use super::{Error, conditions::Blocker};

/// Every controller asks this first, and changes nothing while the answer is yes.
pub trait OtherOperator: Send + Sync {
    /// What to tell users, if it is running now.
    fn running(&self) -> BoxFuture<'_, Result<Option<Running>, Error>>;
}

/// Another operator that was found.
pub struct Running {
    /// A few words, for the resources that wait for a Kanidm.
    pub summary: &'static str,
    /// Where it runs and what to do about it, for the status of a Kanidm.
    pub blocker: Blocker,
}
