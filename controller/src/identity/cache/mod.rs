//! A copy of one Kanidm's entries, which all of its identities share, and the batching of their reads and creates.

mod batch;
mod directory;
mod manager;
mod search;
mod snapshot;

pub use directory::{Directory, NotCreated};
pub use search::RecycleBin;
