//! What the routes ask of the supervisor, and how it can refuse.

use std::fmt::Display;

use kaniward_client::agent::{Order, Outcome};
use tokio::sync::oneshot;

/// Where the supervisor sends the result of a request.
pub type ReplySender<T> = oneshot::Sender<Result<T, Refusal>>;

/// Something for the supervisor to do.
pub enum Request {
    Order {
        order: Order,
        reply: ReplySender<Outcome>,
    },
    /// Make a backup and return it, if the node is in this domain.
    Export {
        domain_uuid: String,
        /// How many scheduled backups stay, if this one is to be stored among them.
        keep: usize,

        reply: ReplySender<Vec<u8>>,
    },
}

/// Why an order was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the order expects another state: {0}")]
    Stale(String),
    #[error("{0}")]
    Failed(String),
}

pub fn failed(error: impl Display) -> Refusal {
    Refusal::Failed(error.to_string())
}
