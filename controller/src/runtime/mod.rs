//! What every controller stands on: the Lease, the way to the API server, conditions, retries and finalizers.
//!
//! Nothing here knows any one controller.

pub mod apply;
pub mod backoff;
pub mod ca_bundle;
pub mod call;
pub mod conditions;
pub mod crds;
mod error;
pub mod failure;
pub mod finalizers;
pub mod images;
pub mod kube;
pub mod lease;
pub mod other_operator;
pub mod owned;
pub mod secrets;
mod settings;
mod sync;

pub use error::Error;
pub use settings::Settings;
pub use sync::locked;
