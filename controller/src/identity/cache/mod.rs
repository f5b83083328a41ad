//! A copy of one Kanidm's entries, which all of its identities share, and the batching of their reads and creates.

mod batch;
mod directory;
mod fragments;
mod full_search;
mod manager;
mod pace;
mod pause;
mod reads;
mod search;
mod snapshot;
mod table;
mod turns;
mod writes;

pub use directory::Directory;
pub use search::RecycleBin;
pub use turns::Precedence;
pub use writes::NotCreated;
