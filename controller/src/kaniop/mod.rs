//! Everything that knows about the Kaniop operator.

mod identities;
mod operator;

pub use identities::KaniopIdentities;
pub use operator::KaniopOperator;
