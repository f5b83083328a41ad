//! Standing down while another operator serves the same API. Two would undo each other's work.

use futures::future::BoxFuture;

use super::{Error, conditions::Blocker};

/// Every controller asks this first, and changes nothing while the answer is yes.
pub trait OtherOperator: Send + Sync {
    fn name(&self) -> &'static str;

    /// Where it runs and what to do about that, if it is running now.
    fn running(&self) -> BoxFuture<'_, Result<Option<Blocker>, Error>>;
}
