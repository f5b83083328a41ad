//! What the unit tests of several modules share.

pub mod hostile;
pub mod released;
