//! Everything that knows about the Kaniop operator.
//!
//! The other modules ask through three traits: whether another operator is running, whether one managed an identity,
//! and whether a Kanidm has servers to take over.

pub mod assessment;
mod crds;
mod identities;
mod leftovers;
mod observe;
mod old_names;
mod operator;
mod plan;
mod status;
mod takeover;

pub use crds::install_crds;
pub use identities::KaniopIdentities;
pub use operator::KaniopOperator;
pub use takeover::KaniopServers;
